"""Triggered, time-expanded and under-declared files decode to their real timeline."""

import io
import struct
import tracemalloc

import numpy as np
import pytest
import soundfile

from asc_pipeline.audio.decoding.decoder import open_recording
from asc_pipeline.datasets.recording_metadata.header import is_decoding_outdated
from asc_pipeline.errors import UnreadableAudioError
from asc_pipeline.storage.filesystem import objects
from tests.recorder_files import build_chunk, build_gap_marker, build_triggered_wav, build_wav

SAMPLES = np.random.default_rng(0).integers(-9000, 9000, 40_000).astype("<i2")


def decode_file(path, start=None, end=None):
    with open_recording(path) as recording:
        samples = np.concatenate(list(recording.read_blocks(start, end)))
        return (samples[:, 0] * 2**15).astype("<i2"), recording


def write_file(directory, file_bytes, name="a.wav"):
    (directory / name).write_bytes(file_bytes)
    return directory / name


def is_outdated(path):
    return is_decoding_outdated(objects.stat_file(str(path)))


def encode_samples(file_format, samples=SAMPLES, sample_rate=8000, subtype="PCM_16"):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, sample_rate, subtype, format=file_format)
    return bytearray(buffer.getvalue())


@pytest.mark.parametrize("seed", range(5))
def test_triggered_wav_restores_every_gap_in_any_time_range(tmp_path, seed):
    generator = np.random.default_rng(seed)
    stored, expected = [SAMPLES[:12]], [SAMPLES[:12]]  # These fill the header's 512-byte block.
    for block_count in generator.integers(1, 90, 8):
        audio = SAMPLES[: 256 * generator.integers(0, 9)]
        stored += [audio, build_gap_marker(block_count)]
        expected += [audio, np.zeros(256 * block_count, "<i2")]
    path = write_file(tmp_path, build_triggered_wav(np.concatenate(stored)))
    expected = np.concatenate(expected)
    samples, recording = decode_file(path)
    np.testing.assert_array_equal(samples, expected)
    assert recording.is_repaired and is_outdated(path)
    start, end = np.sort(generator.choice(len(expected), 2, replace=False))
    np.testing.assert_array_equal(
        decode_file(path, start / 8000, end / 8000)[0], expected[start:end]
    )


@pytest.mark.parametrize("declared_size", [0, 10**6])
def test_triggered_wav_with_wrong_data_size_restores_gaps(tmp_path, declared_size):
    stored = np.r_[SAMPLES[:12], build_gap_marker(100), SAMPLES[:2560]]
    file_bytes = bytearray(build_triggered_wav(stored))
    struct.pack_into("<I", file_bytes, 484, declared_size)
    samples, _ = decode_file(write_file(tmp_path, file_bytes))
    np.testing.assert_array_equal(samples, np.r_[SAMPLES[:12], np.zeros(25_600), SAMPLES[:2560]])


def test_triggered_wav_converted_to_flac_restores_gaps(tmp_path):
    stored = np.r_[SAMPLES[:12], build_gap_marker(100), SAMPLES[:2560]]
    path = write_file(tmp_path, encode_samples("FLAC", stored), "20240501_055900T.flac")
    samples, _ = decode_file(path)
    np.testing.assert_array_equal(samples, np.r_[SAMPLES[:12], np.zeros(25_600), SAMPLES[:2560]])


def test_triggered_wav_with_one_hour_gap_uses_bounded_memory(tmp_path):
    stored = np.r_[SAMPLES[:12], build_gap_marker(3600 * 48_000 // 256), SAMPLES[:256]]
    path = write_file(tmp_path, build_triggered_wav(stored, sample_rate=48_000))
    tracemalloc.start()
    with open_recording(path) as recording:
        frame_count = sum(map(len, recording.read_blocks(None, None)))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert frame_count == 3600 * 48_000 + 268
    assert peak_bytes < 20e6


def test_triggered_wav_with_corrupt_gap_length_is_refused(tmp_path):
    file_bytes = build_triggered_wav(np.r_[SAMPLES[:12], build_gap_marker(2**32 - 1)])
    with pytest.raises(UnreadableAudioError, match="72 hours"):
        decode_file(write_file(tmp_path, file_bytes))


def test_triggered_wav_without_markers_keeps_its_key(tmp_path):
    samples, recording = decode_file(write_file(tmp_path, build_triggered_wav(SAMPLES)))
    np.testing.assert_array_equal(samples, SAMPLES)
    assert not recording.is_repaired


@pytest.mark.parametrize(
    ("chunk_id", "body", "header_rate", "expected_rate"),
    [
        (b"guan", b"GUANO|Version:1.0\nTE: 10\nSamplerate:160000", 16_000, 160_000),
        (b"guan", b"GUANO|Version:1.0\r\nTE:8\r\n", 44_100, 352_800),
        (b"wamd", struct.pack("<HIH", 0x0F, 2, 10), 38_400, 384_000),
        (b"guan", b"TE:1", 16_000, 16_000),
        (b"guan", b"TE:unknown", 16_000, 16_000),
        (b"guan", b"TE:inf", 16_000, 16_000),
        (b"guan", b"TE:2\nSamplerate:384000", 384_000, 384_000),
    ],
)
def test_time_expansion_sets_real_sample_rate(tmp_path, chunk_id, body, header_rate, expected_rate):
    path = write_file(
        tmp_path, build_wav(SAMPLES, header_rate, trailer=build_chunk(chunk_id, body))
    )
    samples, recording = decode_file(path)
    np.testing.assert_array_equal(samples, SAMPLES)
    assert (recording.sample_rate, recording.seconds) == (
        expected_rate,
        len(SAMPLES) / expected_rate,
    )
    assert recording.is_repaired == is_outdated(path) == (expected_rate != header_rate)


@pytest.mark.parametrize("sample_rate", [8000, 11_025, 250_000])
@pytest.mark.parametrize("declared_count", [1, 8000, len(SAMPLES) - 1])
def test_flac_with_understated_length_decodes_completely(tmp_path, declared_count, sample_rate):
    file_bytes = encode_samples("FLAC", sample_rate=sample_rate)
    struct.pack_into(">I", file_bytes, 22, declared_count)
    path = write_file(tmp_path, file_bytes)
    samples, recording = decode_file(path)
    np.testing.assert_array_equal(samples, SAMPLES)
    assert recording.is_repaired and is_outdated(path)


@pytest.mark.parametrize("stale_fields", [("FORM",), ("SSND",), ("FORM", "COMM", "SSND")])
@pytest.mark.parametrize("declared_count", [0, 1000])
def test_aiff_with_stale_sizes_decodes_completely(tmp_path, stale_fields, declared_count):
    file_bytes = encode_samples("AIFF")
    patches = {
        "FORM": (4, 46 + 2 * declared_count),
        "COMM": (file_bytes.index(b"COMM") + 10, declared_count),
        "SSND": (file_bytes.index(b"SSND") + 4, 8 + 2 * declared_count),
    }
    for field in stale_fields:
        struct.pack_into(">I", file_bytes, *patches[field])
    path = write_file(tmp_path, file_bytes)
    samples, recording = decode_file(path)
    np.testing.assert_array_equal(samples, SAMPLES)
    assert recording.is_repaired and is_outdated(path)


@pytest.mark.parametrize("file_format", ["WAV", "FLAC", "AIFF"])
@pytest.mark.parametrize("frame_count", [100, 4096, 39_999])
@pytest.mark.parametrize("trailer", [b"", b"ID3\3\0\0\0\0\x10\0" + bytes(2048)], ids=["", "ID3"])
def test_valid_file_keeps_its_key(tmp_path, file_format, frame_count, trailer):
    path = write_file(tmp_path, encode_samples(file_format, SAMPLES[:frame_count]) + trailer)
    assert not decode_file(path)[1].is_repaired
    assert not is_outdated(path)


@pytest.mark.parametrize("file_format", ["WAV", "FLAC", "AIFF"])
def test_header_inspection_of_truncated_file_reports_nothing(tmp_path, file_format):
    file_bytes = encode_samples(file_format)
    assert not any(is_outdated(write_file(tmp_path, file_bytes[:size])) for size in range(70))
