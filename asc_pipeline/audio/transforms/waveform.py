"""Windows of the waveform, for encoders that take no spectrogram."""

import numpy as np
import soxr
from numpy.typing import NDArray

from asc_pipeline.audio.samples import mix_channels
from asc_pipeline.audio.transforms.patches import Patches
from asc_pipeline.schemas.spectrograms import WaveformConfig


class WaveformPatcher:
    """The counterpart of `Patcher` whose values are float32 samples."""

    def __init__(self, config: WaveformConfig, audio_rate: int) -> None:
        self.config, self.audio_rate, self.sample_rate = (
            config,
            audio_rate,
            config.sample_rate or audio_rate,
        )

    def __call__(self, segment: NDArray[np.float32]) -> Patches:
        """Return evenly spaced mono windows of `segment`, or itself if no duration is set."""
        if not self.config.seconds:
            return Patches(segment[None], [0.0])
        samples, window_length = (
            mix_channels(segment),
            round(self.config.seconds * self.sample_rate),
        )
        if self.sample_rate != self.audio_rate:
            samples = soxr.resample(samples, self.audio_rate, self.sample_rate)
        if len(samples) < window_length:
            samples = np.resize(samples, window_length)  # Repeats the audio.
        # As for patches, a remainder of a quarter gets a window.
        window_count = int(len(samples) / window_length + 0.75)
        starts = np.linspace(0, len(samples) - window_length, window_count).astype(int)
        windows = np.stack([samples[start : start + window_length] for start in starts])
        return Patches(windows[:, None, None], (starts / self.sample_rate).tolist())

    def get_frequencies(self) -> None:
        """Return None, since a waveform has no frequency axis."""
        return None
