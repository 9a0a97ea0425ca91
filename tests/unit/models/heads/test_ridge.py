"""Tests of ridge regression against scikit-learn's."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge, ridge_regression

from asc_pipeline.errors import AscError
from asc_pipeline.models.heads.ridge import (
    NormalEquations,
    RidgeSolver,
    append_constant_feature,
    solve_normal_equations,
)

WIDE_AND_TALL_SHAPES = [(40, 90), (5000, 20)]


def generate_regression(shape):
    """Return features, targets and row weights, some of which are 0."""
    rng = np.random.default_rng(0)
    features = rng.standard_normal(shape, np.float32)
    targets = rng.standard_normal((len(features), 3), np.float32)
    return features, targets, rng.integers(0, 3, len(features)) / 2


@pytest.mark.parametrize("unknown_fraction", [0, 0.3, 0.9])
def test_solve_normal_equations_equals_ridge_on_each_outputs_known_rows(unknown_fraction):
    rng = np.random.default_rng(0)
    features, targets = (rng.normal(size=(80, width)).astype(np.float32) for width in (5, 3))
    targets[rng.random(targets.shape) < unknown_fraction] = np.nan
    weights, equations = rng.random(80, np.float32), [NormalEquations(), NormalEquations()]
    for index, block in enumerate(np.split(np.arange(80), 4)):
        equations[index % 2].add_rows(features[block], targets[block], weights[block])
    coefficients = solve_normal_equations(equations, 0.5)
    for output_index, is_known in enumerate(np.isfinite(targets).T):
        ridge = Ridge(0.5, fit_intercept=False)
        ridge.fit(features[is_known], targets[is_known, output_index], weights[is_known])
        assert coefficients[:, output_index] == pytest.approx(ridge.coef_, abs=1e-3)


@pytest.mark.parametrize("shape", WIDE_AND_TALL_SHAPES)
def test_fit_targets_in_the_dual_and_the_primal_equals_scikit_learn(shape):
    features, targets, row_weights = generate_regression(shape)
    weights, bias = RidgeSolver(features, 0.5).fit_targets(targets, row_weights)
    design = np.column_stack([features, np.ones(len(features))])
    expected = ridge_regression(design, targets, 0.5, sample_weight=row_weights)
    assert weights.dtype == bias.dtype == np.float32
    np.testing.assert_allclose(np.column_stack([weights, bias]), expected, atol=1e-4)


@pytest.mark.parametrize("shape", WIDE_AND_TALL_SHAPES)
def test_fit_targets_with_nan_features_raises(shape):
    features, targets, row_weights = generate_regression(shape)
    with pytest.raises(AscError, match="svm.c"):
        RidgeSolver(features * np.nan, 0.5).fit_targets(targets, row_weights)


def test_predict_leave_one_out_equals_a_fit_without_the_row():
    features, targets, _ = generate_regression((30, 8))
    design = append_constant_feature(features)
    expected = ridge_regression(design[1:], targets[1:], 0.5) @ design[0]
    predictions = RidgeSolver(features, 0.5).predict_leave_one_out(targets)
    assert predictions[0] == pytest.approx(expected, abs=1e-4)
