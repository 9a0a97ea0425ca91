"""The constant-Q transform, by halving the rate at each octave (Schörkhuber and Klapuri, 2010)."""

import math

import numpy as np
import soxr
from numpy.typing import NDArray

from asc_pipeline.audio.samples import Samples
from asc_pipeline.audio.transforms.filters import Image, build_cqt_matrix
from asc_pipeline.audio.transforms.fourier import convert_to_decibels, frame_samples
from asc_pipeline.schemas import spectrograms as settings


class CqtTransform:
    """The constant-Q spectrogram in dB.

    Attributes:
        octaves: Each octave's decimation factor and filter matrix, the highest octave first.
    """

    def __init__(self, config: settings.CqtConfig, sample_rate: int) -> None:
        self.hop, self.floor = config.hop, config.floor
        self.row_frequencies = frequencies_hz = config.lowest_hz * 2 ** (
            np.arange(config.bins) / config.bins_per_octave
        )
        octave_ends = range(config.bins, 0, -config.bins_per_octave)
        max_halving_count = (
            config.hop & -config.hop
        ).bit_length() - 1  # The hop must stay an integer.
        headroom = math.ceil(math.log2(sample_rate / 2 / config.highest_hz)) - 2
        initial_halving_count = max(0, min(headroom, max_halving_count - len(octave_ends) + 1))
        self.octaves = []
        for octave, octave_end in enumerate(octave_ends):
            factor = 2 ** min(initial_halving_count + octave, max_halving_count)
            centres = frequencies_hz[max(0, octave_end - config.bins_per_octave) : octave_end] / (
                sample_rate / factor
            )
            kernel = build_cqt_matrix(tuple(centres.tolist()), config.relative_bandwidth)
            self.octaves.append((factor, kernel * np.float32(math.sqrt(factor))))

    def __call__(self, samples: Samples) -> Image:
        """Map (sample,) to (frequency, time)."""
        signal, current_factor, powers = samples, 1, []
        for factor, kernel in self.octaves:
            if factor > current_factor:
                signal, current_factor = _decimate_signal(signal, factor // current_factor), factor
            frames = frame_samples(signal, kernel.shape[1], self.hop // factor)
            squares = np.square(kernel @ np.ascontiguousarray(frames).T)
            powers.append(squares[: len(kernel) // 2] + squares[len(kernel) // 2 :])
        frame_count = min(power.shape[1] for power in powers)
        power_spectrogram = np.concatenate([power[:, :frame_count] for power in powers[::-1]])
        return convert_to_decibels(power_spectrogram, self.floor)


def _decimate_signal(signal: NDArray[np.float32], factor: int) -> NDArray[np.float32]:
    decimated = soxr.resample(signal, factor, 1)
    missing_count = math.ceil(len(signal) / factor) - len(decimated)
    return np.pad(decimated, (0, missing_count)) if missing_count else decimated
