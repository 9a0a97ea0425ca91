"""Tests of decoding in every format, including truncated and invalid files."""

import re
import struct

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from asc_pipeline.audio.decoding.decoder import open_recording
from asc_pipeline.audio.segmentation import split_segments
from asc_pipeline.errors import UnreadableAudioError
from asc_pipeline.schemas.spectrograms import AudioConfig
from tests.scenes import generate_tone

SAMPLE_RATE = 16_000
SIGNAL = generate_tone("low", 0, 3, SAMPLE_RATE)


def decode_file(path, start=None, end=None):
    with open_recording(path) as recording:
        segments = split_segments(
            recording.read_blocks(start, end),
            recording.sample_rate,
            AudioConfig(sample_rate=SAMPLE_RATE),
        )
        return np.hstack([segment.samples for segment in segments])


def write_signal(path, **options):
    if path.suffix != ".m4a":
        soundfile.write(path, SIGNAL, SAMPLE_RATE, **options)
        return path
    with av.open(path, "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("aac", SAMPLE_RATE, layout="mono", bit_rate=96_000)
        frame = av.AudioFrame.from_ndarray(SIGNAL[None].astype(np.float32), "fltp", "mono")
        frame.rate = SAMPLE_RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


WAV_SUBTYPES = [
    "PCM_U8",
    "PCM_16",
    "PCM_24",
    "PCM_32",
    "FLOAT",
    "DOUBLE",
    "ULAW",
    "ALAW",
    "IMA_ADPCM",
    "MS_ADPCM",
]
CONTAINERS = [
    ("a.WAV", {"format": "WAVEX"}),
    ("a.wav", {"format": "RF64"}),
    ("a.opus", {"format": "OGG", "subtype": "OPUS"}),
    *((f"a.{suffix}", {}) for suffix in ("wav", "w64", "flac", "ogg", "mp3", "aiff", "m4a")),
]


@pytest.mark.parametrize(
    ("name", "options"),
    [*CONTAINERS, *(("a.wav", {"subtype": subtype}) for subtype in WAV_SUBTYPES)],
)
def test_decoding_any_format_reproduces_signal(tmp_path, name, options):
    path = write_signal(tmp_path / name, **options)
    complete, excerpt = decode_file(path)[0], decode_file(path, 1, 2)[0]
    assert 0 <= len(complete) - len(SIGNAL) < 0.1 * SAMPLE_RATE
    assert np.corrcoef(complete[: len(SIGNAL)], SIGNAL)[0, 1] > 0.9
    assert np.corrcoef(excerpt, SIGNAL[SAMPLE_RATE : 2 * SAMPLE_RATE])[0, 1] > 0.9


@pytest.mark.parametrize(("name", "options"), CONTAINERS)
def test_truncated_file_yields_remaining_audio_with_note(tmp_path, name, options):
    path = write_signal(tmp_path / name, **options)
    complete = decode_file(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    remaining = decode_file(path)
    assert 0.3 < remaining.shape[1] / complete.shape[1] < 0.8
    np.testing.assert_allclose(
        remaining[:, :-2000], complete[:, : remaining.shape[1] - 2000], atol=0.02
    )
    with open_recording(path) as recording:
        assert re.search("that it declares|truncated", recording.note)


@pytest.mark.parametrize("declared_size", [0, 32_000, 0x7FFFF000, 0xFFFFFFFF])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT"])
def test_streamed_or_stale_wav_header_loses_no_audio(tmp_path, declared_size, subtype):
    path = tmp_path / "a.wav"
    soundfile.write(path, np.stack([SIGNAL, -SIGNAL / 2], 1), SAMPLE_RATE, subtype)
    expected, file_bytes = decode_file(path), bytearray(path.read_bytes())
    struct.pack_into("<I", file_bytes, 4, min(declared_size + 36, 0xFFFFFFFF))
    struct.pack_into("<I", file_bytes, file_bytes.index(b"data") + 4, declared_size)
    path.write_bytes(file_bytes)
    assert np.array_equal(decode_file(path), expected)


def test_trailing_chunk_is_not_decoded(tmp_path):
    path = write_signal(tmp_path / "a.wav")
    path.write_bytes(path.read_bytes() + b"guan" + struct.pack("<I", 5000) + b"x" * 5000)
    assert decode_file(path).shape == (1, len(SIGNAL))


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"notes", "not audio"),
        (np.zeros(0), "no audio"),
        (np.array([0, np.nan]), "not finite"),
    ],
)
def test_invalid_audio_raises(tmp_path, content, reason):
    path = tmp_path / "a.wav"
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        soundfile.write(path, content, SAMPLE_RATE, "FLOAT")
    with pytest.raises(UnreadableAudioError, match=reason):
        decode_file(path)


def test_time_range_past_end_raises(tmp_path):
    with pytest.raises(UnreadableAudioError, match="runs past"):
        decode_file(write_signal(tmp_path / "a.wav"), 2, 5)


def test_file_above_duration_limit_raises(tmp_path):
    soundfile.write(tmp_path / "long.wav", np.zeros(300_000), 1)
    with pytest.raises(UnreadableAudioError, match="limit of 72 hours"):
        decode_file(tmp_path / "long.wav")


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (384_000, 2), (48_000, 11)])
def test_decoding_supports_any_sample_rate_and_channel_count(tmp_path, rate, channels):
    soundfile.write(
        tmp_path / "a.wav", np.tile(generate_tone("low", 0, 1, rate), (channels, 1)).T, rate
    )
    assert decode_file(tmp_path / "a.wav").shape == (channels, SAMPLE_RATE)


@given(length=st.integers(1, 5000), block_size=st.integers(1, 3000))
def test_split_segments_covers_every_sample_once(length, block_size):
    samples = np.arange(length, dtype=np.float32)[:, None]
    blocks = [samples[start : start + block_size] for start in range(0, length, block_size)]
    segments = list(
        split_segments(blocks, 8000, AudioConfig(sample_rate=8000, segment_seconds=0.1))
    )
    assert np.array_equal(np.hstack([segment.samples for segment in segments]), samples.T)
    assert [segment.start for segment in segments] == [
        index * 800 / 8000 for index in range(len(segments))
    ]
    assert min(length, 400) <= segments[-1].samples.shape[1] < 1200


@pytest.mark.parametrize("channels", [1, 2, 5])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
@pytest.mark.parametrize("file_format", ["WAV", "WAVEX", "FLAC"])
def test_integer_decoding_equals_libsndfile(tmp_path, monkeypatch, channels, subtype, file_format):
    monkeypatch.setattr("asc_pipeline.audio.decoding.decoder.BLOCK_VALUE_COUNT", 5000)
    path, samples = (
        tmp_path / "é",
        np.random.default_rng(0).uniform(-1, 1, (SAMPLE_RATE + 1, channels)),
    )
    soundfile.write(
        path, np.vstack([samples, [[-1] * channels]]), SAMPLE_RATE, subtype, format=file_format
    )
    expected = soundfile.read(path, dtype="float32", always_2d=True)[0].T
    assert np.array_equal(decode_file(path), expected)
    assert np.array_equal(decode_file(path, 0.25, 0.75), expected[:, 4000:12_000])
