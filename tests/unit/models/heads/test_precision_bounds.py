"""Tests of the lower bounds on precision."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from asc_pipeline.models.heads.precision_bounds import (
    compute_precision_lower_bound,
    infer_precision_bounds,
)


@pytest.mark.parametrize(("true_count", "total_count"), [(0, 5), (9, 10), (52, 52), (700, 1000)])
def test_compute_precision_lower_bound_equals_scipys_wilson_interval(true_count, total_count):
    expected = binomtest(true_count, total_count, alternative="greater").proportion_ci(
        method="wilson"
    )
    assert compute_precision_lower_bound(true_count, total_count) == pytest.approx(
        expected.low, abs=1e-4
    )


def test_compute_precision_lower_bound_without_predictions_is_zero():
    assert compute_precision_lower_bound(0, 0) == pytest.approx(0)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(1, 90), st.integers(0, 30)), min_size=1, max_size=12))
def test_infer_precision_bounds_never_exceeds_the_bounds_of_the_true_counts(increments):
    true_counts, false_counts = np.cumsum(increments, 0)[::-1].T
    total_counts = true_counts + false_counts
    bounds = infer_precision_bounds(np.float32([true_counts / total_counts]))
    assert (bounds[0] <= compute_precision_lower_bound(true_counts, total_counts) + 1e-9).all()


def test_infer_precision_bounds_recovers_coprime_counts():
    (bounds,) = infer_precision_bounds(np.float32([[197 / 250, 197 / 200, np.nan]]))
    assert bounds == pytest.approx(compute_precision_lower_bound([197, 197, 0], [250, 200, 0]))
