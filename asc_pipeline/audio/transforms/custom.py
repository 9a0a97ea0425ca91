"""A spectrogram that a plugin computes."""

import numpy as np

from asc_pipeline import plugins
from asc_pipeline.audio.samples import Samples
from asc_pipeline.audio.transforms.filters import Image
from asc_pipeline.errors import InputError
from asc_pipeline.schemas.spectrograms import CustomSpectrogramConfig


class CustomTransform:
    """Calls a plugin's function, and validates the shape and range of its result."""

    def __init__(self, config: CustomSpectrogramConfig, sample_rate: int) -> None:
        self.config, self.sample_rate, self.hop, self.row_frequencies = (
            config,
            sample_rate,
            config.hop,
            None,
        )
        self.function = plugins.load_plugin(config)

    def __call__(self, samples: Samples) -> Image:
        """Map (sample,) to (frequency, time)."""
        result = self.function(samples.copy(), self.sample_rate, **self.config.options)
        values = np.array(result, np.float32)
        expected_frame_count = len(samples) / self.hop
        if (
            values.ndim != 2
            or not expected_frame_count / 2 <= values.shape[1] <= expected_frame_count * 2
        ):
            raise InputError(
                f"{self.config.target} gave the shape {values.shape}. With hop {self.hop}, "
                f"expected (frequency, time) with about {expected_frame_count:.0f} frames."
            )
        if not (abs(values) <= np.finfo(np.float16).max).all():
            raise InputError(
                f"{self.config.target} gave values that are not finite in float16. "
                "Return dB, with a floor for silence."
            )
        return values
