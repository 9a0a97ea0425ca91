"""Classifies stored deep features, one batch of segments at a time."""

from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np

from asc_pipeline.execution.jobs import JobContext
from asc_pipeline.extraction.gated_segments import GatedSegmentClassifier, SegmentResults
from asc_pipeline.models.heads.classifier import Classifier, ScoreMatrix
from asc_pipeline.models.heads.rejection import FlagCodes
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.storage.reader import FeatureReader
from asc_pipeline.storage.tables import ClipLocation

BATCH_SEGMENT_COUNT = 128


def classify_rows(
    classifiers: Sequence[Classifier],
    feature_rows: Mapping[str, Sequence[ClipLocation]],
    statistics_rows: Sequence[ClipLocation] | None,
    context: JobContext,
    gated: tuple[GatedSegmentClassifier, Sequence[Clip]] | None = None,
) -> tuple[list[ScoreMatrix], FlagCodes]:
    """Return each classifier's scores, and the first classifier's flag for each segment.

    Args:
        feature_rows: The deep features of the same clips, by ensemble member.
        statistics_rows: The signal statistics of those clips. Without them, nothing is flagged.
        gated: A classifier and those clips. With it, segments that are flagged for digital
            silence are decoded and classified again.
    """
    streams = {name: FeatureReader(rows).iterate_segments() for name, rows in feature_rows.items()}
    segment_count = sum(len(row.segments) for row in next(iter(feature_rows.values())))
    statistics = None
    if statistics_rows:
        statistics = FeatureReader(statistics_rows).read(np.arange(segment_count))
    batch_scores: list[list[ScoreMatrix]] = [[] for _ in classifiers]
    flag_codes = np.zeros(segment_count, np.int8)
    for offset in range(0, segment_count, BATCH_SEGMENT_COUNT):
        context.report_progress(offset / segment_count)
        batch = {
            name: list(islice(stream, BATCH_SEGMENT_COUNT)) for name, stream in streams.items()
        }
        for classifier_scores, classifier in zip(batch_scores, classifiers, strict=True):
            classifier_scores.append(classifier(batch))
        if statistics is not None:
            batch_slice = slice(offset, offset + BATCH_SEGMENT_COUNT)
            flag_codes[batch_slice] = classifiers[0].compute_flags(batch, statistics[batch_slice])
    scores = [np.concatenate(classifier_scores) for classifier_scores in batch_scores]
    if gated and statistics_rows and statistics is not None:
        gated_classifier, clips = gated
        clip_segments = [
            (clip, row.segments) for clip, row in zip(clips, statistics_rows, strict=True)
        ]
        results = SegmentResults(scores, flag_codes, statistics)
        gated_classifier.update_results(results, classifiers, clip_segments, context)
    return scores, flag_codes
