"""Confidence intervals and paired tests of accuracy."""

import numpy as np
import pytest

from asc_pipeline.models.metrics.uncertainty import (
    compare_paired_accuracy,
    compute_accuracy_interval,
)

IS_CORRECT = np.arange(400) < 320


def test_compute_accuracy_interval_for_independent_clips_is_binomial():
    interval = compute_accuracy_interval(IS_CORRECT, list(range(400)))
    assert interval == pytest.approx((0.76, 0.84), abs=0.006)


def test_compute_accuracy_interval_widens_when_errors_cluster_in_groups():
    lower_bound, upper_bound = compute_accuracy_interval(IS_CORRECT, list(np.arange(400) // 20))
    assert upper_bound - lower_bound > 0.3


def test_compute_accuracy_interval_without_errors_uses_wilson_bound():
    lower_bound, _ = compute_accuracy_interval(np.ones(10, bool), list(range(10)))
    assert lower_bound == pytest.approx(0.722, abs=0.001)


@pytest.mark.parametrize(("group_size", "is_significant"), [(1, True), (20, False)])
def test_compare_paired_accuracy_is_significant_only_across_groups(group_size, is_significant):
    first_correctness, second_correctness = (np.arange(200) >= 20).astype(float), np.ones(200)
    groups = list(np.arange(200) // group_size)
    comparison = compare_paired_accuracy(first_correctness, second_correctness, groups)
    assert (comparison.difference, comparison.significant) == (pytest.approx(0.1), is_significant)
