"""Tests of the splitting of audio into segments."""

import numpy as np

from asc_pipeline.audio.decoding.decoder import open_recording
from asc_pipeline.audio.segmentation import split_segments
from asc_pipeline.schemas.spectrograms import AudioConfig

SAMPLE_RATE = 16_000


def decode_file(path, start=None, end=None):
    with open_recording(path) as recording:
        segments = split_segments(
            recording.read_blocks(start, end),
            recording.sample_rate,
            AudioConfig(sample_rate=SAMPLE_RATE),
        )
        return np.hstack([segment.samples for segment in segments])


def test_files_from_real_recorders_decode(real_data_directory):
    files = [
        path for path in (real_data_directory / "formats").glob("*/*") if path.name != "LICENSE"
    ]
    assert len(files) == 15
    assert all(decode_file(path).any() for path in files)
