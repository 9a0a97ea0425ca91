"""`get_lineage`, and runs that repeat a recorded one."""

import shutil
from pathlib import Path

import pytest
import soundfile

from asc_pipeline import InputError, Store, predict_batch, promote
from asc_pipeline.api.lineage import get_lineage
from asc_pipeline.cli.lineage import show_lineage
from asc_pipeline.experiments.pipeline import run_in_process
from asc_pipeline.experiments.request import RunRequest
from asc_pipeline.experiments.retraining import format_retrain_command
from tests import scenes

OPTIONS = {"store": "store", "progress": False, "workers": 1}
FAST_OVERRIDES = {"branches.stft": None, "robustness": None, "stress_test": 0}
DETECTOR_OVERRIDES = FAST_OVERRIDES | {"branches.mel.network.bands": [6]}


def execute_run(**parameters):
    return run_in_process(RunRequest.from_parameters(OPTIONS | parameters))


def get_fold_assignments(reference):
    clips = get_lineage(reference, store="store").clips
    return {clip.path: (clip.label, clip.tested_in, clip.trained_in) for clip in clips}


@pytest.fixture(autouse=True)
def skip_report(monkeypatch):
    """Replace the HTML report, whose plots take most of the time of these small runs."""
    monkeypatch.setattr(
        "asc_pipeline.experiments.reporting.html_report.render_report", lambda *arguments: ""
    )


@pytest.fixture(scope="module")
def recorded_run(tmp_path_factory, frozen_recipe):
    """The directory and the result of `first@1`: a table, and one correction from `--labels`."""
    directory = tmp_path_factory.mktemp("lineage") / "work"
    paths = sorted(scenes.write_class_directories(directory / "audio", 4).glob("*/*.wav"))
    rows = [
        f"{path.parent.name}/{path.name},{path.parent.name},unused,site{index % 2}"
        for index, path in enumerate(paths)
    ]
    (directory / "clips.csv").write_text("\n".join(["path,species,label,place", *rows]))
    added_path = scenes.write_tone(directory / "extra/added.wav", "low", 7)
    (directory / "added.csv").write_text(f"path,label\n{added_path},low\n")
    result = execute_run(
        data=directory / "clips.csv",
        audio_root=directory / "audio",
        columns={"label": "species"},
        labels=directory / "added.csv",
        group_by="file",
        by=["place"],
        recipe=frozen_recipe,
        overrides=FAST_OVERRIDES,
        name="first",
        store=directory / "store",
    )
    shutil.copytree(directory, directory.with_name("pristine"))
    return directory, result


@pytest.fixture
def original(recorded_run, monkeypatch):
    """Restore the directory of `recorded_run`, enter it, and return the run's result."""
    directory, result = recorded_run
    shutil.rmtree(directory)
    shutil.copytree(directory.with_name("pristine"), directory)
    monkeypatch.chdir(directory)
    return result


def test_run_lineage_lists_recorded_inputs(original):
    Path("clips.csv").unlink()
    lineage = get_lineage("first", store="store")
    assert [clip.label for clip in lineage.clips[:12]] == sorted([*scenes.TONE_FREQUENCIES] * 4)
    for clip in lineage.clips:
        assert sorted([*clip.tested_in, *clip.trained_in]) == ["1", "2", "final"]
        assert Path(clip.source).is_file()
    assert [Path(url).name for url in lineage.label_tables] == ["clips.csv", "added.csv"]
    assert [(entry.branch, len(entry.digest)) for entry in lineage.weights] == [("mel", 64)]
    assert lineage.recipe.svm.c == 10
    assert "numpy" in lineage.versions


@pytest.mark.parametrize("change", ["move", "convert", "delete"])
def test_recording_lineage_identifies_file_by_audio(original, change):
    path = Path("audio/low/0-0.wav")
    target = {"move": Path("moved.wav"), "convert": Path("copy.flac"), "delete": path}[change]
    if change == "convert":
        soundfile.write(target, *soundfile.read(path))
    elif change == "move":
        shutil.copy(path, target)
    path.unlink()
    (use,) = get_lineage(target, store="store").uses
    assert (use.run, use.roles, use.labels) == ("first@1", ["trained", "tested"], ["low"])


def test_recording_lineage_distinguishes_embedding_from_training(original, frozen_recipe):
    execute_run(data="audio/low", recipe=frozen_recipe, name="patches", labelled=False)
    uses = get_lineage("audio/low/0-0.wav", store="store").uses
    assert [(use.run, use.in_final_model) for use in uses] == [
        ("first@1", True),
        ("patches@1", False),
    ]
    assert uses[1].roles == ["embedded"]


def test_recording_lineage_of_overwritten_file_has_no_runs(original):
    scenes.write_tone(Path("audio/low/0-0.wav"), "other", 99)
    assert get_lineage("audio/low/0-0.wav", store="store").runs == []


def test_recording_lineage_lists_aliases_and_batches(original, capsys):
    promote("first", "production", store="store")
    predict_batch("production", "audio/low", "labels", **OPTIONS)
    lineage = get_lineage("audio/low/0-0.wav", store="store")
    assert lineage.aliases == ["production"]
    assert [(Path(batch.directory).name, batch.rows) for batch in lineage.batches] == [
        ("labels", 1)
    ]
    for target in ("audio/low/0-0.wav", "production"):
        show_lineage(target, store="store")
        assert "first@1" in capsys.readouterr().out


@pytest.mark.parametrize("target", ["first@9", "second", "missing.wav"])
def test_get_lineage_rejects_unknown_target(original, target):
    with pytest.raises(InputError, match=target):
        get_lineage(target, store="store")


def test_repetition_ignores_changed_tables_and_computes_nothing(original):
    Path("clips.csv").write_text("path,species\nlow/0-0.wav,high\n")
    Path("added.csv").unlink()
    result = execute_run(from_run="first@1")
    assert (result.run, result.scores) == ("first@1", original.scores)
    assert scenes.get_computed_counts(result) == {}


def test_repetition_skips_changed_and_deleted_clips(original):
    scenes.write_tone(Path("audio/low/0-0.wav"), "high", 99)
    Path("audio/high/0-1.wav").unlink()
    result = execute_run(from_run="first@1")
    assert {entry.path: entry.reason for entry in result.skipped} == {
        "low/0-0.wav": "its file has changed since first@1",
        "high/0-1.wav": "its file is gone since first@1",
    }
    expected = get_fold_assignments("first@1")
    del expected["low/0-0.wav"], expected["high/0-1.wav"]
    assert get_fold_assignments(result.run) == expected


def test_repetition_follows_swapped_and_renamed_files(original):
    Path("audio/low/0-0.wav").rename("audio/renamed.wav")
    Path("audio/high/0-0.wav").rename("audio/low/0-0.wav")
    result = execute_run(from_run="first@1")
    assert (result.skipped, result.scores) == ([], original.scores)
    assert scenes.get_computed_counts(result) == {}
    assert "moved-files" in [note.code for note in result.notes]


def test_repetition_finds_file_that_a_batch_listed(original):
    Path("archive").mkdir()
    Path("audio/low/0-0.wav").rename("archive/moved.wav")
    predict_batch("first", "archive", "labels", **OPTIONS)
    assert execute_run(from_run="first@1").skipped == []


def test_repetition_needs_audio_root_after_directory_move(original):
    Path("audio").rename("moved")
    with pytest.raises(InputError, match="12 of the 13 clips.*--audio-root"):
        execute_run(from_run="first@1")
    assert execute_run(from_run="first@1", audio_root="moved").scores == original.scores


def test_repetition_applies_overrides_under_new_name(original):
    result = execute_run(from_run="first@1", overrides=["svm.c=1"])
    lineage = get_lineage(result.run, store="store")
    assert (result.run, lineage.repeated_from) == ("first-svm.c=1@1", "first@1")
    assert lineage.recipe.svm.c == 1
    assert scenes.get_computed_counts(result).keys() == {"svm"}
    assert get_fold_assignments(result.run) == get_fold_assignments("first@1")
    store = Store("store")
    command = format_retrain_command(store.runs.resolve_with_model(result.run), store, "new.csv")
    assert "--set svm.c=1" in command
    assert "--from" not in command


@pytest.mark.parametrize(
    ("parameters", "option"),
    [
        ({"data": "audio"}, "DATA"),
        ({"recipe": "fast"}, "--recipe"),
        ({"labels": "added.csv"}, "--labels"),
        ({"group_by": "file"}, "--group-by"),
        ({"group_pattern": "(.)"}, "--group-pattern"),
        ({"columns": ["label=place"]}, "--column"),
        ({"task": "tags"}, "--task"),
        ({"overrides": ["folds.count=3"]}, "--set folds.count"),
    ],
)
def test_repetition_rejects_contradicting_option(parameters, option):
    with pytest.raises(InputError, match=f"combined with {option}"):
        execute_run(from_run="first@1", **parameters)


def write_split_directories(directory):
    scenes.write_class_directories(directory / "train", 2)
    scenes.write_class_directories(directory / "test", 1, seed=1)
    return directory


@pytest.mark.parametrize(
    ("write_dataset", "parameters"),
    [
        (write_split_directories, {"overrides": FAST_OVERRIDES}),
        (lambda path: scenes.write_tagged_dataset(path, 16), {"folds": [2]}),
        (lambda path: scenes.write_annotated_dataset(path, 2), {}),  # Split into blocks
    ],
    ids=["test-set", "tags-in-one-fold", "events"],
)
def test_repetition_is_identical(write_dataset, parameters, frozen_recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parameters = {"recipe": frozen_recipe, "overrides": DETECTOR_OVERRIDES} | parameters
    original = execute_run(data=write_dataset(tmp_path / "data"), **parameters)
    result = execute_run(from_run=original.run, name="second")
    assert (result.scores, result.folds) == (original.scores, original.folds)
    assert scenes.get_computed_counts(result) == {}
    assert get_fold_assignments(result.run) == get_fold_assignments(original.run)
