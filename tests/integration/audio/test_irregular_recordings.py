"""Tests of files as recorders, converters and power failures leave them, and of duplicates."""

import struct

import av
import numpy as np
import pytest
import soundfile
import soxr

from asc_pipeline.audio.acoustic_fingerprint import find_duplicate_pairs
from asc_pipeline.audio.decoding.arrays import ArrayAudio
from asc_pipeline.audio.decoding.decoder import open_recording
from asc_pipeline.audio.metadata import extract_audio_metadata
from asc_pipeline.audio.samples import mix_channels
from asc_pipeline.errors import UnreadableAudioError
from tests.scenes import generate_tone

SAMPLE_RATE = 16_000
LOW_TONE, HIGH_TONE = (
    generate_tone("low", 0, 2, SAMPLE_RATE),
    generate_tone("high", 1, 2, SAMPLE_RATE),
)


def encode_with_ffmpeg(tmp_path, samples, container, codec, rate=SAMPLE_RATE, layout="mono"):
    samples = soxr.resample(samples, SAMPLE_RATE, rate).astype(np.float32)
    with av.open(tmp_path / "encoded", "w", container) as file:
        stream = file.add_stream(codec, rate, layout=layout, bit_rate=64_000)
        planes = np.tile(samples, (2 if layout == "stereo" else 1, 1))
        frame = av.AudioFrame.from_ndarray(planes, "fltp", layout)
        frame.rate, frame.pts = rate, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return (tmp_path / "encoded").read_bytes()


def encode_with_libsndfile(tmp_path, samples, file_format, subtype=None, rate=SAMPLE_RATE):
    soundfile.write(
        tmp_path / "written",
        soxr.resample(samples, SAMPLE_RATE, rate),
        rate,
        subtype,
        format=file_format,
    )
    return (tmp_path / "written").read_bytes()


def decode_bytes(tmp_path, file_bytes, name="a.wav"):
    """Return the samples in mono at `SAMPLE_RATE`, and the file's metadata."""
    (tmp_path / name).write_bytes(file_bytes)
    with open_recording(tmp_path / name) as sound:
        samples = mix_channels(np.concatenate(list(sound.read_blocks(None, None))).T.copy())
        return soxr.resample(samples, sound.sample_rate, SAMPLE_RATE), extract_audio_metadata(sound)


def find_peak_frequency(samples, second):
    return abs(np.fft.rfft(samples[round(second * SAMPLE_RATE) :][: SAMPLE_RATE // 2])).argmax() * 2


def assert_both_halves(samples):
    assert len(samples) / SAMPLE_RATE == pytest.approx(4, abs=0.4)
    assert (find_peak_frequency(samples, 0.8), find_peak_frequency(samples, 3)) == (
        find_peak_frequency(LOW_TONE, 0),
        find_peak_frequency(HIGH_TONE, 0),
    )
    assert samples.std() == pytest.approx(LOW_TONE.std(), rel=0.15)


@pytest.mark.parametrize("name", ["a.wav", "a.mp3", "a"])
@pytest.mark.parametrize(
    ("container", "codec", "rate"),
    [
        ("ipod", "aac", SAMPLE_RATE),
        ("mov", "aac", SAMPLE_RATE),
        ("webm", "libopus", 48_000),
        ("ogg", "flac", SAMPLE_RATE),
        ("caf", "alac", SAMPLE_RATE),
        ("asf", "wmav2", SAMPLE_RATE),
        ("wv", "wavpack", SAMPLE_RATE),
        ("flac", "flac", SAMPLE_RATE),
    ],
)
def test_decoder_is_selected_by_content(tmp_path, container, codec, rate, name):
    samples, metadata = decode_bytes(
        tmp_path,
        encode_with_ffmpeg(tmp_path, np.r_[LOW_TONE, HIGH_TONE], container, codec, rate),
        name,
    )
    assert_both_halves(samples)
    assert metadata.note == ""


@pytest.mark.parametrize(("rate", "layout"), [(SAMPLE_RATE, "mono"), (32_000, "stereo")])
@pytest.mark.parametrize(
    ("container", "codec"),
    [("mp3", "mp3"), ("adts", "aac"), ("ogg", "libopus"), ("flac", "flac"), ("wav", "pcm_s16le")],
)
def test_concatenated_files_decode_completely(tmp_path, container, codec, rate, layout):
    rate = 48_000 if codec == "libopus" and rate != SAMPLE_RATE else rate
    first = encode_with_ffmpeg(tmp_path, LOW_TONE, container, codec)
    assert_both_halves(
        decode_bytes(
            tmp_path,
            first + encode_with_ffmpeg(tmp_path, HIGH_TONE, container, codec, rate, layout),
        )[0]
    )


def test_chained_vorbis_decodes_every_stream(tmp_path):
    samples, metadata = decode_bytes(
        tmp_path,
        encode_with_libsndfile(tmp_path, LOW_TONE, "OGG")
        + encode_with_libsndfile(tmp_path, HIGH_TONE, "OGG", rate=22_050),
    )
    assert_both_halves(samples)
    assert metadata.repaired


@pytest.mark.parametrize("container", ["mp3", "adts"])
@pytest.mark.parametrize(
    "junk",
    [bytes(5000), b"LYRICSBEGIN" + b"la " * 300 + b"000911LYRICS200TAG" + bytes(125)],
    ids=len,
)
def test_trailing_junk_is_skipped(tmp_path, container, junk):
    file_bytes = encode_with_ffmpeg(
        tmp_path, np.r_[LOW_TONE, HIGH_TONE], container, "mp3" if container == "mp3" else "aac"
    )
    samples, metadata = decode_bytes(tmp_path, file_bytes + junk)
    assert_both_halves(samples)
    assert metadata.note == ""


@pytest.mark.parametrize("file_format", ["FLAC", "OGG"])
def test_corrupt_middle_preserves_later_timestamps(tmp_path, file_format):
    file_bytes = bytearray(
        encode_with_libsndfile(
            tmp_path, np.r_[LOW_TONE, LOW_TONE, LOW_TONE, HIGH_TONE], file_format
        )
    )
    file_bytes[len(file_bytes) // 2 : len(file_bytes) // 2 + 200] = bytes(200)
    samples, metadata = decode_bytes(tmp_path, file_bytes)
    assert len(samples) / SAMPLE_RATE == pytest.approx(8, abs=0.1)
    assert (find_peak_frequency(samples, 5.4), find_peak_frequency(samples, 6.1)) == (
        find_peak_frequency(LOW_TONE, 0),
        find_peak_frequency(HIGH_TONE, 0),
    )
    assert "replaced with silence" in metadata.note


def test_overstated_header_size_decodes_present_audio(tmp_path):
    wav, flac = (
        bytearray(encode_with_libsndfile(tmp_path, LOW_TONE, file_format))
        for file_format in ("WAV", "FLAC")
    )
    expected = decode_bytes(tmp_path, wav)[0]
    struct.pack_into("<I", wav, 4, len(wav) + 36)
    struct.pack_into("<I", wav, 40, len(wav))
    struct.pack_into(">I", flac, 22, 2 * len(LOW_TONE))
    for file_bytes, note in ((wav, ""), (flac, "it holds 2.0 s of the 4.0 s that it declares")):
        samples, metadata = decode_bytes(tmp_path, file_bytes)
        np.testing.assert_allclose(samples, expected, atol=1e-4)
        assert metadata.note == note


@pytest.mark.parametrize(("scale", "gain"), [(2**15, 1), (2**23, 1), (2**31, 1), (1, 20)])
def test_floats_are_rescaled_only_at_integer_scale(tmp_path, scale, gain):
    samples = LOW_TONE * gain * scale
    actual = decode_bytes(tmp_path, encode_with_libsndfile(tmp_path, samples, "WAV", "FLOAT"))[0]
    np.testing.assert_allclose(actual, LOW_TONE * gain, atol=1e-4)
    np.testing.assert_allclose(
        next(ArrayAudio(samples, SAMPLE_RATE).read_blocks(0, 2))[:, 0], actual, atol=1e-4
    )


def test_playlist_is_refused(tmp_path):
    (tmp_path / "other.wav").write_bytes(encode_with_libsndfile(tmp_path, LOW_TONE, "WAV"))
    with pytest.raises(UnreadableAudioError):
        decode_bytes(tmp_path, b"ffconcat version 1.0\nfile other.wav\n")


def test_irregular_real_files_match_clean_audio(real_data_directory, tmp_path):
    def compute_envelope(path):
        samples = decode_bytes(tmp_path, path.read_bytes(), path.name)[0]
        assert len(samples) / SAMPLE_RATE == pytest.approx(10, abs=0.1), path.name
        return np.array([part.std() for part in np.array_split(samples, 5)])

    clean = compute_envelope(real_data_directory / "troubles/audio/clean.flac")
    for path in (real_data_directory / "troubles/audio").iterdir():
        np.testing.assert_allclose(compute_envelope(path), clean, rtol=0.15, err_msg=path.name)


@pytest.mark.parametrize("unrelated_count", [20, 900])
def test_find_duplicate_pairs_matches_only_transcoded_files(tmp_path, unrelated_count):
    def generate_signal(seed):
        return generate_tone("middle", seed, 1.5, SAMPLE_RATE)

    files = [
        encode_with_libsndfile(tmp_path, generate_signal(index), "WAV")
        for index in range(unrelated_count)
    ]
    files += [
        encode_with_libsndfile(tmp_path, generate_signal(0), "FLAC"),
        encode_with_libsndfile(tmp_path, generate_signal(1) / 4, "WAV", "PCM_24", 44_100),
        encode_with_ffmpeg(tmp_path, generate_signal(2), "mp3", "mp3", 44_100),
    ]
    actual = find_duplicate_pairs(
        [decode_bytes(tmp_path, file_bytes)[1].acoustic_fingerprint for file_bytes in files]
    )
    assert actual == [(index, unrelated_count + index) for index in range(3)]


def test_stationary_tone_matches_only_identical_samples(tmp_path):
    tones = [np.sin(np.arange(SAMPLE_RATE) * step) / 2 for step in (0.2, 0.2001, 0.2)]
    files = [encode_with_libsndfile(tmp_path, samples, "WAV", "PCM_16") for samples in tones]
    assert find_duplicate_pairs(
        [decode_bytes(tmp_path, file_bytes)[1].acoustic_fingerprint for file_bytes in files]
    ) == [(0, 2)]


def test_single_spike_does_not_rescale_float_file(tmp_path):
    samples = decode_bytes(
        tmp_path, encode_with_libsndfile(tmp_path, np.r_[LOW_TONE, 20_000], "WAV", "FLOAT")
    )[0]
    np.testing.assert_allclose(samples[:-1], LOW_TONE, atol=1e-4)


@pytest.mark.parametrize(
    ("container", "codec", "rate"),
    [
        ("webm", "libopus", 48_000),
        ("asf", "wmav2", SAMPLE_RATE),
        ("wv", "wavpack", SAMPLE_RATE),
        ("mp3", "mp3", SAMPLE_RATE),
        ("au", "pcm_s16be", SAMPLE_RATE),
    ],
)
def test_missing_end_is_noted(tmp_path, container, codec, rate):
    file_bytes = encode_with_ffmpeg(
        tmp_path, np.r_[LOW_TONE, HIGH_TONE, LOW_TONE], container, codec, rate
    )
    truncated = file_bytes[: len(file_bytes) * 2 // 3]
    samples, metadata = decode_bytes(
        tmp_path, truncated.ljust(len(file_bytes), b"\0") if container == "mp3" else truncated
    )
    assert 3 < len(samples) / SAMPLE_RATE < 4.5 and metadata.note


def test_stale_sizes_in_rf64_and_aiff_lose_no_audio(tmp_path):
    rf64, aiff = (
        bytearray(encode_with_libsndfile(tmp_path, np.r_[LOW_TONE, HIGH_TONE], file_format))
        for file_format in ("RF64", "AIFF")
    )
    struct.pack_into("<3Q", rf64, 20, 2100, 2000, 1000)
    assert_both_halves(decode_bytes(tmp_path, rf64)[0])
    struct.pack_into(">I", aiff, 4, 2000)
    assert_both_halves(decode_bytes(tmp_path, aiff)[0])
