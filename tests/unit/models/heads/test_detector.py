"""Tests of the detector's arithmetic against known answers."""

import numpy as np
import pytest

from asc_pipeline.models.heads.array_namespace import compute_moving_average
from asc_pipeline.models.heads.detector import (
    Detector,
    compute_competing_margins,
    compute_event_features,
    compute_kernel,
)


def test_compute_kernel_is_a_gaussian_of_the_distance_between_directions():
    similarities = compute_kernel(np.float32([[3, 0], [0, 2], [-1, 0]]), np.float32([[1, 0]]))
    assert similarities[:, 0] == pytest.approx(np.exp([0, -1, -2]))


def test_compute_competing_margins_is_the_greatest_other_margin_or_zero():
    margins = np.float32([[3, 1, 2], [-1, -2, -3], [2, 2, 0]])
    assert compute_competing_margins(margins).tolist() == [[2, 3, 3], [0, 0, 0], [2, 2, 2]]


def test_compute_moving_average_uses_fewer_windows_at_the_ends():
    assert compute_moving_average(np.float32([0, 3, 6, 9]), 3) == pytest.approx([1.5, 3, 6, 7.5])


def test_compute_event_features_of_constant_margins_are_those_margins():
    features = compute_event_features(
        np.tile(np.float32([0.8, 0.1, 0.6, 0.3, 0.5]), (6, 1)), class_count=2
    )
    expected = [0.8, 0.1, 0.1, np.log(0.5), 0.5, 0.5, 0.8, 0.8, 0.8, *[0.6, 0.3] * 3]
    assert features[:, 0] == pytest.approx(np.tile(expected, (6, 1)), abs=1e-6)


def test_predict_probabilities_for_tags_gives_the_logistic_of_its_margin():
    detector = Detector(
        weights=np.float32([[2]]),
        bias=np.float32([-1]),
        calibration_weights=np.float32([1, 0, 0]),
        slopes=np.float32([3]),
        offsets=np.float32([-2]),
        thresholds=np.float32([0.5]),
        precisions=np.zeros((1, 99), np.float32),
        landmarks=np.float16([[1, 0]]),
    )
    assert detector.predict_probabilities(np.float32([[5, 0]])).item() == pytest.approx(
        1 / (1 + np.exp(-1))
    )
