"""Power spectra by matrix products, for lengths at which an FFT is slow.

Zheng's window has 706 = 2 × 353 samples, and an FFT takes six times as long on it as on 720.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

MAX_FAST_FFT_PRIME, MAX_FRAME_LENGTH = 47, 1024  # A product's cost is quadratic in the length.

Matrix = NDArray[np.float32]


@cache
def prefers_matrix_dft(length: int) -> bool:
    """Return whether `compute_power_spectra` supports `length`, and is faster than an FFT."""
    cofactor = length
    for factor in range(2, MAX_FAST_FFT_PRIME + 1):
        while cofactor % factor == 0:
            cofactor //= factor
    return cofactor > 1 and length % 4 == 2 and length <= MAX_FRAME_LENGTH


def compute_power_spectra(frames: Matrix) -> Matrix:
    """Return `abs(compute_rfft(frames)) ** 2`, for a frame length of twice an odd number.

    The sum of a frame's halves holds its even bins, and their difference its odd ones. Each is
    then folded on itself, since cosines and sines are symmetric. That leaves a quarter of the work.
    """
    half_length = frames.shape[1] // 2
    first_half, second_half = frames[:, :half_length], frames[:, half_length:]
    powers = np.empty((len(frames), half_length + 1), np.float32)
    for is_odd, combined in enumerate([first_half + second_half, first_half - second_half]):
        leading, mirrored = (
            combined[:, 1 : half_length // 2 + 1],
            combined[:, : half_length // 2 : -1].copy(),
        )
        cosines, sines = _build_basis(half_length, is_odd)
        real = (leading - mirrored if is_odd else leading + mirrored) @ cosines
        real += combined[:, :1] / np.float32(2 * half_length)
        imaginary = (leading + mirrored if is_odd else leading - mirrored) @ sines
        np.add(np.square(real, out=real), np.square(imaginary, out=imaginary), powers[:, is_odd::2])
    return powers


@cache
def _build_basis(half_length: int, is_odd: int) -> tuple[Matrix, Matrix]:
    """Return the (sample, bin) cosines and sines, divided by the frame length."""
    angles = (
        np.pi
        / half_length
        * np.outer(np.arange(1, half_length // 2 + 1), np.arange(is_odd, half_length + 1, 2))
    )
    cosines, sines = (np.array([np.cos(angles), np.sin(angles)]) / (2 * half_length)).astype(
        np.float32
    )
    return cosines, sines
