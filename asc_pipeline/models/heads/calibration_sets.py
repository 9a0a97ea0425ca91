"""The detector's training segments, and the bounded sets of rows that calibrate it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from asc_pipeline.models.heads.array_namespace import FloatArray, IndexArray, Mask

MAX_CELL_COUNT = 1_000_000  # Of (window, class) pairs. Beyond it, segments are subsampled.
# The number of each class's first segments that are never subsampled, and that number once such
# segments fill several times `MAX_CELL_COUNT`.
RESERVED_SEGMENT_COUNT, MIN_RESERVED_SEGMENT_COUNT = 100, 3
# A window is positive if an event covers more than either.
MIN_EVENT_FRACTION, MIN_EVENT_SECONDS = 0.3, 0.075
NO_INNER_FOLD = -1


class TrainingSegment(NamedTuple):
    """One segment of a training clip, or of an augmented sample."""

    features: FloatArray  # (window, feature)
    targets: FloatArray  # (window, class); NaN where that class is unknown.
    weights: FloatArray  # (window,); 0 where every class is unknown.
    inner_fold: int  # The inner fold that holds it out, or `NO_INNER_FOLD`.
    clip_index: int
    group: str
    time_ranges: FloatArray  # (window, 2): the start and the end in the file, in seconds.


class CalibrationSet(NamedTuple):
    """The arguments of `fit_calibration` and `choose_thresholds`, which give their shapes."""

    features: FloatArray
    is_positive: Mask
    sample_weights: FloatArray
    trial_indices: IndexArray
    group_counts: IndexArray


def collect_clip_rows(segments: Iterable[TrainingSegment]) -> CalibrationSet:
    """Return one row for each clip, taking each class from the segment with its largest margin.

    The `features` of `segments` are (1, class, calibration feature), with the margin first.
    """
    segments_by_clip: dict[int, TrainingSegment] = {}
    for segment in segments:
        previous = segments_by_clip.get(segment.clip_index, segment).features
        is_larger = segment.features[..., :1] > previous[..., :1]
        segments_by_clip[segment.clip_index] = segment._replace(
            features=np.where(is_larger, segment.features, previous)
        )
    clips = segments_by_clip.values()
    targets = np.concatenate([clip.targets for clip in clips])
    return CalibrationSet(
        features=np.concatenate([clip.features for clip in clips]),
        is_positive=targets > 0,
        sample_weights=np.isfinite(targets).astype(np.float32),
        trial_indices=np.arange(len(targets)),
        group_counts=_count_class_groups(clips),
    )


def collect_window_rows(segments: Iterable[TrainingSegment]) -> CalibrationSet:
    """Return one row for each labelled window of a bounded sample of `segments`.

    The `features` of `segments` are (window, class, calibration feature).
    """
    sampled_segments, segment_weights = _subsample_segments(segments)
    window_counts = [len(segment.features) for segment in sampled_segments]
    window_weights = np.repeat(segment_weights, window_counts).astype(np.float32)
    clip_indices = np.repeat([segment.clip_index for segment in sampled_segments], window_counts)
    targets = np.concatenate([segment.targets for segment in sampled_segments])
    time_ranges = np.concatenate([segment.time_ranges for segment in sampled_segments])
    min_coverage = np.minimum(MIN_EVENT_FRACTION, MIN_EVENT_SECONDS / np.diff(time_ranges))
    return CalibrationSet(
        features=np.concatenate([segment.features for segment in sampled_segments]),
        is_positive=targets > min_coverage,
        sample_weights=window_weights[:, None] * np.isfinite(targets),
        trial_indices=index_seconds(time_ranges, clip_indices),
        group_counts=_count_class_groups(sampled_segments),
    )


def index_seconds(time_ranges: FloatArray, clip_indices: IndexArray) -> IndexArray:
    """Return an index for each window's second, given (window, 2) times and each window's clip.

    Indices are consecutive only for adjacent seconds of one clip.
    """
    second_steps = np.diff(np.floor(time_ranges.mean(1)).astype(np.int64))
    is_continuous = (np.diff(clip_indices) == 0) & np.isin(second_steps, (0, 1))
    return np.r_[0, np.where(is_continuous, second_steps, 2).cumsum()]


def _subsample_segments(
    segments: Iterable[TrainingSegment],
) -> tuple[list[TrainingSegment], list[int]]:
    """Return a sample of `segments`, without unlabelled windows, and the weight of each.

    Whenever the sample exceeds `MAX_CELL_COUNT`, every other segment is dropped and the weight of
    the rest doubles. Each class's first segments are reserved: always kept, with a weight of 1.
    """
    sample: list[
        tuple[int, TrainingSegment]
    ] = []  # Position 0, which any stride keeps, is reserved.
    stride, sampled_cell_count, reserved_cell_count = 1, 0, 0
    class_segment_counts = np.zeros(1)
    for position, segment in enumerate(segments, start=1):
        cell_count = segment.features[..., 0].size
        has_class = (segment.targets > 0).any(0)
        has_capacity = reserved_cell_count < 3 * MAX_CELL_COUNT
        quota = RESERVED_SEGMENT_COUNT if has_capacity else MIN_RESERVED_SEGMENT_COUNT
        is_reserved = (has_class & (class_segment_counts < quota)).any()
        class_segment_counts = class_segment_counts + has_class
        if is_reserved:
            reserved_cell_count += cell_count
        is_labelled = segment.weights > 0
        if is_labelled.any() and (is_reserved or position % stride == 0):
            sample.append((0 if is_reserved else position, _select_windows(segment, is_labelled)))
            sampled_cell_count += 0 if is_reserved else cell_count
        if sampled_cell_count > MAX_CELL_COUNT:
            stride, sampled_cell_count = 2 * stride, sampled_cell_count // 2
            sample = [entry for entry in sample if entry[0] % stride == 0]
    return [segment for _, segment in sample], [stride if position else 1 for position, _ in sample]


def _select_windows(segment: TrainingSegment, window_mask: Mask) -> TrainingSegment:
    return segment._replace(
        features=segment.features[window_mask],
        targets=segment.targets[window_mask],
        weights=segment.weights[window_mask],
        time_ranges=segment.time_ranges[window_mask],
    )


def _count_class_groups(segments: Iterable[TrainingSegment]) -> IndexArray:
    """Return, for each class, the number of groups that have it."""
    classes_by_group: dict[str, Any] = {}
    for segment in segments:
        has_class = (segment.targets > 0).any(0)
        classes_by_group[segment.group] = has_class | classes_by_group.get(segment.group, False)
    return np.sum(list(classes_by_group.values()), 0)
