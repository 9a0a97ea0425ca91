import io
import re

import pandas
import pytest

from asc_pipeline.datasets.loaders.sources import DatasetSource, load_dataset
from asc_pipeline.datasets.provenance import is_unedited_prediction
from asc_pipeline.inference.outputs import tables
from asc_pipeline.inference.outputs.annotation_files import write_annotation_files
from asc_pipeline.schemas.predictions import Prediction, Predictions
from tests.scenes import write_tone

CLASSES = ["owl", "frog"]


def build_predictions(directory, task, flag=None):
    paths = [str(directory / f"{name}.wav") for name in "ab"]
    for seed, name in enumerate("ab"):
        write_tone(directory / f"{name}.wav", "low", seed, seconds=3)
    fields = {"events": {"start": 1, "end": 2.25}, "tags": {"labels": CLASSES}}.get(task, {})
    probabilities = {"owl": 0.9, "frog": 0.1}
    entries = [
        Prediction(
            path=p, label="owl", flag=flag, confidence=0.9, probabilities=probabilities, **fields
        )
        for p in paths
    ]
    return Predictions(run="city@1", task=task, predictions=entries, skipped=[])


def get_model_labelled(path, task):
    return [
        c.model_labelled for c in load_dataset(DatasetSource(path, task=task), labelled=True).clips
    ]


@pytest.mark.parametrize(
    ("task", "output_format", "name"),
    [
        *((task, "csv", "out.csv") for task in ("classes", "tags", "events")),
        ("classes", "dcase", "out.tsv"),
        ("events", "dcase", "out.tsv"),
    ],
)
def test_load_dataset_marks_only_unedited_rows(tmp_path, task, output_format, name):
    data = tables.encode_predictions(
        build_predictions(tmp_path, task), output_format, CLASSES, top=None
    )
    text = data.decode().replace("\n", "\r\n")
    (tmp_path / name).write_text(text)
    assert get_model_labelled(tmp_path / name, task) == [True, True]
    pattern = ",owl;frog," if task == "tags" else r"(?<=[,\t])owl(?=,|\t0|\r)"
    (tmp_path / name).write_text(
        re.sub(pattern, ",frog," if task == "tags" else "frog", text, count=1)
    )
    assert get_model_labelled(tmp_path / name, task) == [False, True]


def test_load_dataset_treats_an_added_label_column_as_a_persons(tmp_path):
    table = tables.build_prediction_table(build_predictions(tmp_path, "classes"), CLASSES, top=1)
    (tmp_path / "out.csv").write_text(tables.format_csv(table | {"checked": CLASSES}))
    dataset = load_dataset(
        DatasetSource(tmp_path / "out.csv", columns=["label=checked"]), labelled=True
    )
    assert [clip.model_labelled for clip in dataset.clips] == [False, False]


@pytest.mark.parametrize("output_format", ["raven", "audacity"])
def test_load_dataset_marks_copied_tracks_until_edited(tmp_path, output_format):
    predictions = build_predictions(tmp_path, "events")
    write_annotation_files(
        predictions, output_format, str(tmp_path), default_nyquist_hz=1, overwrite=False
    )
    for record in tmp_path.glob(".*"):
        record.unlink()
    assert get_model_labelled(tmp_path, "events") == [True, True]
    (track,) = tmp_path.glob("a*.txt")
    track.write_text(track.read_text().replace("\towl", "\tfrog"))
    assert get_model_labelled(tmp_path, "events") == [False, True]


def test_load_dataset_marks_raven_tables_without_markers(tmp_path):
    predictions = build_predictions(tmp_path, "events")
    write_annotation_files(
        predictions, "raven", str(tmp_path), default_nyquist_hz=1, overwrite=False
    )
    for record in tmp_path.glob(".*"):
        record.unlink()
    for track in tmp_path.glob("*.txt"):
        track.write_text(pandas.read_table(track).iloc[:, :10].to_csv(sep="\t", index=False))
    assert get_model_labelled(tmp_path, "events") == [True, True]


@pytest.mark.parametrize(
    ("cells", "label", "expected"),
    [
        ({}, "owl", True),
        ({"confidence": ""}, "owl", False),
        ({"confidence": "", "model": "0a1b"}, "", True),
        ({"run": "morning"}, "owl", False),
        ({"decision": "accepted"}, "owl", False),
        ({"flag": "silent"}, "owl", False),
        ({"p(owl)": "0,9", "p(frog)": "0,1"}, "owl", True),
        ({"p(owl)": "0,9", "p(frog)": "0,1"}, "frog", False),
        ({"label_2": "frog"}, "frog", False),
        ({"asc_prediction": "model:007@-"}, "7", True),
        ({"asc_prediction": ""}, "owl", False),
    ],
)
def test_is_unedited_prediction_uses_the_evidence_in_the_row(cells, label, expected):
    row = {"run": "city@1", "confidence": "0.9"} | cells
    assert is_unedited_prediction(row, label, None, None) == expected


@pytest.mark.parametrize("output_format", ["raven", "audacity"])
def test_write_tracks_keeps_another_sites_tracks(tmp_path, output_format):
    for site in ("north", "south", "north", "south"):
        predictions = build_predictions(tmp_path / site, "events")
        write_annotation_files(
            predictions, output_format, f"{tmp_path}/out", default_nyquist_hz=1, overwrite=False
        )
    directories = sorted(track.parent.name for track in tmp_path.rglob("*.txt"))
    assert directories == ["out", "out", "south", "south"]


def test_encode_gives_parquet_the_same_schema_with_and_without_flags(tmp_path):
    from pyarrow import parquet

    outputs = (
        tables.encode_predictions(
            build_predictions(tmp_path, "classes", flag), "parquet", CLASSES, top=1
        )
        for flag in (None, "silent")
    )
    first, second = (parquet.read_schema(io.BytesIO(data)) for data in outputs)
    assert first == second
