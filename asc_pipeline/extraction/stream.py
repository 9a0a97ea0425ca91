"""The only path from audio to features: decode, split into segments, make patches, embed them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import batched, islice
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.execution.jobs import JobContext
from asc_pipeline.execution.resource_cache import ResourceCache
from asc_pipeline.extraction.embedders import Embedder, EmbedFunction, NetworkEmbedder
from asc_pipeline.extraction.patch_tables import PatchTable
from asc_pipeline.schemas.clips import Clip, FileInfo, Segment, SegmentFeatures
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.spectrograms import STRESS_TEST_SEGMENT_COUNT
from asc_pipeline.storage.filesystem.cache import open_local_copy

if TYPE_CHECKING:
    from asc_pipeline.audio.decoding.decoder import Recording

NETWORK_BATCH_SEGMENT_COUNT = 8

TableDefinition = PatchTable | Embedder  # Anything that has a row for each clip
SegmentPatches = dict[str, SegmentFeatures]  # One segment's patches, by the key of their table
FeatureBlock = dict[str, list[SegmentFeatures]]  # The same few segments in each table, by its key


class AudioSource(Protocol):
    """An open audio file, or an array of samples."""

    @property
    def sample_rate(self) -> int:
        """Return the sample rate in Hz."""

    @property
    def seconds(self) -> float:
        """Return the duration."""

    def read_blocks(self, start: float | None, end: float | None) -> Iterator[NDArray[np.float32]]:
        """Yield consecutive blocks of the samples from `start` to `end`, in seconds."""


@contextmanager
def open_audio_file(file: FileInfo) -> Iterator[Recording]:
    """Open `file` for decoding. Raise `FileChangedError` if it has changed since it was listed."""
    from asc_pipeline.audio.decoding.decoder import open_recording

    with open_local_copy(file) as local_path, open_recording(local_path) as recording:
        yield recording


class FeatureStream:
    """Computes the rows of several tables from one decode of a clip.

    Args:
        outputs: The tables. All must have the same audio settings and variants.
        device: The PyTorch device, or None to choose one automatically.
        cache: Keeps the loaded networks. By default the stream owns a new one.
    """

    def __init__(
        self,
        outputs: Sequence[TableDefinition],
        device: str | None,
        cache: ResourceCache | None = None,
    ) -> None:
        self.outputs = {table.key: table for table in outputs}
        self.cache = cache or ResourceCache()
        self._embed_functions: dict[str, EmbedFunction] = {
            table_key: table.create_embed_function(device, self.cache)
            for table_key, table in self.outputs.items()
            if not isinstance(table, PatchTable)
        }

    def __call__(
        self, source: AudioSource, clip: Clip, context: JobContext, table_keys: Sequence[str] = ()
    ) -> Iterator[FeatureBlock]:
        """Yield the features of `clip` a few segments at a time, so that memory is bounded.

        Args:
            table_keys: The subset of `outputs` to compute. By default, all of them.
        """
        input_tables = {
            table_key: _get_patch_table(self.outputs[table_key])
            for table_key in table_keys or self.outputs
        }
        distinct_inputs = list(dict.fromkeys(input_tables.values()))
        segments = _iterate_patches(source, clip, distinct_inputs, context)
        has_network = any(isinstance(self.outputs[key], NetworkEmbedder) for key in input_tables)
        batch_size = NETWORK_BATCH_SEGMENT_COUNT if has_network else 1

        def compute_features(task: tuple[str, Sequence[SegmentPatches]]) -> list[SegmentFeatures]:
            table_key, batch = task
            patches = [segment[input_tables[table_key].key] for segment in batch]
            if table_key not in self._embed_functions:
                return patches
            features = self._embed_functions[table_key]([values for _, values in patches])
            return [
                SegmentFeatures(segment, segment_features)
                for (segment, _), segment_features in zip(patches, features, strict=True)
            ]

        tasks = (
            (table_key, batch)
            for batch in batched(segments, batch_size, strict=False)
            for table_key in input_tables
        )
        results = (context.map if has_network else map)(compute_features, tasks)
        # Each pass takes one result per table, which together make up one batch.
        while block := dict(zip(input_tables, results, strict=False)):
            yield block


def _get_patch_table(table: TableDefinition) -> PatchTable:
    return table if isinstance(table, PatchTable) else table.patch_table


def _iterate_patches(
    source: AudioSource, clip: Clip, tables: Sequence[PatchTable], context: JobContext
) -> Iterator[SegmentPatches]:
    """Yield the patches of each segment or, if `tables` have variants, of each variant of it."""
    from asc_pipeline.audio.segmentation import AudioSegment, split_segments

    patchers = {table.key: table.create_patcher() for table in tables}
    audio_config, variants = tables[0].audio, tables[0].variants

    def compute_patches(audio: AudioSegment, samples: NDArray[np.float32]) -> SegmentPatches:
        segment_patches = {}
        for table_key, patcher in patchers.items():
            patches, start_times = patcher(samples)
            segment = Segment(audio.start, audio.end, tuple(start_times))
            segment_patches[table_key] = SegmentFeatures(segment, patches)
        return segment_patches

    def transform_segment(audio: AudioSegment) -> list[SegmentPatches]:
        if not variants:
            return [compute_patches(audio, audio.samples)]
        from asc_pipeline.audio.device_augmentation import generate_variants

        seed = int(compute_digest([variants.kind, clip.key, audio.start]), 16)
        waveforms = generate_variants(audio.samples, audio_config.sample_rate, variants, seed)
        return [compute_patches(audio, samples) for samples in waveforms]

    clip_seconds = (clip.end or source.seconds) - (clip.start or 0)
    segments = split_segments(
        source.read_blocks(clip.start, clip.end), source.sample_rate, audio_config
    )
    if variants:
        max_segment_count = STRESS_TEST_SEGMENT_COUNT if variants.kind == "stress" else None
        indexed_segments = enumerate(islice(segments, max_segment_count))
        segments = (audio for index, audio in indexed_segments if variants.covers_segment(index))
    for variant_patches in context.map(transform_segment, segments):
        yield from variant_patches
        end_seconds = variant_patches[0][tables[0].key].segment.end
        context.report_progress(min(1, end_seconds / clip_seconds))
