import numpy as np
import pytest
import soundfile
import soxr

from asc_pipeline.audio.decoding.decoder import open_recording
from asc_pipeline.audio.fingerprint_search import FingerprintSearch, is_fingerprint
from asc_pipeline.datasets.recording_identity import compute_identity
from asc_pipeline.storage.filesystem import objects
from tests.scenes import SAMPLE_RATE, generate_tone


def compute_fingerprint(path, samples):
    soundfile.write(path, samples, SAMPLE_RATE)
    return compute_identity(objects.stat_file(str(path))).fingerprint


@pytest.mark.parametrize(("start", "duration"), [(0, 1), (3.337, 1.5), (6.01, 10), (19, 1)])
@pytest.mark.parametrize("suffix", ["flac", "mp3"])
def test_find_occurrences_locates_excerpt_in_resampled_original(tmp_path, start, duration, suffix):
    samples = generate_tone("middle", 0, seconds=20)
    excerpt = samples[round(start * SAMPLE_RATE) :][: round(duration * SAMPLE_RATE)]
    signatures = [
        compute_fingerprint(tmp_path / "unrelated.wav", generate_tone("middle", 1, duration)),
        compute_fingerprint(tmp_path / "excerpt.wav", excerpt),
    ]
    original = tmp_path / f"original.{suffix}"
    soundfile.write(original, soxr.resample(samples / 2, SAMPLE_RATE, 22050), 22050)
    with open_recording(original) as sound:
        occurrences = FingerprintSearch(signatures).find_occurrences(sound, 0, 20)
    assert occurrences == [(1, pytest.approx(start, abs=0.06))]


def test_find_occurrences_finds_nothing_in_digital_silence(tmp_path):
    search = FingerprintSearch(
        [compute_fingerprint(tmp_path / "a.wav", generate_tone("low", 0, 3))]
    )
    soundfile.write(tmp_path / "silence.wav", np.zeros(5 * SAMPLE_RATE), SAMPLE_RATE)
    with open_recording(tmp_path / "silence.wav") as sound:
        assert search.find_occurrences(sound, 0, 5) == []


@pytest.mark.parametrize("text", ["", "#NAME?", "QUJD", "é"])
def test_is_signature_rejects_other_text(text):
    assert not is_fingerprint(text)
