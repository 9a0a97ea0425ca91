"""Tests of fitting the head for tags and events."""

import numpy as np
import pytest

from asc_pipeline.models.heads.calibration_sets import NO_INNER_FOLD, TrainingSegment
from asc_pipeline.models.heads.detector_estimator import DetectorEstimator

SEGMENT_COUNT = 60


def generate_segments(window_count, unknown_fraction=0):
    """Return segments in which feature n marks class n. Class 1 is unknown in the first ones."""
    rng, segments = np.random.default_rng(0), []
    time_ranges = (np.arange(window_count)[:, None] + [0, 1]) * 0.25
    for index in range(SEGMENT_COUNT):
        targets = np.float32(rng.random((window_count, 2)) < 0.4)
        features = np.float32(np.c_[2 * targets - 1, np.zeros((window_count, 2))])
        features += rng.normal(0, 0.1, features.shape)
        if index < SEGMENT_COUNT * unknown_fraction:
            targets[:, 1] = np.nan
        weights = np.ones(window_count, np.float32)
        segments.append(
            TrainingSegment(features, targets, weights, index % 3, index, str(index), time_ranges)
        )
    return segments


@pytest.mark.parametrize("unknown_fraction", [0, 0.7])
@pytest.mark.parametrize("task", ["tags", "events"])
def test_fit_segments_separates_classes_even_where_one_is_mostly_unknown(task, unknown_fraction):
    window_count = 1 if task == "tags" else 8
    segments = generate_segments(window_count, unknown_fraction)
    features = np.concatenate([segment.features for segment in segments])
    estimator = DetectorEstimator().fit_segments(
        segments, segments, landmarks=features if task == "tags" else None
    )
    assert estimator.calibration_count_ == SEGMENT_COUNT * window_count
    for segment in generate_segments(window_count):
        assert estimator.predict_proba(segment.features) == pytest.approx(segment.targets, abs=0.2)


def test_fit_segments_without_held_out_rows_supports_no_precision():
    segments = [segment._replace(inner_fold=NO_INNER_FOLD) for segment in generate_segments(8)]
    estimator = DetectorEstimator().fit_segments(segments, segments, landmarks=None)
    assert not estimator.detector_.precision_bounds.any()
