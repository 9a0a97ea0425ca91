"""Synthetic signals, from stationary noise to sharp transients, that calibrate quantisation."""

import numpy as np

from asc_pipeline.audio.samples import Samples

SIGNAL_COUNT, SIGNAL_SECONDS = 6, 5


def generate_calibration_audio(sample_rate: int) -> list[Samples]:
    """Return the same mono signals on every call: noise with ever louder chirps and bursts."""
    rng, sample_count = np.random.default_rng(0), sample_rate * SIGNAL_SECONDS
    frequencies_hz, signals = np.fft.rfftfreq(sample_count, 1 / sample_rate), []
    for signal_index in range(SIGNAL_COUNT):
        spectral_slope = (frequencies_hz + 50) ** -rng.uniform(0, 1.5)
        samples = np.fft.irfft(
            np.fft.rfft(rng.normal(size=sample_count)) * spectral_slope, sample_count
        )
        samples /= samples.std()
        for _ in range(12):
            event_length = round(sample_rate * 10 ** rng.uniform(-2, 0))
            cycles_per_sample = rng.uniform(0.002, 0.1) * 2 ** np.linspace(
                0, rng.uniform(-1, 1), event_length
            )
            overtones = np.arange(1, rng.integers(2, 6))[:, None]
            chirp = np.sin(2 * np.pi * overtones * cycles_per_sample.cumsum()).sum(0) * np.hanning(
                event_length
            )
            burst = rng.normal(size=event_length) * np.exp(-np.linspace(0, 6, event_length))
            offset, gain = (
                rng.integers(sample_count - event_length),
                10 ** (signal_index * rng.uniform(0.2, 0.6)),
            )
            samples[offset : offset + event_length] += gain * (
                chirp if rng.random() < 0.6 else burst
            )
        samples[: sample_count // 3] *= signal_index % 3 != 2  # Digital silence
        signals.append((0.5 * samples / abs(samples).max()).astype(np.float32))
    return signals
