"""Tests of fitting the flags."""

import numpy as np
import pytest

from asc_pipeline.models.heads.rejection import SILENT, UNFAMILIAR
from asc_pipeline.models.heads.rejection_estimator import RejectionEstimator, find_enabled_flags


def generate_features(row_count, seed):
    return np.random.default_rng(seed).normal(size=(row_count, 8)).astype(np.float32)


def fit_model(features, unfamiliar_fraction=0.05, groups=None):
    estimator = RejectionEstimator(unfamiliar_fraction=unfamiliar_fraction)
    return estimator.fit(features, groups=groups).rejection_model_


def compute_flagged_fraction(model, features):
    statistics, durations = np.tile([-30, 5, 5], (len(features), 1)), np.full(len(features), 10)
    return np.mean(model.predict_flags(features, statistics, durations) == UNFAMILIAR)


def test_fit_flags_the_requested_fraction_of_new_audio():
    model = fit_model(generate_features(800, 0))
    flagged_fraction = compute_flagged_fraction(model, generate_features(2000, 1))
    assert flagged_fraction == pytest.approx(0.05, abs=0.02)


def test_fit_flags_all_distant_audio():
    model = fit_model(generate_features(100, 0))
    assert compute_flagged_fraction(model, generate_features(50, 1) + 4) == 1


def test_fit_ignores_distances_within_a_group():
    duplicates = generate_features(100, 0).repeat(4, 0)
    model = fit_model(duplicates, groups=np.arange(100).repeat(4))
    assert compute_flagged_fraction(model, generate_features(1000, 1)) < 0.12


@pytest.mark.parametrize(("row_count", "fraction"), [(5, 0.05), (100, 0)])
def test_fit_with_few_segments_or_a_zero_fraction_has_no_threshold(row_count, fraction):
    assert fit_model(generate_features(row_count, 0), fraction).distance_threshold[0] == np.inf


@pytest.mark.parametrize(
    ("code", "flagged_count", "expected"),
    [(SILENT, 2, True), (SILENT, 3, False), (UNFAMILIAR, 1, True), (UNFAMILIAR, 2, False)],
)
def test_find_enabled_flags_disables_a_code_common_in_training(code, flagged_count, expected):
    codes = np.zeros(50, np.int8)
    codes[:flagged_count] = code
    assert find_enabled_flags(codes, np.arange(5).repeat(10))[code] == expected
