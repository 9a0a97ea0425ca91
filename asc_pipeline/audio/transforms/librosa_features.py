"""PCEN, chroma and librosa's other features, computed by librosa itself."""

import inspect
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.audio.samples import Samples
from asc_pipeline.audio.transforms.filters import Image, compute_mel_frequencies
from asc_pipeline.audio.transforms.fourier import convert_to_decibels
from asc_pipeline.audio.transforms.librosa_import import import_librosa
from asc_pipeline.errors import InputError
from asc_pipeline.schemas.spectrograms import LibrosaFeatureConfig

MEL_OPTIONS = {"n_fft", "win_length", "n_mels", "fmin", "fmax"}
PCEN_SCALE = 2**31  # librosa's defaults for PCEN suit audio at the scale of 32-bit integers.

# Silent clips, and clips shorter than the lowest filters, are valid input.
warnings.filterwarnings(
    "ignore", "n_fft=.* is too large|Trying to estimate tuning", module="librosa"
)


class LibrosaTransform:
    """Calls the librosa feature that `config.kind` names, and clips it to float16's range."""

    def __init__(self, config: LibrosaFeatureConfig, sample_rate: int) -> None:
        self.config, self.sample_rate, self.hop = config, sample_rate, config.hop
        has_default_mel_range = config.kind == "pcen" and not config.options.keys() & {
            "fmin",
            "fmax",
        }
        self.row_frequencies = (
            compute_mel_frequencies(sample_rate, config.options.get("n_mels", 128))
            if has_default_mel_range
            else None
        )

    def __call__(self, samples: Samples) -> Image:
        """Map (sample,) to (feature, time)."""
        librosa = import_librosa("feature.spectral")
        try:
            values = self._compute_feature(samples)
        except (TypeError, librosa.ParameterError) as error:
            raise InputError(
                f"librosa cannot make {self.config.kind} with "
                f"options={self.config.options}: {error}"
            ) from error
        max_value = float(np.finfo(np.float16).max)
        return np.nan_to_num(values).clip(-max_value, max_value).astype(np.float32)

    def _compute_feature(self, y: NDArray[np.float32]) -> NDArray[Any]:
        librosa = import_librosa("feature.spectral")
        kind = self.config.kind
        options: dict[str, Any] = {
            **self.config.options,
            "sr": self.sample_rate,
            "hop_length": self.hop,
        }
        if kind == "pcen":
            mel_options = {name: options.pop(name) for name in MEL_OPTIONS & options.keys()}
            mel = librosa.feature.melspectrogram(
                y=y, sr=self.sample_rate, hop_length=self.hop, power=1, **mel_options
            )
            return librosa.pcen(mel * PCEN_SCALE, **options)
        if kind == "vqt":
            return convert_to_decibels(abs(librosa.vqt(y, **options)) ** 2)
        function = getattr(librosa.feature, "chroma_stft" if kind == "chroma" else kind)
        if "intervals" in inspect.signature(function).parameters:
            options.setdefault("intervals", "equal")
        return function(y=y, **options)
