"""Converts a segment of audio to the patches that networks take."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray

from asc_pipeline.audio.kernels import convert_to_float16
from asc_pipeline.audio.samples import Samples, mix_channels
from asc_pipeline.audio.transforms.filters import BandedMatrix, Image, build_resize_matrix
from asc_pipeline.audio.transforms.registry import Transform as Transform
from asc_pipeline.audio.transforms.registry import create_transform
from asc_pipeline.schemas.spectrograms import SpectrogramConfig


class Patches(NamedTuple):
    """One segment's patches, and their start times."""

    values: NDArray[np.floating]  # (patch, channel, frequency, time); by audio channel, then time
    offsets: list[float]  # Seconds from the start of the segment


class Patcher:
    """Computes one spectrogram's patches, for audio at `audio_rate`. It is thread-safe."""

    def __init__(self, config: SpectrogramConfig, audio_rate: int) -> None:
        self.config, self.audio_rate = config, audio_rate
        self.sample_rate = config.sample_rate or audio_rate
        self.transform = create_transform(config, self.sample_rate)

    def __call__(self, segment: NDArray[np.float32]) -> Patches:
        """Return the float16 patches of `segment`, (channel, sample)."""
        config = self.config
        if config.channels == "mix":
            segment = mix_channels(segment)[None]
        if config.channels == "left-right-mean":
            left, *other_images = (self._compute_image(channel) for channel in segment[:2])
            right = other_images[0] if other_images else left
            images = [np.stack([left, right, (left + right) / 2])]
        else:
            images = [self._compute_image(channel)[None] for channel in segment]
        starts = config.compute_patch_starts(images[0].shape[-1])
        float16_images = map(convert_to_float16, images)
        values = np.stack(
            [
                image[..., start : start + config.width]
                for image in float16_images
                for start in starts
            ]
        )
        offsets = [start * self.transform.hop / self.sample_rate for start in starts]
        return Patches(values, offsets * len(images))

    def get_frequencies(self) -> list[float] | None:
        """Return each row's frequency in Hz, or None if rows are not frequencies, as in an MFCC."""
        if (frequencies_hz := self.transform.row_frequencies) is None:
            return None
        if self.config.height in (None, len(frequencies_hz)):
            return frequencies_hz.tolist()
        return (
            build_resize_matrix(self.config.height, len(frequencies_hz)) @ frequencies_hz
        ).tolist()

    def _compute_image(self, samples: Samples) -> Image:
        """Return one channel's resized spectrogram, with at least one patch's frames."""
        min_sample_count = (self.config.width - 1) * self.transform.hop
        min_input_count = -(-min_sample_count * self.audio_rate // self.sample_rate)
        if len(samples) < min_input_count:
            samples = np.resize(samples, min_input_count)  # Repeats the audio.
        if self.sample_rate != self.audio_rate:
            samples = soxr.resample(samples, self.audio_rate, self.sample_rate)
        image = self.transform(np.ascontiguousarray(samples))
        if image.shape[1] < self.config.width:  # A plugin's frames need not be centred.
            image = image[:, np.arange(self.config.width) % image.shape[1]]
        if self.config.height not in (None, len(image)):
            image = _build_resizer(self.config.height, len(image)) @ image
        return image


@lru_cache(maxsize=32)
def _build_resizer(height: int, row_count: int) -> BandedMatrix:
    return BandedMatrix(build_resize_matrix(height, row_count))
