import numpy as np
import pytest

from asc_pipeline.audio.silence_fill import fill_digital_silence, find_audible_windows

RATE = 16_000
TIME = np.arange(3 * RATE) / RATE
NOISE = np.random.default_rng(0).normal(0, 0.01, len(TIME))
CALL = np.float32(NOISE + 0.1 * np.sin(2 * np.pi * 2000 * TIME))


def test_fill_digital_silence_continues_the_background_and_not_the_call():
    filled = fill_digital_silence(CALL * (TIME < 1), RATE)
    assert filled[2 * RATE :].std() == pytest.approx(0.01, rel=0.2)


def test_fill_digital_silence_keeps_the_audible_samples():
    filled = fill_digital_silence(CALL * (TIME < 1), RATE)
    np.testing.assert_array_equal(filled[:15_000], CALL[:15_000])


@pytest.mark.parametrize("audible_seconds", [0, 0.05, 3])
def test_fill_digital_silence_without_gaps_or_enough_audio_changes_nothing(audible_seconds):
    samples = CALL * (audible_seconds > TIME)
    np.testing.assert_array_equal(fill_digital_silence(samples, RATE), samples)


def test_find_audible_windows_marks_windows_with_any_signal():
    assert find_audible_windows((CALL * (TIME < 1.1))[None], 3).tolist() == [True, True, False]
