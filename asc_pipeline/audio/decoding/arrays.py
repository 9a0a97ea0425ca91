"""Audio that is already in memory."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from asc_pipeline.audio.samples import FullScaleEstimator, Samples, convert_to_float
from asc_pipeline.errors import InputError
from asc_pipeline.schemas.base import Seconds

BLOCK_FRAME_COUNT = 1 << 19


class ArrayAudio:
    """An array of floats from −1 to 1, or of full-scale integers. Channels are the shorter axis."""

    def __init__(self, array: ArrayLike, rate: int) -> None:
        samples = np.asarray(array)
        if (
            samples.ndim not in (1, 2)
            or not samples.size
            or samples.dtype.kind not in "fiu"
            or samples.dtype == np.int64
        ):
            raise InputError(
                "Expected audio as a 1-D or 2-D array of floats, or of integers of up to 32 bits, "
                f"got {samples.dtype} of shape {samples.shape}."
            )
        samples = samples.reshape(len(samples), -1)
        self.samples = samples if len(samples) >= samples.shape[1] else samples.T
        self.sample_rate, self.seconds = rate, len(self.samples) / rate
        estimator = FullScaleEstimator()
        self._full_scale = np.float32(1)
        for block in self.read_blocks(None, None) if samples.dtype.kind == "f" else ():
            estimator.add_samples(block)
        self._full_scale = np.float32(estimator.full_scale)

    def read_blocks(self, start: Seconds | None, end: Seconds | None) -> Iterator[Samples]:
        """Yield the time range from `start` to `end`, as blocks of (sample, channel)."""
        samples = self.samples[
            round((start or 0) * self.sample_rate) : round((end or self.seconds) * self.sample_rate)
        ]
        for offset in range(0, len(samples), BLOCK_FRAME_COUNT):
            yield convert_to_float(samples[offset : offset + BLOCK_FRAME_COUNT]) / self._full_scale
