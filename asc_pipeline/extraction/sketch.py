"""Sketches: a short vector per segment, so that a search need not read all of its deep features."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import batched
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.execution.jobs import Executor, Job, JobContext, split_batches
from asc_pipeline.extraction.embedders import FloatArray, NetworkEmbedder, SignalStatisticsEmbedder
from asc_pipeline.formatting import format_count
from asc_pipeline.models.heads.rejection import MAX_SILENCE_LEVEL_DB, pool_and_concatenate
from asc_pipeline.models.heads.windows import FeatureTiming
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.storage.compaction import compact_small_shards
from asc_pipeline.storage.reader import FeatureReader
from asc_pipeline.storage.shard_metadata import TableDescription
from asc_pipeline.storage.store import Store
from asc_pipeline.storage.tables import ClipLocation, ShardWriter

SKETCH_VERSION = 1  # Increment it whenever the same features should give different sketches.
MAX_SKETCH_WIDTH = 800  # Divided evenly among the networks
MAX_SHARD_SEGMENT_COUNT = 20_000
BATCH_SEGMENT_COUNT = 256


class _SketchInput(NamedTuple):
    """A clip's rows in the table of signal statistics, and in each table of deep features."""

    clip: Clip
    statistics: ClipLocation
    features: Sequence[ClipLocation]


@dataclass(frozen=True)
class Sketch:
    """A fixed random projection, which preserves distances and depends on no other audio.

    Attributes:
        tables: The keys of the tables of deep features.
        step_counts: For each table, the number of time steps in a patch's features.
        statistics_table: The key of the table of signal statistics. A segment below `DEAD_LEVEL`
            gets a sketch of zeros, which is similar to nothing.
    """

    tables: tuple[str, ...]
    step_counts: tuple[int, ...]
    statistics_table: str

    @classmethod
    def from_embedders(cls, embedders: Collection[NetworkEmbedder]) -> Self:
        """Create the sketch of the deep features of `embedders`."""
        audio_config = next(iter(embedders)).patch_table.audio
        return cls(
            tuple(embedder.key for embedder in embedders),
            tuple(embedder.timing.step_count for embedder in embedders),
            SignalStatisticsEmbedder.from_audio_config(audio_config).key,
        )

    @cached_property
    def key(self) -> str:
        """Return the key of the table of sketches."""
        return compute_digest(
            ["sketch", SKETCH_VERSION, MAX_SKETCH_WIDTH, self.tables, self.statistics_table]
        )

    @property
    def width(self) -> int:
        """Return the number of values in a sketch."""
        return MAX_SKETCH_WIDTH - MAX_SKETCH_WIDTH % len(self.tables)

    def __call__(self, features: Sequence[Sequence[FloatArray]]) -> NDArray[np.float16]:
        """Project each table's (patch, feature) array for each segment to (segment, width)."""
        table_width = MAX_SKETCH_WIDTH // len(self.tables)
        projections = []
        for table_features, step_count in zip(features, self.step_counts, strict=True):
            timing = FeatureTiming(step_count=step_count)
            pooled = pool_and_concatenate([list(map(timing.unstack_steps, table_features))])
            projections.append(pooled @ _build_sign_matrix(pooled.shape[1], table_width))
        return np.hstack(projections).astype(np.float16)

    def describe(self) -> TableDescription:
        """Return the metadata of the table's shards."""
        return TableDescription({"sketch_of": list(self.tables)})

    def materialize(self, clips: Sequence[Clip], store: Store, executor: Executor) -> None:
        """Write a row for each of `clips` that lacks one. Their deep features must be stored."""
        table = store.get_table(self.key)
        new_clips = {clip.key: clip for clip in clips if clip.key not in table.locations}
        if not new_clips:
            return
        locations_by_table = [
            store.get_table(table_key).locate_clips(new_clips.keys())
            for table_key in (self.statistics_table, *self.tables)
        ]
        sketch_inputs = [
            _SketchInput(clip, statistics, features)
            for clip, statistics, *features in zip(
                new_clips.values(), *locations_by_table, strict=True
            )
        ]
        sketch_inputs.sort(key=lambda rows: (rows.statistics.shard.url, rows.statistics.offset))
        batches = split_batches(
            sketch_inputs,
            lambda rows: len(rows.statistics.segments) / MAX_SHARD_SEGMENT_COUNT,
            executor.workers,
        )
        jobs = [Job(partial(self._write_shard, store, batch), len(batch)) for batch in batches]
        try:
            executor.run(f"Indexing {format_count(len(new_clips), 'clip')}", jobs, "disk")
        finally:
            table.refresh()
        compact_small_shards(table, self.describe)

    def _write_shard(
        self, store: Store, sketch_inputs: Sequence[_SketchInput], context: JobContext
    ) -> None:
        statistics_reader = FeatureReader([rows.statistics for rows in sketch_inputs])
        segment_statistics = statistics_reader.iterate_segment_values()
        sketches = self._iterate_sketches(sketch_inputs)
        with ShardWriter(store.get_table(self.key), self.describe) as writer:
            for clip_index, (clip, _, feature_rows) in enumerate(sketch_inputs):
                context.report_progress(clip_index / len(sketch_inputs))
                for segment in feature_rows[0].segments:
                    has_signal = next(segment_statistics)[0, 0] >= MAX_SILENCE_LEVEL_DB
                    single_patch_segment = segment._replace(patches=(0.0,))
                    writer.append_segment(single_patch_segment, next(sketches)[None] * has_signal)
                writer.finish_clip(clip)

    def _iterate_sketches(self, sketch_inputs: Sequence[_SketchInput]) -> Iterator[FloatArray]:
        """Yield the sketch of each segment, reading `BATCH_SEGMENT_COUNT` segments at a time."""
        batches_by_table = [
            batched(FeatureReader(rows).iterate_segment_values(), BATCH_SEGMENT_COUNT, strict=False)
            for rows in zip(*(rows.features for rows in sketch_inputs), strict=True)
        ]
        for batch_features in zip(*batches_by_table, strict=True):
            yield from self(batch_features)


@lru_cache(maxsize=16)
def _build_sign_matrix(feature_count: int, width: int) -> NDArray[np.float32]:
    """Return a fixed (feature_count, width) matrix of random signs, over sqrt(feature_count).

    It uses raw bits, which NumPy keeps the same in every release, unlike its distributions.
    """
    random_bits = np.random.PCG64(0).random_raw(feature_count * width) >> 63
    signs = (2 * random_bits.astype(np.float32) - 1).reshape(feature_count, width)
    return signs / np.float32(feature_count**0.5)
