"""The table of background spectra, from which groups are inferred."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np

from asc_pipeline.execution.resource_cache import ResourceCache
from asc_pipeline.extraction.embedders import EmbedFunction, FloatArray
from asc_pipeline.extraction.patch_tables import PatchTable
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.spectrograms import AudioConfig, WaveformConfig
from asc_pipeline.storage.reader import FeatureReader
from asc_pipeline.storage.shard_metadata import TableDescription
from asc_pipeline.storage.tables import FeatureTable

BACKGROUND_VERSION = 1
MIN_AUDIBLE_SECONDS = 2.5  # A shorter clip's spectrum describes its event, not its background.


@dataclass(frozen=True)
class BackgroundEmbedder:
    """An `Embedder` with one row per segment: the result of `compute_background_spectrum`."""

    patch_table: PatchTable

    @classmethod
    def from_audio_config(cls, audio: AudioConfig) -> Self:
        """Create the embedder for a recipe's audio settings."""
        return cls(PatchTable(audio, WaveformConfig()))

    @cached_property
    def key(self) -> str:
        """Return the key of the table."""
        return compute_digest(["background", BACKGROUND_VERSION, self.patch_table.key])

    def create_embed_function(self, device: str | None, cache: ResourceCache) -> EmbedFunction:
        """Return the function from segments to their spectra."""
        from asc_pipeline.audio.background import compute_background_spectrum

        def embed_segments(segments: Sequence[FloatArray]) -> list[FloatArray]:
            sample_rate = self.patch_table.audio.sample_rate
            spectra = (compute_background_spectrum(samples[0], sample_rate) for samples in segments)
            return [spectrum[None].astype(np.float16) for spectrum in spectra]

        return embed_segments

    def describe(self) -> TableDescription:
        """Return the metadata of the table's shards."""
        features = {"features": "background level of each band in dB, then audible seconds"}
        return TableDescription(self.patch_table.describe().settings | features)


def read_background_spectra(table: FeatureTable, keys: Sequence[str]) -> dict[str, FloatArray]:
    """Return the (band,) spectrum in dB of each stored clip that has MIN_AUDIBLE_SECONDS."""
    rows = {
        key: row
        for key in keys
        if (row := table.locations.get(key)) and row.segments[-1].end >= MIN_AUDIBLE_SECONDS
    }
    segments = FeatureReader(list(rows.values())).iterate_segment_values() if rows else iter(())
    spectra: dict[str, FloatArray] = {}
    for key, row in rows.items():
        values = np.concatenate(list(islice(segments, len(row.segments))), dtype=np.float64)
        if values[:, -1].sum() >= MIN_AUDIBLE_SECONDS:
            spectra[key] = np.average(values[:, :-1], axis=0, weights=values[:, -1])
    return spectra
