"""The transform of each spectrogram's settings class.

To add a spectrogram, write a module with a `Transform`, add its settings class to
`SpectrogramConfig` in `schemas/spectrograms.py`, and add one entry to `TRANSFORMS`.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.audio.samples import Samples
from asc_pipeline.audio.transforms.cqt import CqtTransform
from asc_pipeline.audio.transforms.custom import CustomTransform
from asc_pipeline.audio.transforms.filters import Image
from asc_pipeline.audio.transforms.fourier import LogMelTransform, MfccTransform, StftTransform
from asc_pipeline.audio.transforms.librosa_features import LibrosaTransform
from asc_pipeline.schemas import spectrograms


class Transform(Protocol):
    """A thread-safe spectrogram, constructed from its settings and a sample rate."""

    hop: int  # Samples between frames

    @property
    def row_frequencies(self) -> NDArray[np.floating] | None:
        """Each row's frequency in Hz, or None if rows are not frequencies."""

    def __call__(self, samples: Samples) -> Image:
        """Map one channel, (sample,), to (frequency, time)."""


TRANSFORMS: dict[type[spectrograms.PatchConfig], Callable[[Any, int], Transform]] = {
    spectrograms.StftConfig: StftTransform,
    spectrograms.CqtConfig: CqtTransform,
    spectrograms.MfccConfig: MfccTransform,
    spectrograms.LogMelConfig: LogMelTransform,
    spectrograms.LibrosaFeatureConfig: LibrosaTransform,
    spectrograms.CustomSpectrogramConfig: CustomTransform,
}


def create_transform(config: spectrograms.SpectrogramConfig, sample_rate: int) -> Transform:
    """Create the transform that `config` describes, for audio at `sample_rate`."""
    return TRANSFORMS[type(config)](config, sample_rate)
