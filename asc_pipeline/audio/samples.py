"""Converts samples to full scale, and mixes channels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]

MAX_FLOAT_PEAK = 100  # 40 dB: float recorders do exceed 1, but by less.
MAX_INVERTED_CORRELATION = -0.8  # Channels that correlate below this have opposite polarity.


def convert_to_float(samples: NDArray[Any]) -> Samples:
    """Convert integers of any width to float32 from −1 to 1. Floats are not rescaled."""
    floats = np.ascontiguousarray(samples, np.float32)
    if samples.dtype.kind == "f":
        return floats
    return floats / np.float32(2 ** (8 * samples.itemsize - 1)) - (samples.dtype.kind == "u")


class FullScaleEstimator:
    """Estimates the full scale of float audio, in which some programs store unscaled integers."""

    def __init__(self) -> None:
        self._peak, self._is_integral = 0.0, True
        self._nonzero_count = self._overrange_count = 0

    def add_samples(self, samples: Samples) -> None:
        """Update the estimate with one block."""
        self._peak = max(self._peak, float(samples.max()), -float(samples.min()))
        self._nonzero_count += int(np.count_nonzero(samples))
        self._overrange_count += int(np.count_nonzero(abs(samples) > 1))
        self._is_integral = self._is_integral and bool((samples == samples.round()).all())

    @property
    def full_scale(self) -> float:
        """1, or the largest value of the 16-, 24- or 32-bit integers that the floats hold."""
        # One spike does not indicate integer scale: most samples must also exceed 1.
        is_overrange = (
            self._peak > MAX_FLOAT_PEAK and self._overrange_count > self._nonzero_count / 2
        )
        if not is_overrange and not (self._is_integral and self._peak > 1):
            return 1
        return next((2.0**bits for bits in (15, 23, 31) if self._peak <= 2 ** (bits + 1)), 1)


def find_inverted_channels(channels: Samples) -> NDArray[np.bool_]:
    """Return which of (channel, sample) would cancel the loudest channel in a sum."""
    energies = np.array([channel @ channel for channel in channels], float)
    inner_products = channels @ channels[energies.argmax()]
    return inner_products < MAX_INVERTED_CORRELATION * np.sqrt(energies * energies.max())


def mix_channels(channels: Samples) -> Samples:
    """Average (channel, sample) to (sample,), over non-silent channels, with matched polarity."""
    if len(channels) == 1:
        return channels[0]
    if (is_inverted := find_inverted_channels(channels)).any():
        channels = np.where(is_inverted[:, None], -channels, channels)
    # A silent channel is not counted, since it would only lower the level.
    return channels.sum(axis=0) / np.float32(max(1, int(channels.any(axis=1).sum())))
