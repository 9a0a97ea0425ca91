"""Tables of clips, as people save them."""

import openpyxl
import pandas
import pytest

from asc_pipeline.datasets.loaders.sources import DatasetSource, load_dataset
from asc_pipeline.errors import InputError

CLEAN_TABLE = (
    "path,label,start,end\naudio/é.wav,NA,0.5,1.5\naudio/b[1].wav,007,,\naudio/c.wav,café,60,90\n"
)
EXPECTED_ROWS = [
    ("audio/é.wav", "NA", 0.5, 1.5),
    ("audio/b[1].wav", "007", None, None),
    ("audio/c.wav", "café", 60, 90),
]


@pytest.fixture
def load(tmp_path):
    (tmp_path / "audio").mkdir()
    for name in ("e\u0301", "b[1]", "c"):
        (tmp_path / f"audio/{name}.wav").touch()

    def load_table(content=None, name="clips.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_dataset(DatasetSource(tmp_path / name, **options), labelled=True)

    return load_table


def list_rows(dataset):
    return [(clip.path, clip.label, clip.start, clip.end) for clip in dataset.clips]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_TABLE,
        *(CLEAN_TABLE.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(CLEAN_TABLE.replace(",", separator) for separator in ("\t", "|", " , ")),
        *(CLEAN_TABLE.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n,,,\n", ",,\n")),
        CLEAN_TABLE.replace(",", ";").replace(".5", ",5"),
        CLEAN_TABLE.replace("/", "\\"),
        CLEAN_TABLE.replace("60,90", "1:00,00:01:30"),
        CLEAN_TABLE.replace("path,label,start,end", "File Name,SCENE_LABEL,Start (s),End time"),
        "Field labels, spring\nFile,2026.xlsx\n\n" + CLEAN_TABLE,
        "sep=;\n" + CLEAN_TABLE.replace(",", ";"),
    ],
)
def test_load_dataset_gives_same_clips_for_saved_variants(load, content):
    dataset = load(content)
    assert (list_rows(dataset), dataset.skipped) == (EXPECTED_ROWS, ())


@pytest.mark.parametrize("time", ["1,234.5", "1.234,5", "1\xa0234,5", "20:34.5", "1234.5 s"])
def test_load_dataset_parses_localized_times(load, time):
    assert load(f'path,label,start,end\naudio/c.wav,a,"{time}",').clips[0].start == 1234.5


def test_date_column_is_not_a_time_range(load):
    (clip,) = load("path,label,Start time\naudio/c.wav,a,2026-05-01 06:00").clips
    assert (clip.start, clip.extra_columns) == (None, {"Start time": "2026-05-01 06:00"})


def test_load_dataset_reads_xlsx_and_parquet(load, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    sheet = workbook.create_sheet()
    for row in [
        ["Survey"],
        [],
        ["Filename", "Class", "start", "end", "fold"],
        *([*r, 1.0] for r in EXPECTED_ROWS),
    ]:
        sheet.append(row)
    workbook.save(tmp_path / "clips.xlsx")
    pandas.DataFrame(EXPECTED_ROWS, columns=["path", "label", "start", "end"]).to_parquet(
        tmp_path / "c.parquet"
    )
    assert list_rows(load(name="clips.xlsx")) == list_rows(load(name="c.parquet")) == EXPECTED_ROWS
    assert load(name="clips.xlsx").clips[0].tested_in == ("1",)


def test_label_spellings_are_unified_with_note(load):
    dataset = load("path,label\naudio/é.wav,Park\naudio/c.wav,park \naudio/b[1].wav,park\n")
    assert {clip.label for clip in dataset.clips} == {"park"}
    assert "'park' = 'Park'" in dataset.notes[0]


def test_load_dataset_lists_skipped_rows(load):
    dataset = load(
        "path,label\naudio/é.wav,a\naudio/b[1].wav,\ngone.wav,a\naudio/c.wav,a\naudio/c.wav,b\n,b"
    )
    assert {file.location.strip(): file.reason for file in dataset.skipped} == {
        "audio/b[1].wav (row 3)": "it has no label",
        "gone.wav (row 4)": "there is no such file",
        "audio/c.wav (row 5)": "it is labelled both 'a' and 'b'",
        "audio/c.wav (row 6)": "it is labelled both 'a' and 'b'",
        "(row 7)": "it names no file",
    }


def test_groups_come_from_column_or_pattern(load):
    text = "path,label,Sensor\naudio/é.wav,a,s1\naudio/c.wav,b,s2\n"
    assert [clip.group for clip in load(text, group_by="sensor").clips] == ["s1", "s2"]
    assert [clip.group for clip in load(text, group_pattern=r"(.)\.wav").clips] == ["é", "c"]
    with pytest.raises(InputError, match="Choose from: Sensor"):
        load(text, group_by="site")
    with pytest.raises(InputError, match="does not match the name of audio/é.wav"):
        load(text, group_pattern="^c")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("audio/c.wav,park\n", "no header"),
        ("path\naudio/c.wav\n", "has a label"),
        (
            "file,class,category\naudio/c.wav,a,b\n",
            "'class' and 'category' could each be the label",
        ),
        ("path,label\naudio/c.wav,cafe, busy\n", "row 2: it has 3 cells under 2 headings"),
        ('path,label\naudio/c.wav,"cafe\naudio/é.wav,park\n', "row 2.*quote"),
        ("path,label,start,end\naudio/c.wav,a,5,2\n", "row 2: the end"),
        ("path,label,start,end\naudio/c.wav,a,soon\n", "row 2: expected a time"),
        ('path,label,start,end\naudio/c.wav,a,"1,500"\n', "could be in thousands"),
        ("path,label,split\naudio/c.wav,a,tset\n", "got 'tset'"),
        ("path,label\nc.wav,a\n", "--audio-root"),
    ],
)
def test_load_dataset_names_cause_of_invalid_table(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_table_above_size_limit_is_refused(load, tmp_path):
    with (tmp_path / "clips.csv").open("wb") as file:
        file.truncate(1_100_000_000)
    with pytest.raises(InputError, match="limit of 1,000 MB"):
        load()
