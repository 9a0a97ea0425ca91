"""Tests of the detector's calibration and thresholds."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

from asc_pipeline.models.heads.calibration import choose_thresholds, fit_calibration
from asc_pipeline.models.heads.detector import CANDIDATE_THRESHOLDS, compute_sigmoid
from asc_pipeline.models.heads.precision_bounds import compute_precision_lower_bound

HALF_INDEX = CANDIDATE_THRESHOLDS.tolist().index(0.5)


def generate_logistic_rows(row_count):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(row_count, 2, 2)).astype(np.float32)
    probabilities = compute_sigmoid(features @ np.float32([2, -1]) - 1)
    return features, rng.random((row_count, 2)) < probabilities, probabilities


def fit_one_class(scores, is_positive, sample_weights=None, **options):
    scores, is_positive = np.float32(scores)[:, None], np.array(is_positive, bool)[:, None]
    sample_weights = (
        np.ones_like(scores) if sample_weights is None else np.float32(sample_weights)[:, None]
    )
    return choose_thresholds(
        scores, is_positive, sample_weights, np.arange(len(scores)), np.array([10_000]), **options
    )


def test_fit_calibration_recovers_the_generating_probabilities():
    features, is_positive, expected = generate_logistic_rows(10_000)
    weights, _, offsets, probabilities = fit_calibration(
        features, is_positive, np.ones_like(expected)
    )
    assert weights == pytest.approx([2, -1], abs=0.1)
    assert offsets == pytest.approx([-1, -1], abs=0.1)
    assert abs(probabilities - expected).mean() < 0.01


def test_fit_calibration_ignores_cells_with_a_weight_of_zero():
    features, is_positive, _ = generate_logistic_rows(400)
    sample_weights = np.ones((400, 2), np.float32)
    sample_weights[:200, 1] = 0
    flipped_labels = np.where(sample_weights > 0, is_positive, ~is_positive)
    assert fit_calibration(features, flipped_labels, sample_weights)[3] == pytest.approx(
        fit_calibration(features, is_positive, sample_weights)[3]
    )


def test_choose_thresholds_maximises_scikit_learns_f1():
    _, is_positive, scores = generate_logistic_rows(500)
    is_positive, scores = is_positive[:, 0], scores[:, 0]
    (threshold,) = fit_one_class(scores, is_positive).thresholds
    best_f1 = max(
        f1_score(is_positive, scores >= candidate) for candidate in CANDIDATE_THRESHOLDS[9::10]
    )
    assert f1_score(is_positive, scores >= threshold) >= best_f1 - 0.005


def test_choose_thresholds_gives_a_rare_class_the_pooled_threshold():
    scores = np.float32([[0.8, 0]] * 50 + [[0.6, 0]] * 50 + [[0, 0.2]])
    is_positive = np.array([[1, 0]] * 50 + [[0, 0]] * 50 + [[0, 1]], bool)
    fit = choose_thresholds(
        scores, is_positive, np.ones_like(scores), np.arange(101), np.array([50, 1])
    )
    assert fit.thresholds == pytest.approx([0.61, 0.61])


def test_choose_thresholds_counts_no_false_positive_where_the_class_is_unknown():
    fit = fit_one_class(
        [0.9] * 8, [1, 1, 1, 0, 0, 0, 0, 0], sample_weights=[1, 1, 1, 1, 0, 0, 0, 0]
    )
    assert fit.precisions[0, HALF_INDEX] == 0.75


def test_choose_thresholds_bounds_precision_by_the_number_of_negatives():
    fit = fit_one_class([0.9] * 300 + [0.1] * 12, [1] * 300 + [0] * 12)
    assert fit.precisions[0, HALF_INDEX] == 1
    assert fit.precision_bounds.max() == pytest.approx(0.845, abs=0.001)


def test_choose_thresholds_counts_a_run_of_seconds_as_one_observation():
    is_positive = ([1] * 20 + [0] * 100) * 3
    fit = fit_one_class(np.where(is_positive, 0.9, 0.1), is_positive, is_timed=True)
    assert fit.precision_bounds[0, HALF_INDEX] == pytest.approx(compute_precision_lower_bound(3, 3))
