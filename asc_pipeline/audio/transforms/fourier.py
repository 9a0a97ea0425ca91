"""The spectrograms that start from a short-time Fourier transform: STFT, log-mel and MFCC."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asc_pipeline.audio.kernels import compute_rfft, create_hann_window
from asc_pipeline.audio.samples import Samples
from asc_pipeline.audio.transforms.filters import (
    BandedMatrix,
    Image,
    build_dct_matrix,
    build_delta_matrix,
    build_mel_matrix,
    compute_mel_frequencies,
)
from asc_pipeline.audio.transforms.matrix_dft import compute_power_spectra, prefers_matrix_dft
from asc_pipeline.schemas import spectrograms as settings

BLOCK_SAMPLE_COUNT = 1 << 17  # A block of frames this size fits in the CPU's cache.


def frame_samples(samples: Samples, window: int, hop: int) -> Samples:
    """Return a view of centred, zero-padded frames: (time, window)."""
    left_padding, right_padding = (
        np.zeros(window // 2, np.float32),
        np.zeros(-(-window // 2), np.float32),
    )
    return sliding_window_view(np.concatenate([left_padding, samples, right_padding]), window)[
        ::hop
    ]


def convert_to_decibels(powers: Image, floor: float = -100) -> Image:
    """Convert `powers` to dB. `floor` is fixed, so a patch does not depend on its clip."""
    values = np.maximum(powers, np.float32(10 ** (floor / 10)))
    np.log(values, out=values)
    return np.multiply(values, np.float32(10 / math.log(10)), out=values)


def compute_power_spectrogram(samples: Samples, window: Samples, hop: int) -> Image:
    """Return the squared magnitudes of the STFT: (frequency, time)."""
    frames, block_frame_count = (
        frame_samples(samples, len(window), hop),
        BLOCK_SAMPLE_COUNT // len(window),
    )
    powers = np.empty((len(frames), len(window) // 2 + 1), np.float32)
    for start in range(0, len(frames), block_frame_count):
        block, windowed = (
            powers[start : start + block_frame_count],
            frames[start : start + block_frame_count] * window,
        )
        if prefers_matrix_dft(len(window)):
            block[:] = compute_power_spectra(windowed)
        else:
            np.square(np.abs(compute_rfft(windowed), out=block), out=block)
    return powers.T


class StftTransform:
    """The power spectrogram in dB."""

    def __init__(self, config: settings.StftConfig, sample_rate: int) -> None:
        self.hop, self.floor, self.window = (
            config.hop,
            config.floor,
            create_hann_window(config.window),
        )
        self.row_frequencies = np.fft.rfftfreq(config.window, 1 / sample_rate)

    def __call__(self, samples: Samples) -> Image:
        """Map (sample,) to (frequency, time)."""
        return convert_to_decibels(
            compute_power_spectrogram(samples, self.window, self.hop), self.floor
        )


class LogMelTransform:
    """The mel power spectrogram in dB."""

    def __init__(self, config: settings.LogMelConfig, sample_rate: int) -> None:
        self.hop, self.floor, self.window = (
            config.hop,
            config.floor,
            create_hann_window(config.window),
        )
        self.mel = BandedMatrix(build_mel_matrix(sample_rate, config.window, config.bands))
        self.row_frequencies = compute_mel_frequencies(sample_rate, config.bands)

    def __call__(self, samples: Samples) -> Image:
        """Map (sample,) to (band, time)."""
        return convert_to_decibels(
            self.mel @ compute_power_spectrogram(samples, self.window, self.hop), self.floor
        )


class MfccTransform:
    """Mel cepstral coefficients, stacked with their first and second deltas."""

    def __init__(self, config: settings.MfccConfig, sample_rate: int) -> None:
        self.hop, self.row_frequencies = config.get_hop_length(sample_rate), None
        self.mel = LogMelTransform(
            settings.LogMelConfig(window=sample_rate // 50, hop=self.hop, bands=config.bands),
            sample_rate,
        )
        self.dct = build_dct_matrix(config.coefficients, config.bands)
        self.deltas = build_delta_matrix()

    def __call__(self, samples: Samples) -> Image:
        """Map (sample,) to (3 × coefficient, time)."""
        cepstra = self.dct @ self.mel(samples)
        # One product filters all rows end to end. Fits that span two rows are replaced below.
        shifted = sliding_window_view(cepstra.ravel(), cepstra.size - 8)
        fits = np.pad(self.deltas @ np.ascontiguousarray(shifted), ((0, 0), (4, 4)))
        deltas = fits.reshape(-1, cepstra.shape[1])
        # The first and last fits within a row also serve the four frames at each edge.
        deltas[:, :4], deltas[:, -4:] = deltas[:, [4]], deltas[:, [-5]]
        return np.concatenate([cepstra, deltas])
