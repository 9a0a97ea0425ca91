"""The classification of audio inputs, and the temporary files of buffers."""

import io
from pathlib import Path

import numpy as np
import pytest

from asc_pipeline import InputError
from asc_pipeline.inference.audio_inputs import parse_audio_inputs, save_buffers_temporarily


@pytest.mark.parametrize(
    ("audio", "sample_rate", "expected_kind", "expected_count"),
    [
        ("a.wav", None, "path", 1),
        (["a.wav", Path("b.wav")], None, "path", 2),
        ([], None, "path", 0),
        (b"RIFF", None, "buffer", 1),
        ([bytearray(b"RIFF"), io.BytesIO(b"RIFF")], None, "buffer", 2),
        (np.zeros((2, 100)), 8000, "array", 1),
        ([np.zeros(100)] * 3, 8000, "array", 3),
    ],
)
def test_parse_audio_inputs_returns_kind_and_items(
    audio, sample_rate, expected_kind, expected_count
):
    input_kind, inputs = parse_audio_inputs(audio, sample_rate)
    assert (input_kind, len(inputs)) == (expected_kind, expected_count)


@pytest.mark.parametrize(
    ("audio", "sample_rate"),
    [(["a.wav", b"RIFF"], None), (np.zeros(100), None), ("a.wav", 8000), (b"RIFF", 8000)],
)
def test_parse_audio_inputs_rejects_inconsistent_arguments(audio, sample_rate):
    with pytest.raises(InputError, match="sample_rate"):
        parse_audio_inputs(audio, sample_rate)


def test_save_buffers_temporarily_copies_from_position_and_deletes_files():
    open_file = io.BytesIO(b"headbody")
    open_file.seek(4)
    with save_buffers_temporarily([b"first", open_file]) as dataset:
        paths = [Path(clip.file.url) for clip in dataset.clips]
        assert [path.read_bytes() for path in paths] == [b"first", b"body"]
    assert not any(path.exists() for path in paths)


def test_save_buffers_temporarily_rejects_text_mode():
    with pytest.raises(InputError, match="'rb'"), save_buffers_temporarily([io.StringIO("a")]):
        pass
