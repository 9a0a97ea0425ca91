"""Fixed matrices: librosa's filters, and resizing."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.audio.transforms.librosa_import import import_librosa
from asc_pipeline.storage.filesystem.array_cache import cache_on_disk

Image = NDArray[np.float32]  # (frequency, time)

# Importing `librosa.filters` costs every process a second, and a new machine ten.
cache_filters = cache_on_disk("filters", "librosa")


class BandedMatrix:
    """A matrix whose non-zero entries are near a diagonal.

    Each block of rows is multiplied with only the inputs that it touches; the rest are zeros.
    """

    def __init__(self, matrix: NDArray[np.float32], block_rows: int = 16) -> None:
        self.matrix, self.blocks = matrix, []
        for start in range(0, len(matrix), block_rows):
            used_columns = np.flatnonzero(matrix[start : start + block_rows].any(0)).tolist() or [0]
            columns = slice(used_columns[0], used_columns[-1] + 1)
            self.blocks.append((columns, matrix[start : start + block_rows, columns].copy()))

    def __matmul__(self, values: Image) -> Image:
        """Map (input, time) to (output, time)."""
        return np.concatenate([block @ values[columns] for columns, block in self.blocks])


@cache_filters
def build_mel_matrix(sample_rate: int, window: int, bands: int) -> NDArray[np.float32]:
    """Return (band, bin): equal-area triangles on Slaney's mel scale, up to half the rate."""
    librosa = import_librosa("filters")
    with warnings.catch_warnings(action="ignore"):  # The MFCC's window leaves filters empty.
        return librosa.filters.mel(sr=sample_rate, n_fft=window, n_mels=bands)


@cache_filters
def compute_mel_frequencies(sample_rate: int, bands: int) -> NDArray[np.float64]:
    """Return the mel bands' centre frequencies in Hz."""
    librosa = import_librosa("filters")
    return librosa.mel_frequencies(bands + 2, fmax=sample_rate / 2)[1:-1]


@cache_filters
def build_dct_matrix(coefficients: int, bands: int) -> NDArray[np.float32]:
    """Return the first rows of the orthonormal DCT-II: (coefficient, band)."""
    librosa = import_librosa("feature.spectral")
    return librosa.feature.mfcc(S=np.eye(bands), n_mfcc=coefficients).astype(np.float32)


@cache_filters
def build_delta_matrix() -> NDArray[np.float32]:
    """Return (2, frame): the slope of a line and curvature of a parabola, fitted to nine frames."""
    librosa = import_librosa("feature.spectral")
    return np.array(
        [librosa.feature.delta(np.eye(9), order=order)[:, 4] for order in (1, 2)], np.float32
    )


@cache_filters
def build_cqt_matrix(centres: tuple[float, ...], bandwidth: float) -> NDArray[np.float32]:
    """Return an octave's filters, (2 × bin, sample), with the real parts first.

    `centres` are in cycles per sample. librosa takes an FFT of each frame and multiplies it by
    sparse spectral filters. Both steps are linear, so their composition is this matrix.
    """
    librosa = import_librosa("filters")
    alpha: Any = np.full(len(centres), bandwidth)
    wavelets, lengths = librosa.filters.wavelet(freqs=np.array(centres), sr=1, alpha=alpha)
    fft_size = wavelets.shape[1]
    spectra = np.fft.fft(wavelets * np.sqrt(lengths)[:, None] / fft_size)[:, : fft_size // 2 + 1]
    filters = np.fft.fft(librosa.util.sparsify_rows(spectra, quantile=0.01).toarray(), fft_size)
    return np.concatenate([filters.real, filters.imag]).astype(np.float32)


def build_resize_matrix(height: int, row_count: int) -> NDArray[np.float32]:
    """Return the (height, row) matrix of antialiased bilinear resizing. Each row is a triangle."""
    step = row_count / height
    distances = np.arange(row_count) + 0.5 - step * (np.arange(height)[:, None] + 0.5)
    weights = (1 - abs(distances) / max(1, step)).clip(0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)
