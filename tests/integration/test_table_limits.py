"""Small files that expand to large tables."""

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from asc_pipeline.datasets.loaders.sources import DatasetSource, load_dataset
from asc_pipeline.errors import InputError


def load_table(path):
    path.with_name("a.wav").touch()
    return load_dataset(DatasetSource(path), labelled=True)


def test_workbook_with_distant_stray_cells_is_read(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["path", "label"], ["a.wav", "dog"]):
        workbook.active.append(row)
    workbook.active["XFD3000"] = workbook.create_sheet("notes")["XFD1000000"] = "stray"
    workbook.save(tmp_path / "clips.xlsx")
    assert len(load_table(tmp_path / "clips.xlsx").clips) == 1


def test_workbook_with_long_repeated_cell_is_refused(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["path", "label", "note"], *[["a.wav", "dog", "x" * 32_000]] * 1000):
        workbook.active.append(row)
    workbook.save(tmp_path / "clips.xlsx")
    with pytest.raises(InputError, match="more than 30 MB"):
        load_table(tmp_path / "clips.xlsx")


def test_csv_above_row_limit_is_refused(tmp_path):
    (tmp_path / "clips.csv").write_text("path,label\n" + "a,b\n" * 5_000_001)
    with pytest.raises(InputError, match="5,000,000 rows"):
        load_table(tmp_path / "clips.csv")


@pytest.mark.parametrize(
    ("row_count", "cell_length", "message"),
    [(6_000_000, 3, "5,000,000 rows"), (20_000, 4000, "more than 30 MB")],
)
def test_dictionary_encoded_parquet_above_limit_is_refused(
    tmp_path, row_count, cell_length, message
):
    paths = pyarrow.DictionaryArray.from_arrays(pyarrow.repeat(0, row_count), ["x" * cell_length])
    pyarrow.parquet.write_table(pyarrow.table({"path": paths}), tmp_path / "clips.parquet")
    with pytest.raises(InputError, match=message):
        load_table(tmp_path / "clips.parquet")
