"""The two kernels that PyTorch runs faster than NumPy: the FFT, and conversion to float16.

Importing PyTorch takes longer than labelling a few clips. The kernels therefore run on NumPy,
except inside `select_kernels(use_pytorch=True)`, which an executor enters for each job of a large
batch. Both backends give the same results, up to float32 rounding.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from numpy.typing import NDArray

_uses_pytorch = ContextVar("uses_pytorch", default=False)


@contextmanager
def select_kernels(*, use_pytorch: bool) -> Iterator[None]:
    """Select the kernels' backend for the calling thread, until the block ends."""
    token = _uses_pytorch.set(use_pytorch)
    try:
        yield
    finally:
        _uses_pytorch.reset(token)


def compute_rfft(frames: NDArray[np.float32]) -> NDArray[np.complexfloating]:
    """Return the spectrum of each row of `frames`, divided by the row's length.

    Without a normalisation factor, NumPy would compute in float64.
    """
    if not _uses_pytorch.get():
        return np.fft.rfft(frames, norm="forward")
    import torch

    return torch.fft.rfft(torch.from_numpy(frames), norm="forward").numpy()


def convert_to_float16(values: NDArray[np.float32]) -> NDArray[np.float16]:
    """Round `values` to float16."""
    if not _uses_pytorch.get():
        return values.astype(np.float16)
    import torch

    return torch.from_numpy(values).half().numpy()


def create_hann_window(length: int) -> NDArray[np.float32]:
    """Return the periodic Hann window times `length`, which undoes `compute_rfft`'s division."""
    return (length * np.hanning(length + 1)[:-1]).astype(np.float32)
