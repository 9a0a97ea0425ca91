"""Stores, batch directories, review tables and exports written by release 0.2.0's own code."""

import json
import shutil

import pandas
import pyarrow.parquet
import pytest

from asc_pipeline import Store, export, features, load_model, predict_batch, summary
from asc_pipeline.api.erasure import purge_audio
from asc_pipeline.inference.batch.table_schema import get_schema
from asc_pipeline.schemas.keys import digest_bytes
from asc_pipeline.storage.garbage_collection import collect_garbage
from asc_pipeline.storage.verification import verify_store
from tests import scenes
from tests.byte_search import find_traces
from tests.releases import extract_release, run_with_release

EVENT_OVERRIDES = scenes.BAND_OVERRIDES | {"audio.segment_seconds": 4}
# For each run: its data set, its archive and its recipe overrides.
RUNS = {
    "classes": ("classes/clips.csv", "classes-archive", {}),
    "trained": ("classes/clips.csv", "classes-archive", {}),
    "tags": ("tags/clips.csv", "tags-archive", scenes.BAND_OVERRIDES),
    "events": ("events", "events-archive", EVENT_OVERRIDES),
}
TASKS = ["classes", "tags", "events"]

# Release 0.2.0 runs this, with its flows and tasks called as plain functions to save time.
WRITER_SCRIPT = """
import json, sys
from contextlib import nullcontext
from pathlib import Path

import asc_pipeline as asc
from asc_pipeline import tasks
from asc_pipeline.flows import experiment
from asc_pipeline.orchestration import connection
from asc_pipeline.reviewing.session import Answer, Review
from asc_pipeline.reviewing.table import DecisionTable

for module, names in ((tasks, tasks.__all__), (experiment, ["run", "features"])):
    for name in names:
        setattr(module, name, getattr(module, name).fn)
experiment.publish = lambda *table: None
connection.start_server, connection.connected = lambda: None, nullcontext

options = {"workers": 1, "progress": False}
runs, recipes = map(json.loads, sys.argv[1:])
for name, (data, archive, overrides) in runs.items():
    asc.run(data, recipe=recipes[name], overrides=overrides, name=name, **options)
    model = asc.load_model(name)
    asc.export(model, f"{name}-export")
    Path(f"{name}-predictions.json").write_text(model.predict(archive).model_dump_json())
    if name == "trained":
        continue
    asc.predict_batch(model, archive, f"{name}-batch", **options)
    Path(f"{name}-summary.json").write_text(asc.summary(f"{name}-batch").model_dump_json())
    items = asc.suggest(model, archive, top=2, **options).suggestions
    review = Review(model.run, name, model.classes, items, DecisionTable(f"{name}-review.csv"))
    for index in range(2):
        review.answer(Answer(item=index, action="label", labels=["low"]))
asc.promote("classes", "production")
asc.features("classes", recipe="zheng2018", name="paper", **options)
"""


@pytest.fixture(scope="module")
def recipes(frozen_recipe, trained_recipe):
    return dict.fromkeys(TASKS, frozen_recipe) | {"trained": trained_recipe}


@pytest.fixture(scope="module")
def written_directory(tmp_path_factory, recipes):
    directory = tmp_path_factory.mktemp("format-2")
    extract_release("0.2.0", directory / "code")
    paths = sorted(scenes.write_class_directories(directory / "classes", 8).glob("*/*.wav"))
    rows = [
        f"{path.parent.name}/{path.name},{path.parent.name},{1 + index % 2}"
        for index, path in enumerate(paths)
    ]
    (directory / "classes/clips.csv").write_text("\n".join(["path,label,fold", *rows]))
    scenes.write_class_directories(directory / "classes-archive", 2, seed=1)
    scenes.write_tagged_dataset(directory / "tags", 16)
    scenes.write_tagged_dataset(directory / "tags-archive", 6, seed=1).unlink()
    scenes.write_annotated_dataset(directory / "events", 4)
    for index in range(2):
        scenes.write_soundscape(directory / f"events-archive/{index}.wav", [1, index])
    process = run_with_release(directory, WRITER_SCRIPT, json.dumps(RUNS), json.dumps(recipes))
    assert process.returncode == 0, process.stderr
    for name in ("asc-store", *(f"{task}-batch" for task in TASKS)):
        shutil.copytree(directory / name, directory / "pristine" / name)
    return directory


@pytest.fixture
def release_directory(written_directory, monkeypatch):
    """Restore what the release wrote, and make it the working directory."""
    for original in (written_directory / "pristine").iterdir():
        shutil.rmtree(written_directory / original.name)
        shutil.copytree(original, written_directory / original.name)
    monkeypatch.chdir(written_directory)
    return written_directory


def assert_predictions_unchanged(directory, name, model):
    expected = json.loads((directory / f"{name}-predictions.json").read_text())["predictions"]
    actual = load_model(model).predict(RUNS[name][1])
    assert expected
    assert [(entry.path, entry.label, entry.start, entry.end) for entry in actual] == [
        (entry["path"], entry["label"], entry["start"], entry["end"]) for entry in expected
    ]
    assert [entry.probabilities for entry in actual] == [
        pytest.approx(entry["probabilities"], abs=0.005) for entry in expected
    ]


def rerun(run, recipes, name, **options):
    data, _, overrides = RUNS[name]
    return run(data, recipe=recipes[name], overrides=overrides, name=name, store=None, **options)


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("reference", ["{}@1", "{}-export"])
def test_model_gives_same_predictions(release_directory, name, reference):
    assert_predictions_unchanged(release_directory, name, reference.format(name))


def test_alias_resolves_to_same_model(release_directory):
    assert_predictions_unchanged(release_directory, "classes", "production")


@pytest.mark.parametrize("name", RUNS)
def test_rerun_reuses_patches_trainings_and_deep_features(release_directory, run, recipes, name):
    computed_stages = set(scenes.get_computed_counts(rerun(run, recipes, name)))
    assert computed_stages <= {"svm"}


@pytest.mark.parametrize("name", ["trained", "events"])
def test_repetition_recovers_clips_and_folds(release_directory, run, name):
    original = Store().runs.resolve_with_model(name).result
    result = run(None, from_run=f"{name}@1", recipe=None, name=None, store=None)
    assert (result.clips, result.skipped) == (original.clips, [])
    assert scenes.get_computed_counts(result).keys() <= {"svm"}
    assert result.folds == pytest.approx(original.folds, abs=0.005)


def test_features_reuses_patches_of_built_in_recipe(release_directory, run):
    assert scenes.get_computed_counts(features("classes", recipe="zheng2018", progress=False)) == {}


def test_store_survives_run_gc_and_verify(release_directory, run, recipes):
    assert verify_store(Store()).damaged == []
    rerun(run, recipes, "classes")
    collect_garbage(Store(), grace_days=0)
    assert verify_store(Store()).damaged == []
    for name in RUNS:
        assert_predictions_unchanged(release_directory, name, f"{name}@1")


def test_stored_patches_and_predictions_open(release_directory):
    assert Store().patches("paper", "cqt").shape == (24, 1, 143, 143)
    assert len(Store().predictions("classes")) == 24


@pytest.mark.parametrize("name", RUNS)
def test_export_replaces_export_of_release(release_directory, tmp_path, name):
    output_directory = shutil.copytree(f"{name}-export", tmp_path / "export")
    export(name, output_directory)
    assert_predictions_unchanged(release_directory, name, output_directory)


@pytest.mark.parametrize("task", TASKS)
def test_batch_directory_keeps_rows_and_labels_nothing_again(release_directory, task):
    directory, columns = f"{task}-batch", ["source", "start", "end", "label", "confidence"]
    expected_rows = pandas.read_parquet(directory)[columns].sort_values(columns, ignore_index=True)
    expected_summary = json.loads((release_directory / f"{task}-summary.json").read_text())["rows"]
    assert summary(directory).rows == expected_summary

    update = predict_batch(load_model(task), RUNS[task][1], directory, progress=False)

    assert update.labelled == 0
    actual_rows = pandas.read_parquet(directory)[columns].sort_values(columns, ignore_index=True)
    pandas.testing.assert_frame_equal(actual_rows, expected_rows)
    assert summary(directory).rows == expected_summary
    for part_path in (release_directory / directory).glob("*.parquet"):
        assert pyarrow.parquet.read_schema(part_path) == get_schema()


@pytest.mark.parametrize("task", TASKS)
def test_review_table_adds_its_clips(release_directory, run, recipes, task):
    original_clip_count = rerun(run, recipes, task).clips
    result = rerun(run, recipes, task, labels=f"{task}-review.csv")
    assert result.skipped == []
    assert result.clips > original_clip_count


def test_release_refuses_store_after_write(release_directory, run, recipes):
    code = "from asc_pipeline import Store; Store()"
    load_model("classes").predict("classes-archive")
    assert run_with_release(release_directory, code).returncode == 0
    rerun(run, recipes, "classes")
    assert "is in format 3" in run_with_release(release_directory, code).stderr


def test_purge_leaves_no_trace_and_keeps_the_alias(release_directory):
    paths = [
        min(release_directory.glob(f"{name}/**/*.wav"))
        for data, archive, _ in RUNS.values()
        for name in (data.partition("/")[0], archive)
    ]
    traces = ["high/0-0.wav", *(digest_bytes(path.read_bytes()) for path in paths)]
    assert purge_audio(paths, yes=True, progress=False).trained_models
    assert find_traces(["asc-store", *(f"{task}-batch" for task in TASKS)], traces) == []
    assert verify_store(Store()).damaged == []
    assert load_model("production").run == "classes@1"
