"""Tests of runs on truncated, ultrasonic and duplicated recordings."""

import numpy as np
import pytest
import soundfile

from asc_pipeline import InputError, Store, evaluate, load_model
from tests.scenes import generate_tone, write_class_directories


def test_truncated_file_is_reported_by_every_run(run, data_directory):
    file = data_directory / "low/0-0.wav"
    file.write_bytes(file.read_bytes()[:8044])
    (first_note,), (second_note,) = (run(data_directory).notes for _ in range(2))
    assert first_note == second_note
    assert first_note.code == "partly-decoded-files"
    assert "low/0-0.wav (it holds 0.5 s of the 1.0 s that it declares)" in first_note


def test_ultrasound_above_nyquist_raises_until_sample_rate_is_raised(run, tmp_path):
    time = np.arange(96_000) / 384_000
    for index in range(8):
        (directory := tmp_path / f"bats/{index % 2}").mkdir(parents=True, exist_ok=True)
        call = np.sin(2 * np.pi * (40_000 + 25_000 * (index % 2) + 50 * index) * time)
        soundfile.write(
            directory / f"{index}.wav",
            0.3 * call + generate_tone("high", index, 0.25, 384_000) / 50,
            384_000,
        )
    with pytest.raises(InputError, match=r"audio.sample_rate=8000.*audio.sample_rate=384000"):
        run(tmp_path / "bats")
    assert run(tmp_path / "bats", overrides={"audio.sample_rate": 384_000}).accuracy == 1


def test_duplicates_share_fold_and_are_excluded_from_evaluation(
    run, data_directory, store, tmp_path
):
    model = load_model(run(data_directory).model)
    for original in list(data_directory.glob("*/*.wav")):
        soundfile.write(original.with_suffix(".flac"), *soundfile.read(original, dtype="int16"))
    with pytest.raises(InputError, match="every one"):
        evaluate(model, data_directory / "*/*.flac", progress=False)
    run(data_directory)
    table = Store(store).predictions("test")
    assert set(table.groupby(table["path"].str.partition(".")[0])["fold"].nunique()) == {1}
    actual = evaluate(model, write_class_directories(data_directory, 1, seed=1), progress=False)
    assert (actual.clips, actual.left_out) == (3, 36)
