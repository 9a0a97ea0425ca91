"""Find the time ranges of an archive that are most similar to some examples."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from asc_pipeline.analysis.archive_embedding import ensure_embedded
from asc_pipeline.analysis.archive_session import ArchiveSession
from asc_pipeline.analysis.similarity.queries import (
    SearchQuery,
    compute_device_shifts,
    compute_query_sketches,
)
from asc_pipeline.analysis.similarity.ranking import (
    Hit,
    Indices,
    Matrix,
    Ranking,
    Whitener,
    compute_similarity,
    rerank_by_diffusion,
    select_hits,
)
from asc_pipeline.execution.thread_limits import limit_blas_threads
from asc_pipeline.schemas.base import Seconds
from asc_pipeline.schemas.clips import Clip, Dataset
from asc_pipeline.schemas.suggestions import Match, Matches
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.reader import FeatureReader
from asc_pipeline.storage.tables import ClipLocation

WHITENING_SEGMENT_COUNT = 4_000
SHORTLIST_SEGMENT_COUNT = 1_200
BLOCK_SEGMENT_COUNT = 4_096
MAX_MATCH_COUNT = 10_000
MAX_THREAD_COUNT = 4  # Each thread holds one block in memory.


class LocatedSegment(NamedTuple):
    """A segment's clip, and its time range from the start of the clip's file."""

    clip: Clip
    start: Seconds
    end: Seconds


@dataclass(frozen=True)
class SearchIndex:
    """An archive's stored sketches. Segments are indexed consecutively, clip by clip.

    Attributes:
        clip_locations: The location of each clip of `dataset` in the table of sketches.
        clip_indices: The index of each segment's clip.
        segment_offsets: The index of each clip's first segment.
    """

    dataset: Dataset
    clip_locations: list[ClipLocation]
    reader: FeatureReader
    clip_indices: Indices
    segment_offsets: Indices
    whitener: Whitener

    @classmethod
    def from_archive(
        cls,
        archive: ArchiveSession,
        device_shifts: Matrix | None = None,
        *,
        sketches_only: bool = True,
    ) -> Self:
        """Index an archive, after embedding the clips that the store lacks.

        Args:
            device_shifts: As for `Whitener.fit`.
            sketches_only: As for `ensure_embedded`.
        """
        dataset = ensure_embedded(archive, sketches_only=sketches_only)
        # Sorting by content makes the results independent of file names.
        dataset = dataset.with_clips(sorted(dataset.clips, key=lambda clip: (clip.key, clip.path)))
        sketch = archive.feature_space.sketch
        sketch_table = archive.session.store.get_table(sketch.key)
        clip_locations = sketch_table.locate_clips(clip.key for clip in dataset.clips)
        reader = FeatureReader(clip_locations)

        segment_count = reader.shape[0]
        sample_size = min(segment_count, WHITENING_SEGMENT_COUNT)
        sample_indices = np.linspace(0, segment_count - 1, sample_size).astype(np.int64)
        sample_sketches = reader.read(sample_indices).astype(np.float32)
        whitener = Whitener.fit(sample_sketches, len(sketch.tables), device_shifts)

        clip_range = np.arange(len(clip_locations))
        clip_indices = np.repeat(clip_range, [location.patch_count for location in clip_locations])
        segment_offsets = np.searchsorted(clip_indices, clip_range)
        return cls(dataset, clip_locations, reader, clip_indices, segment_offsets, whitener)

    @property
    def segment_count(self) -> int:
        """The number of segments in the archive."""
        return len(self.clip_indices)

    def read_points(self, segment_indices: Indices) -> Matrix:
        """Read the whitened sketches of some segments, as (segment_count, component_count)."""
        return self.whitener(self.reader.read(segment_indices))

    def iterate_blocks(self) -> Iterator[Indices]:
        """Yield all segment indices in blocks, in storage order so that reads are sequential."""
        storage_keys = [(location.shard, location.offset) for location in self.clip_locations]
        clip_order = sorted(range(len(storage_keys)), key=storage_keys.__getitem__)
        clip_ranks = np.argsort(clip_order)
        segment_order = np.argsort(clip_ranks[self.clip_indices], kind="stable")
        for offset in range(0, self.segment_count, BLOCK_SEGMENT_COUNT):
            yield segment_order[offset : offset + BLOCK_SEGMENT_COUNT]

    def locate_segment(self, segment_index: int) -> LocatedSegment:
        """Return the clip and the time range of a segment."""
        clip_index = self.clip_indices[segment_index]
        clip = self.dataset.clips[clip_index]
        index_in_clip = segment_index - self.segment_offsets[clip_index]
        segment = self.clip_locations[clip_index].segments[index_in_clip]
        clip_start = clip.start or 0
        return LocatedSegment(clip, clip_start + segment.start, clip_start + segment.end)


def search_archive(archive: ArchiveSession, query: SearchQuery, match_count: int) -> Matches:
    """Return the best `match_count` matches. Each sketch is read once, in bounded memory."""
    return archive.session.retry_after_repair(lambda: _find_matches(archive, query, match_count))


def rank_segments(
    index: SearchIndex, positives: Matrix, negatives: Matrix, workers: int | None = None
) -> Ranking:
    """Rank all segments by similarity, and rerank the best of them by diffusion.

    Args:
        positives: The whitened sketches of the examples.
        negatives: Those of the counter-examples.
        workers: The maximum number of cores to use, or None for no limit.
    """
    similarities = np.empty(index.segment_count, np.float32)

    def score_block(segment_indices: Indices) -> None:
        points = index.read_points(segment_indices)
        similarities[segment_indices] = compute_similarity(points, positives, negatives)

    thread_count = min(MAX_THREAD_COUNT, workers or MAX_THREAD_COUNT)
    with (
        limit_blas_threads(workers // thread_count) if workers else nullcontext(),
        ThreadPoolExecutor(thread_count) as thread_pool,
    ):
        list(thread_pool.map(score_block, index.iterate_blocks()))

    similarity_order = np.argsort(-similarities, kind="stable")
    shortlist, remainder = np.split(similarity_order, [SHORTLIST_SEGMENT_COUNT])
    shortlist_scores = rerank_by_diffusion(
        index.read_points(shortlist), similarities[shortlist], positives, negatives
    )
    shortlist_order = np.argsort(-shortlist_scores, kind="stable")
    # The other segments keep their order, shifted to score below the shortlist.
    remainder_scores = (
        similarities[remainder] - similarities[shortlist[-1]] + shortlist_scores.min()
    )
    return Ranking(
        segment_indices=np.concatenate([shortlist[shortlist_order], remainder]),
        scores=np.concatenate([shortlist_scores[shortlist_order], remainder_scores]),
        similarities=similarities,
    )


def _find_matches(archive: ArchiveSession, query: SearchQuery, match_count: int) -> Matches:
    clip_sketches = compute_query_sketches(archive, [*query.positives, *query.negatives])
    positive_sketches = clip_sketches[: len(query.positives)]
    device_shifts = compute_device_shifts(archive, query.positives, positive_sketches)
    index = SearchIndex.from_archive(archive, device_shifts)
    query_points = index.whitener(np.vstack(clip_sketches))
    positives, negatives = np.split(query_points, [sum(map(len, positive_sketches))])
    ranking = rank_segments(index, positives, negatives, archive.workers)
    hits = select_hits(ranking, index.clip_indices, match_count)
    return Matches(
        matches=[_build_match(index, hit) for hit in hits],
        searched=sum(location.segments[-1].end for location in index.clip_locations),
        skipped=index.dataset.skipped,
        notes=index.dataset.notes,
        columns=index.dataset.columns,
    )


def _build_match(index: SearchIndex, hit: Hit) -> Match:
    peak = index.locate_segment(hit.peak_index)
    return Match(
        path=peak.clip.path,
        start=index.locate_segment(hit.first_index).start,
        end=index.locate_segment(hit.last_index).end,
        score=hit.score,
        peak=(peak.start, peak.end),
        source=urls.redact_url(peak.clip.file.url),
    )
