"""Embedders: each maps a segment's patches to features, and defines the table that stores them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.execution.resource_cache import ResourceCache
from asc_pipeline.extraction.patch_tables import PatchTable
from asc_pipeline.models.backbones.onnx_runtime import Int8Extractor
from asc_pipeline.models.heads.windows import FeatureTiming
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.networks import (
    BackboneConfig,
    LevelsConfig,
    NetworkConfig,
    WaveformEncoderConfig,
    get_step_count,
    needs_pytorch,
)
from asc_pipeline.schemas.records import Blob
from asc_pipeline.schemas.spectrograms import AudioConfig, VariantsConfig, WaveformConfig
from asc_pipeline.storage.artifacts import load_arrays
from asc_pipeline.storage.shard_metadata import TableDescription

if TYPE_CHECKING:
    from asc_pipeline.models.backbones.extractor import TorchExtractor
    from asc_pipeline.models.backbones.waveform_encoders import WaveformExtractor

type Extractor = TorchExtractor | WaveformExtractor | Int8Extractor

# Increment a version whenever the same inputs should give different features.
NETWORK_FEATURES_VERSION = 1
SIGNAL_STATISTICS_VERSION = 2

FloatArray = NDArray[np.floating]
# Takes each segment's patches, and returns each segment's (window, feature) array.
EmbedFunction = Callable[[Sequence[FloatArray]], list[FloatArray]]


class Embedder(Protocol):
    """The definition of a table of features. It is picklable, and holds no weights."""

    @property
    def key(self) -> str:
        """Return the key of the table, which covers everything that the features depend on."""

    @property
    def patch_table(self) -> PatchTable:
        """Return the definition of the input patches."""

    def create_embed_function(self, device: str | None, cache: ResourceCache) -> EmbedFunction:
        """Return a thread-safe function that computes the features. `cache` keeps its network."""

    def describe(self) -> TableDescription:
        """Return the metadata of the table's shards."""


@dataclass(frozen=True)
class NetworkEmbedder:
    """An `Embedder` of deep features from a trained or pretrained network.

    Attributes:
        root: The URL of the store or model directory that contains `weights`.
        classes: The training classes, which determine the width of some networks.
    """

    patch_table: PatchTable
    network: BackboneConfig
    levels: LevelsConfig | None
    root: str
    weights: Blob
    classes: tuple[str, ...] = ()

    @cached_property
    def key(self) -> str:
        """Return the key of the table."""
        network_inputs = [self.weights.digest, self.network, self.levels]
        return compute_digest(
            ["embed", NETWORK_FEATURES_VERSION, self.patch_table.key, *network_inputs]
        )

    @property
    def timing(self) -> FeatureTiming:
        """Return the duration of a patch, and the number of time steps in its features."""
        patch_seconds = self.patch_table.spectrogram.compute_patch_seconds(self.patch_table.audio)
        return FeatureTiming(patch_seconds, get_step_count(self.network))

    def with_variants(self, variants: VariantsConfig) -> Self:
        """Return the same network applied to augmented samples."""
        return replace(self, patch_table=replace(self.patch_table, variants=variants))

    def create_embed_function(self, device: str | None, cache: ResourceCache) -> EmbedFunction:
        """Return the function from patches to deep features. Its first call loads the network."""
        extractor: Extractor | None = None

        def embed_segments(segments: Sequence[FloatArray]) -> list[FloatArray]:
            nonlocal extractor
            if extractor is None:
                # `levels` is passed per call, so branches with equal weights share one extractor.
                cache_key = compute_digest([self.weights.digest, self.network, device])
                build_extractor = partial(self._build_extractor, segments[0].shape[1:], device)
                extractor = cache.get_or_load(cache_key, build_extractor)
            features = extractor(np.concatenate(segments), self.levels)
            segment_ends = np.cumsum([len(patches) for patches in segments])
            return np.split(features, segment_ends[:-1])

        return embed_segments

    def describe(self) -> TableDescription:
        """Return the metadata of the table's shards."""
        network_settings = {
            "network": self.network.model_dump(exclude={"target"}),
            "levels": self.levels and self.levels.model_dump(),
            "weights": self.weights.digest,
        }
        return TableDescription(self.patch_table.describe().settings | network_settings)

    def _build_extractor(self, patch_shape: tuple[int, ...], device: str | None) -> Extractor:
        """Load the weights into the runtime that `network` needs, importing only that runtime."""
        weight_arrays = load_arrays(self.root, self.weights)
        if isinstance(self.network, WaveformEncoderConfig):
            from asc_pipeline.models.backbones.waveform_encoders import WaveformExtractor

            return WaveformExtractor(self.network, weight_arrays, device)
        if not needs_pytorch(self.network):
            return Int8Extractor(weight_arrays)
        from asc_pipeline.models.backbones.extractor import TorchExtractor

        network_config = NetworkConfig(
            shape=patch_shape, network=self.network, levels=self.levels, classes=self.classes
        )
        return TorchExtractor(network_config, weight_arrays, device)


@dataclass(frozen=True)
class SignalStatisticsEmbedder:
    """An `Embedder` with one row per segment: its level, shape and movement, which set flags."""

    patch_table: PatchTable

    @classmethod
    def from_audio_config(cls, audio: AudioConfig, variants: VariantsConfig | None = None) -> Self:
        """Create the embedder for a recipe's audio settings."""
        return cls(PatchTable(audio, WaveformConfig(), variants))

    @cached_property
    def key(self) -> str:
        """Return the key of the table. Its stored name is "gauge"."""
        return compute_digest(["gauge", SIGNAL_STATISTICS_VERSION, self.patch_table.key])

    def create_embed_function(self, device: str | None, cache: ResourceCache) -> EmbedFunction:
        """Return the function from waveforms to (1, 3) statistics."""

        def embed_segments(segments: Sequence[FloatArray]) -> list[FloatArray]:
            from asc_pipeline.audio.signal_statistics import compute_signal_statistics

            sample_rate = self.patch_table.audio.sample_rate
            return [
                compute_signal_statistics(samples[0], sample_rate)[None].astype(np.float16)
                for samples in segments
            ]

        return embed_segments

    def describe(self) -> TableDescription:
        """Return the metadata of the table's shards."""
        feature_names = {"features": ["level", "shape", "movement"]}
        return TableDescription(self.patch_table.describe().settings | feature_names)


def uses_pytorch(tables: Iterable[object]) -> bool:
    """Return whether any of the table definitions has a network that PyTorch runs."""
    return any(
        isinstance(table, NetworkEmbedder) and needs_pytorch(table.network) for table in tables
    )
