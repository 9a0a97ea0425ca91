"""Recording times from `predict_batch` to `summary`, and the upgrade of misdecoded recordings."""

from functools import partial

import numpy as np
import pytest

from asc_pipeline import load_model, predict_batch, summary
from asc_pipeline.audio.decoding import decoder, headers
from asc_pipeline.datasets.recording_metadata import header
from asc_pipeline.extraction import file_metadata_cache
from tests.recorder_files import build_gap_marker, build_triggered_wav, build_wav
from tests.scenes import BAND_OVERRIDES, SAMPLE_RATE, generate_tone

AUDIO = (np.concatenate([generate_tone("low", seed) for seed in range(4)]) * 2**14).astype("<i2")


@pytest.fixture
def predict(run, data_directory, tmp_path):
    model = load_model(run(data_directory, overrides=BAND_OVERRIDES).model)
    (tmp_path / "pond").mkdir()
    options = {"timeline": True, "progress": False, "workers": 1}
    return partial(predict_batch, model, tmp_path / "pond", out=tmp_path / "labels", **options)


def get_seconds_by_hour(directory, **options):
    rows = summary(directory, by="hour", **options).rows
    return {row["hour"]: round(row["recorded"]) for row in rows}


def test_clock_correction_moves_rows_across_daylight_saving_change(predict, tmp_path):
    (tmp_path / "pond/19700101_000000.wav").write_bytes(build_wav(AUDIO, SAMPLE_RATE))
    assert any("implausible" in note for note in predict().notes)
    correction = "pond=1970-01-01T00:00/2026-03-29T01:59:58"
    result = predict(clock_zone="Europe/Paris", clock_corrections=[correction])
    assert result.labelled == 0
    assert not any("implausible" in note for note in result.notes)
    assert get_seconds_by_hour(tmp_path / "labels") == {1: 2, 3: 2}
    assert get_seconds_by_hour(tmp_path / "labels", timezone="UTC") == {0: 2, 1: 2}


def test_upgrade_decodes_only_the_misdecoded_recording(predict, tmp_path, monkeypatch):
    stored = np.r_[
        AUDIO[: 12 + SAMPLE_RATE // 256 * 256],
        build_gap_marker(6 * SAMPLE_RATE // 256),
        AUDIO[:SAMPLE_RATE],
    ]
    (tmp_path / "pond/20240501_055900T.WAV").write_bytes(build_triggered_wav(stored, SAMPLE_RATE))
    (tmp_path / "pond/20240501_070000.WAV").write_bytes(build_wav(AUDIO, SAMPLE_RATE))
    with monkeypatch.context() as legacy:  # The decoder and the versions of release 0.2.0
        legacy.setattr(decoder, "_find_irregularities", lambda path: headers.Irregularities())
        legacy.setattr(file_metadata_cache, "AUDIO_METADATA_VERSION", 1)
        legacy.setattr(header, "STAMP_PREFIX", "")
        predict()
    assert get_seconds_by_hour(tmp_path / "labels") == {5: 2, 7: 4}
    decoded_names, inspect_file = set(), decoder._find_irregularities
    monkeypatch.setattr(
        decoder,
        "_find_irregularities",
        lambda path: decoded_names.add(path.name) or inspect_file(path),
    )
    assert predict().labelled == 1
    assert get_seconds_by_hour(tmp_path / "labels") == {5: 8, 7: 4}
    assert predict().labelled == 0
    assert decoded_names == {"20240501_055900T.WAV"}
