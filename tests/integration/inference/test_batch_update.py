"""A batch directory is never stale, and never counts a recording twice."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas
import pytest
import soundfile

from asc_pipeline import InputError, load_model, predict_batch
from asc_pipeline.inference.batch import parts, plan_execution
from asc_pipeline.inference.model_export import write_model_directory
from tests.scenes import SAMPLE_RATE, write_class_directories, write_tone


@pytest.fixture
def incoming_directory(tmp_path):
    return write_class_directories(tmp_path / "incoming", 2, seed=1)


@pytest.fixture
def update_batch(incoming_directory, tmp_path):
    def update_predictions(model, audio=incoming_directory, **options):
        return predict_batch(model, audio, tmp_path / "out", progress=False, **options)

    return update_predictions


@pytest.fixture
def read_rows(tmp_path):
    return lambda: pandas.read_parquet(tmp_path / "out").set_index("path").sort_index()


def test_predict_batch_predicts_only_new_or_changed_files(
    model, load_shared_model, incoming_directory, update_batch, read_rows
):
    assert (update_batch(model).labelled, update_batch(model).labelled) == (6, 0)
    retrained_model = load_shared_model(retrained=True)
    write_tone(incoming_directory / "new.wav", "low", 1)
    write_tone(incoming_directory / "low/1-0.wav", "high", 2)
    (incoming_directory / "low/1-1.wav").touch()
    result = update_batch(retrained_model)
    assert (result.labelled, result.outdated) == (2, 5)
    assert result.notes[0].code == "outdated-predictions"
    assert result.notes[0].values == {"clip_count": 5, "runs": ["test@1"]}
    assert "--relabel" in result.notes[0]
    assert read_rows()["run"].value_counts().to_dict() == {"test@1": 5, "test@2": 2}
    assert read_rows()["label"][f"{incoming_directory}/low/1-0.wav"] == "high"
    assert update_batch(retrained_model, relabel=True).labelled == 5
    assert read_rows()["run"].tolist() == ["test@2"] * 7


def test_relabel_identifies_model_by_content(model, run, data_directory, update_batch, tmp_path):
    update_batch(model)
    write_model_directory(model.directory, tmp_path / "export")
    assert update_batch(load_model(tmp_path / "export"), relabel=True).labelled == 0
    same_name_model = load_model(
        run(data_directory, store=tmp_path / "other", overrides=["svm.c=1"]).model
    )
    assert "another test@1" in update_batch(same_name_model).notes[0]
    assert update_batch(same_name_model, relabel=True).labelled == 6


def test_min_confidence_updates_existing_rows(model, update_batch, read_rows):
    update_batch(model)
    original_rows = read_rows()
    assert update_batch(model, min_confidence=1).labelled == 0
    assert read_rows()["label"].isna().all()
    update_batch(model)
    assert read_rows()["label"].isna().all()
    update_batch(model, min_confidence=0)
    assert read_rows().equals(original_rows)


def test_rows_follow_moved_files_and_outlive_deleted_files(
    model, incoming_directory, update_batch, read_rows, tmp_path
):
    update_batch(model)
    moved_directory = shutil.move(incoming_directory, tmp_path / "renamed")
    (moved_directory / "low/1-0.wav").rename(moved_directory / "low/other name.wav")
    (moved_directory / "high/1-0.wav").unlink()
    result = update_batch(model, moved_directory)
    assert (result.labelled, result.moved) == (0, 5)
    expected_paths = [f"{incoming_directory}/high/1-0.wav", *map(str, moved_directory.glob("*/*"))]
    assert list(read_rows().index) == sorted(expected_paths)
    shutil.copy(moved_directory / "low/1-1.wav", moved_directory / "copy.wav")
    assert (update_batch(model, moved_directory).labelled, len(read_rows())) == (1, 7)


def test_identical_silent_files_keep_separate_rows(
    model, incoming_directory, update_batch, read_rows
):
    for stem in ("monday", "tuesday"):
        soundfile.write(incoming_directory / f"{stem}.wav", np.zeros(SAMPLE_RATE), SAMPLE_RATE)
        update_batch(model)
        (incoming_directory / f"{stem}.wav").unlink()
    assert len(read_rows()) == 8


def test_emptied_file_loses_its_row(model, incoming_directory, update_batch, read_rows):
    update_batch(model)
    (incoming_directory / "low/1-0.wav").write_bytes(b"")
    assert [skipped.reason for skipped in update_batch(model).skipped] == ["it is empty"]
    assert len(read_rows()) == 5


def test_concurrent_calls_predict_each_recording_once(model, update_batch, read_rows):
    with ThreadPoolExecutor(3) as pool:
        assert sorted(result.labelled for result in pool.map(update_batch, [model] * 3)) == [
            0,
            0,
            6,
        ]
    assert len(read_rows()) == 6


def test_relabel_keeps_one_row_per_recording_after_each_write(
    model, load_shared_model, update_batch, read_rows, monkeypatch
):
    monkeypatch.setattr(plan_execution, "MAX_JOB_FILE_COUNT", 2)
    update_batch(model, workers=1)
    retrained_model = load_shared_model(retrained=True)
    runs_after_each_write, replace_rows = [], parts.replace_rows

    def replace_and_record_rows(*arguments):
        replace_rows(*arguments)
        runs_after_each_write.append(list(read_rows()["run"]))

    monkeypatch.setattr(parts, "replace_rows", replace_and_record_rows)
    update_batch(retrained_model, relabel=True, workers=1)
    row_counts = [(len(runs), runs.count("test@2")) for runs in runs_after_each_write]
    assert row_counts == [(6, 2), (6, 4), (6, 6)]


def test_predict_batch_rejects_input_without_readable_audio(
    model, incoming_directory, update_batch, tmp_path
):
    for audio in (tmp_path / "unmounted", incoming_directory / "*.flac"):
        with pytest.raises(InputError, match="no such file, or no audio"):
            update_batch(model, audio)
    for path in incoming_directory.glob("*/*"):
        path.write_text("not audio")
    with pytest.raises(InputError, match="no audio to label.*not audio"):
        update_batch(model)


def test_symbolic_link_adds_no_rows(model, incoming_directory, update_batch, read_rows, tmp_path):
    (link := tmp_path / "latest").symlink_to(incoming_directory)
    for audio in (incoming_directory, link, [link, incoming_directory]):
        update_batch(model, audio)
        assert len(read_rows()) == 6


def test_overwritten_file_loses_rows_of_old_time_ranges(model, update_batch, read_rows, tmp_path):
    for name, end in (("low", 1), ("high", 2)):
        write_tone(tmp_path / "a.wav", name, 0, seconds=end)
        (tmp_path / "t.csv").write_text(f"path,start,end\na.wav,0,{end}")
        update_batch(model, tmp_path / "t.csv")
    assert read_rows()["label"].tolist() == ["high"]
