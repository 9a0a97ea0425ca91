"""The definitions of tables of patches."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.networks import BackboneConfig, WaveformEncoderConfig
from asc_pipeline.schemas.spectrograms import (
    AudioConfig,
    SpectrogramConfig,
    VariantsConfig,
    WaveformConfig,
)
from asc_pipeline.storage.shard_metadata import TableDescription

if TYPE_CHECKING:
    from asc_pipeline.audio.transforms.patches import Patcher
    from asc_pipeline.audio.transforms.waveform import WaveformPatcher

PATCHES_VERSION = 1  # Increment it whenever the same settings should give different patches.


@dataclass(frozen=True)
class PatchTable:
    """The patches of one spectrogram, with a row for each clip. Equal settings share a table.

    Attributes:
        variants: The augmentation that is applied before the transform, if any.
    """

    audio: AudioConfig
    spectrogram: SpectrogramConfig | WaveformConfig
    variants: VariantsConfig | None = None

    @cached_property
    def key(self) -> str:
        """Return the key of the table."""
        variants = [self.variants] if self.variants else []
        return compute_digest(["patches", PATCHES_VERSION, self.audio, self.spectrogram, *variants])

    @property
    def is_storable(self) -> bool:
        """Return False for augmented patches and waveforms, which are never stored."""
        return not self.variants and not isinstance(self.spectrogram, WaveformConfig)

    def __hash__(self) -> int:
        return hash(self.key)

    def create_patcher(self) -> Patcher | WaveformPatcher:
        """Return the function from a segment's samples to its patches and their start times."""
        return _build_patcher(PatchTable(self.audio, self.spectrogram))

    def describe(self) -> TableDescription:
        """Return the metadata of the table's shards."""
        spectrogram_settings = self.spectrogram.model_dump()
        if "target" in spectrogram_settings:  # The directory of a user's plugin is private.
            spectrogram_settings["target"] = spectrogram_settings["target"].rpartition("/")[2]
        settings = {"audio": self.audio.model_dump(), "spectrogram": spectrogram_settings}
        if self.variants:
            settings["variants"] = self.variants.model_dump()
        return TableDescription(settings, self.create_patcher().get_frequencies())


def get_input_table(
    network: BackboneConfig, audio: AudioConfig, spectrogram: SpectrogramConfig | None
) -> PatchTable:
    """Return the input of `network`: spectrogram patches or, for an encoder, waveform windows."""
    if isinstance(network, WaveformEncoderConfig):
        return PatchTable(audio, network.get_waveform_config())
    assert spectrogram is not None  # Recipe validation requires it.
    return PatchTable(audio, spectrogram)


@lru_cache(maxsize=32)
def _build_patcher(table: PatchTable) -> Patcher | WaveformPatcher:
    """Build the patcher of `table`. It is memoised because every clip needs its filter bank."""
    from asc_pipeline.audio.transforms.patches import Patcher
    from asc_pipeline.audio.transforms.waveform import WaveformPatcher

    if isinstance(table.spectrogram, WaveformConfig):
        return WaveformPatcher(table.spectrogram, table.audio.sample_rate)
    return Patcher(table.spectrogram, table.audio.sample_rate)
