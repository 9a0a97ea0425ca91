"""Replaces digital silence with noise that has the spectrum of the audio's own background.

A triggered recorder or a noise gate writes zeros between calls. A model that was trained on
continuous recordings has never seen them, and their edges dominate its deep features.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.audio.samples import Samples

FRAME_SECONDS = 0.012
SILENCE_PEAK_TO_PEAK = 2e-6  # Of a frame, from full scale. One step of 16-bit audio is 3e-5.
MIN_AUDIBLE_SECONDS = 0.1  # Less audio does not determine a background spectrum.
PEAK_WIDTH_BINS = 9  # Narrower spectral peaks are calls or hum, and not background.
LOG_POWER_BIAS = 1.55  # About ln(mean) - mean(ln) of the lower half of an exponential variable
MIN_POWER = 1e-20
NOISE_SAMPLE_COUNT = 1 << 15  # The period of the noise


def get_frame_size(sample_rate: int) -> int:
    """Return the power of two nearest to `FRAME_SECONDS`, in samples."""
    return int(2 ** round(np.log2(FRAME_SECONDS * sample_rate)))


@cache
def generate_white_noise() -> NDArray[np.float16]:
    """Return `NOISE_SAMPLE_COUNT` samples of unit variance, the same on every call."""
    return np.random.RandomState(0).standard_normal(NOISE_SAMPLE_COUNT).astype(np.float16)


@cache
def build_filter_basis(frame_size: int) -> NDArray[np.float32]:
    """Return the (frequency, tap) matrix from a magnitude response to a windowed FIR filter."""
    impulse_responses = np.fft.fftshift(np.fft.irfft(np.eye(frame_size // 2 + 1)), axes=1)
    return (impulse_responses * _build_window(frame_size)).astype(np.float32)


def fill_digital_silence(samples: Samples, sample_rate: int) -> Samples:
    """Return one channel's `samples`, with background noise added to its digital silence.

    They are unchanged if no frame is silent, or if less than `MIN_AUDIBLE_SECONDS` is audible.
    """
    from scipy import ndimage, signal

    frame_size = get_frame_size(sample_rate)
    frames = np.resize(samples, (max(1, len(samples) // frame_size), frame_size))
    # A frame beside a silent one is partly silent.
    is_gap = ndimage.binary_dilation(np.ptp(frames, axis=1) < SILENCE_PEAK_TO_PEAK)
    audible_frames = frames[~is_gap]
    if not is_gap.any() or audible_frames.size < MIN_AUDIBLE_SECONDS * sample_rate:
        return samples

    window = _build_window(frame_size)
    powers = abs(np.fft.rfft(audible_frames * window)) ** 2 / np.square(window).sum()
    quiet_half = np.sort(np.log(powers + MIN_POWER), axis=0)[: max(1, len(powers) // 2)]
    background = ndimage.grey_opening(quiet_half.mean(0) + LOG_POWER_BIAS, PEAK_WIDTH_BINS)
    taps = np.exp(background / 2) @ build_filter_basis(frame_size)
    white_noise = np.resize(generate_white_noise(), NOISE_SAMPLE_COUNT + frame_size - 1)
    noise = signal.correlate(white_noise.astype(float), taps, "valid")
    frame_indices = np.minimum(np.arange(len(samples)) // frame_size, len(frames) - 1)
    return (samples + np.resize(noise, len(samples)) * is_gap[frame_indices]).astype(np.float32)


def find_audible_windows(channels: Samples, window_count: int) -> NDArray[np.bool_]:
    """Return which of `window_count` equal windows of (channel, sample) are not digital silence."""
    samples = channels.mean(0)
    windows = samples[: len(samples) // window_count * window_count].reshape(window_count, -1)
    return np.ptp(windows, axis=1) >= SILENCE_PEAK_TO_PEAK


def _build_window(frame_size: int) -> NDArray[np.float64]:
    return np.hanning(frame_size + 1)[:-1]
