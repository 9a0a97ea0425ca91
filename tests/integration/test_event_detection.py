"""Events, from training to the annotation files that other programs open."""

import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
import soundfile

from asc_pipeline import InputError, Store, load_model, predict_batch, promote, summary
from asc_pipeline.datasets.loaders.sources import DatasetSource, load_dataset
from asc_pipeline.experiments.pipeline import run_in_process
from asc_pipeline.experiments.reporting.comparison import compare_runs
from asc_pipeline.experiments.request import RunRequest
from asc_pipeline.inference.outputs.annotation_files import write_annotation_files
from tests.scenes import (
    BAND_OVERRIDES,
    SAMPLE_RATE,
    get_computed_counts,
    write_annotated_dataset,
    write_soundscape,
)

EVENT_OVERRIDES = BAND_OVERRIDES | {"audio.segment_seconds": 4, "detection.step": 0.125}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A directory with the annotated recordings `training` and `held_out`."""
    directory = tmp_path_factory.mktemp("events")
    write_annotated_dataset(directory / "training")
    write_annotated_dataset(directory / "held_out", 2, seed=1)
    return directory


@pytest.fixture(scope="module")
def result(directory, frozen_recipe):
    parameters = {
        "data": directory / "training",
        "recipe": frozen_recipe,
        "overrides": EVENT_OVERRIDES,
    }
    options = {"store": str(directory / "store"), "name": "test", "progress": False, "workers": 1}
    return run_in_process(RunRequest.from_parameters(parameters | options))


@pytest.fixture(scope="module")
def model(result):
    return load_model(result.model)


@pytest.fixture
def trained_store(result, directory, store):
    """The test's store, as a copy of the one that holds `result`."""
    return shutil.copytree(directory / "store", store)


@pytest.fixture
def true_events(tmp_path):
    return write_soundscape(tmp_path / "new/a.wav", 9)


@pytest.fixture
def audio_directory(tmp_path, true_events):
    """A directory with a recording of `true_events` and a silent recording."""
    soundfile.write(tmp_path / "new/silent.wav", np.zeros(4 * SAMPLE_RATE), SAMPLE_RATE)
    return tmp_path / "new"


def test_run_learns_events_and_reports_false_alarms(result):
    assert result.task == "events"
    assert result.scores.f1 > 0.9
    assert "False alarms an hour" in Path(result.report).read_text()


def test_run_on_unchanged_events_computes_nothing(run, directory, trained_store):
    assert get_computed_counts(run(directory / "training", overrides=EVENT_OVERRIDES)) == {}


def test_predict_locates_events_and_flags_silence(model, audio_directory, true_events):
    predictions = model.predict(audio_directory)
    for label in ("low", "high"):
        time_ranges = [(event.start, event.end) for event in predictions if event.label == label]
        expected_ranges = [event[:2] for event in true_events if event[2] == label]
        assert np.allclose(time_ranges, expected_ranges, atol=0.25)
    assert [(entry.flag, entry.end) for entry in predictions.flagged] == [("silent", 4)]


def test_predict_applies_class_threshold_case_insensitively(model, audio_directory):
    predictions = model.predict(audio_directory, thresholds={"LOW": 1})
    assert {event.label for event in predictions} == {"high"}


def test_predict_accepts_only_supported_precision(model, audio_directory):
    assert len(model.predict(audio_directory, precision=0.7)) == 4
    with pytest.raises(InputError, match="precision=0.95"):  # 12 events of a class are too few.
        model.predict(audio_directory, precision=0.95)


def test_write_annotation_files_round_trips_through_load_dataset(model, audio_directory):
    predictions = model.predict(audio_directory)
    expected_events = tuple(sorted((event.start, event.end, event.label) for event in predictions))
    for file_format in ("raven", "audacity"):
        file_count = write_annotation_files(
            predictions, file_format, str(audio_directory), default_nyquist_hz=4000, overwrite=False
        )
        assert file_count == 2
        # Without its provenance record, a file counts as a person's annotation.
        for record_path in audio_directory.glob(".*.written"):
            record_path.unlink()
        clips = load_dataset(DatasetSource(audio_directory), labelled=True).clips
        assert [clip.events for clip in clips] == [expected_events, ()]


def test_write_annotation_files_does_not_replace_user_annotations(model, directory):
    predictions = model.predict(directory / "held_out")
    with pytest.raises(InputError, match="not known to be an earlier output"):
        write_annotation_files(
            predictions,
            "audacity",
            str(directory / "held_out"),
            default_nyquist_hz=1,
            overwrite=False,
        )


def test_predict_batch_stores_events_and_updates_them_for_new_thresholds(
    model, audio_directory, tmp_path
):
    output_directory = tmp_path / "out"
    predict_batch(model, audio_directory, output_directory, progress=False)
    assert pandas.read_parquet(output_directory)["label"].count() == 4
    rows = {row["label"] or row["flag"]: row for row in summary(output_directory).rows}
    assert [rows[name]["seconds"] for name in ("low", "silent")] == pytest.approx([2, 4], abs=0.5)
    assert rows["low"]["recorded"] == 12

    update = predict_batch(
        model, audio_directory, output_directory, thresholds={"low": 1}, progress=False
    )
    assert update.labelled == 2
    assert pandas.read_parquet(output_directory)["label"].count() == 2


def test_compare_and_promote_find_no_regression_between_similar_runs(run, directory, trained_store):
    run(directory / "training", overrides=EVENT_OVERRIDES | {"detection.penalty": 2})
    assert not compare_runs(Store(trained_store), "test@1", "test@2").scores.significant
    for reference in ("test@1", "test@2"):
        promotion = promote(
            reference,
            "live",
            store=trained_store,
            if_no_worse=directory / "held_out",
            min_clips=2,
            margin=0.1,
            progress=False,
        )
    scores = [evaluation.mean_average_precision for evaluation in promotion.evaluations]
    assert len(scores) == 2
    assert min(scores) > 0.9


def test_run_splits_single_recording_into_blocks(run, tmp_path):
    data_directory = write_annotated_dataset(tmp_path / "data", 1, seconds=32)
    result = run(data_directory, overrides=EVENT_OVERRIDES)
    assert (result.clips, result.grouping) == (4, "2 stratified folds, grouped by block of time")
    assert result.scores.f1 > 0.85
