"""Sample the segments that may be suggested, and classify them from their stored features."""

from typing import NamedTuple

import numpy as np

from asc_pipeline.analysis.archive_session import ArchiveSession
from asc_pipeline.analysis.review.item_filter import ItemFilter
from asc_pipeline.analysis.similarity.ranking import Indices
from asc_pipeline.analysis.similarity.search_index import SearchIndex
from asc_pipeline.execution.jobs import JobContext
from asc_pipeline.extraction.gated_segments import GatedSegmentClassifier
from asc_pipeline.extraction.stored_classification import classify_rows
from asc_pipeline.inference.model import Model
from asc_pipeline.models.heads.rejection import SILENT
from asc_pipeline.models.postprocessing.timeline import Timeline, split_timelines
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.storage.tables import ClipLocation

MAX_SCORED_SEGMENT_COUNT = 20_000


class Candidate(NamedTuple):
    """A segment of a `SearchIndex`, and the model's prediction for that segment alone."""

    segment_index: int
    timeline: Timeline


def sample_candidates(
    archive: ArchiveSession, model: Model, index: SearchIndex, item_filter: ItemFilter
) -> list[Candidate]:
    """Classify at most `MAX_SCORED_SEGMENT_COUNT` random segments, in a sample seeded by the model.

    Silent segments are omitted, as are those that `item_filter` recognises by content hash.
    """
    generator = np.random.default_rng(int(model.identity, 16))
    sampled_indices = np.sort(generator.permutation(index.segment_count)[:MAX_SCORED_SEGMENT_COUNT])
    indices_by_content = {}  # Duplicates of a segment count once.
    for segment_index in sampled_indices.tolist():
        clip, start, end = index.locate_segment(segment_index)
        if not item_filter.is_known(clip, start, end):
            indices_by_content[clip.content_hash, start] = segment_index
    if not (segment_indices := sorted(indices_by_content.values())):
        return []
    timelines = classify_segments(archive, model, index, np.array(segment_indices, np.int64))
    return [
        Candidate(segment_index, timeline)
        for segment_index, timeline in zip(segment_indices, timelines, strict=True)
        if timeline.flag_codes[0] != SILENT
    ]


def classify_segments(
    archive: ArchiveSession, model: Model, index: SearchIndex, segment_indices: Indices
) -> list[Timeline]:
    """Return a timeline for each segment, from its stored features.

    As in `predict`, a segment that is flagged for digital silence is decoded and classified again.
    """
    clip_indices = index.clip_indices[segment_indices]
    clips = [index.dataset.clips[clip_index] for clip_index in clip_indices]
    indices_in_clip = (segment_indices - index.segment_offsets[clip_indices]).tolist()

    def locate_segments(table_key: str) -> list[ClipLocation]:
        table = archive.session.store.get_table(table_key)
        clip_locations = table.locate_clips(clip.key for clip in clips)
        return list(map(ClipLocation.select_segment, clip_locations, indices_in_clip, strict=True))

    statistics_embedder = archive.feature_space.statistics_embedder
    statistics_locations = locate_segments(statistics_embedder.key)
    feature_locations = {
        member_name: locate_segments(embedder.key)
        for member_name, embedder in model.embedders.items()
    }
    gated_classifier = GatedSegmentClassifier(
        model.embedders, statistics_embedder, archive.session.executor.device
    )
    segment_clips = [_crop_clip(index, segment_index) for segment_index in segment_indices.tolist()]
    (scores,), flag_codes = classify_rows(
        [model.classifier],
        feature_locations,
        statistics_locations,
        JobContext(cache=archive.session.executor.cache),
        (gated_classifier, segment_clips),
    )
    clip_segments = [location.segments for location in statistics_locations]
    return split_timelines(clips, clip_segments, scores, flag_codes, model.card.parts.pooling.step)


def _crop_clip(index: SearchIndex, segment_index: int) -> Clip:
    """Return a clip of that one segment, so that no other audio is decoded for it."""
    clip, start, end = index.locate_segment(segment_index)
    clip_index = index.clip_indices[segment_index]
    segment_count = len(index.clip_locations[clip_index].segments)
    # After resampling, the last segment's end may be rounded up past the end of the file.
    is_last = segment_index == index.segment_offsets[clip_index] + segment_count - 1
    return clip._replace(start=start, end=clip.end if is_last else end)
