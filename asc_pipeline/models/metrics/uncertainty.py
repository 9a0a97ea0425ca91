"""Confidence intervals and paired tests of accuracy.

They resample groups and not clips, because the errors within one recording are correlated.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.schemas.results import Difference

RESAMPLE_COUNT = 4_000
Z_SCORE = 1.96  # Of a two-sided 95% interval.
INTERVAL_QUANTILES = (0.025, 0.975)
SIGNIFICANCE_LEVEL = 0.05


class _GroupTotals(NamedTuple):
    """The distinct (sum, size) pairs of the groups, and how many groups have each.

    Drawing how often each pair occurs is equivalent to drawing groups, and its cost does not grow
    with the number of groups.
    """

    sums_and_sizes: NDArray[Any]  # Shape (pair, 2)
    group_counts: NDArray[np.integer]  # Shape (pair,)


def compute_accuracy_interval(
    is_correct: NDArray[np.bool_], groups: Sequence[str]
) -> tuple[float, float]:
    """Return the 95% interval of the accuracy, given each clip's correctness and group.

    It is the union of the bootstrap interval and Wilson's, which does not collapse near 0 or 1.
    """
    bootstrap_low, bootstrap_high = _bootstrap_mean(_sum_by_group(is_correct, groups))
    accuracy = is_correct.mean()
    trial_count = len(set(groups)) if accuracy in (0, 1) else len(is_correct)
    wilson_low, wilson_high = compute_wilson_interval(accuracy, trial_count)
    return min(bootstrap_low, wilson_low), max(bootstrap_high, wilson_high)


def compute_wilson_interval(proportion: float, trial_count: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a proportion of independent trials."""
    centre = proportion + Z_SCORE**2 / (2 * trial_count)
    variance = proportion * (1 - proportion) / trial_count
    half_width = Z_SCORE * np.sqrt(variance + Z_SCORE**2 / (4 * trial_count**2))
    bounds = np.array([centre - half_width, centre + half_width]) / (1 + Z_SCORE**2 / trial_count)
    lower_bound, upper_bound = bounds.clip(0, 1)
    return float(lower_bound), float(upper_bound)


def compare_paired_accuracy(
    first_correctness: NDArray[np.floating],
    second_correctness: NDArray[np.floating],
    groups: Sequence[str],
) -> Difference:
    """Compare two systems on the same clips, with a permutation test that flips each group's sign.

    Args:
        first_correctness: The first system's accuracy on each clip, in [0, 1], shape (clip,).
        second_correctness: The same for the second system.
        groups: Each clip's group.
    """
    totals = _sum_by_group(second_correctness - first_correctness, groups)
    group_gains, group_counts = totals.sums_and_sizes[:, 0], totals.group_counts
    positive_counts = np.random.default_rng(0).binomial(
        group_counts, 0.5, (RESAMPLE_COUNT, len(group_counts))
    )
    sign_sums = 2 * positive_counts - group_counts
    p_value = compute_p_value(sign_sums @ group_gains, float(group_counts @ group_gains))
    return Difference(
        clips=len(first_correctness),
        accuracies=(first_correctness.mean(), second_correctness.mean()),
        difference=second_correctness.mean() - first_correctness.mean(),
        interval=_bootstrap_mean(totals),
        p_value=p_value,
        significant=p_value < SIGNIFICANCE_LEVEL,
    )


def compute_p_value(null_samples: NDArray[np.floating], observed: float) -> float:
    """Return the two-sided Monte Carlo p-value of `observed`. Ties count as extreme."""
    extreme_count = int((abs(null_samples) >= abs(observed) - 1e-9).sum())
    return (1 + extreme_count) / (1 + len(null_samples))


def _sum_by_group(clip_values: NDArray[np.generic], groups: Sequence[str]) -> _GroupTotals:
    group_indices = np.unique(np.array(groups), return_inverse=True)[1]
    group_sums = np.bincount(group_indices, weights=clip_values.astype(float))
    sums_and_sizes = np.column_stack([group_sums, np.bincount(group_indices)])
    return _GroupTotals(*np.unique(sums_and_sizes, axis=0, return_counts=True))


def _bootstrap_mean(totals: _GroupTotals) -> tuple[float, float]:
    """Return the 95% percentile interval of the mean over clips, resampling groups."""
    group_count = totals.group_counts.sum()
    draw_counts = np.random.default_rng(0).multinomial(
        group_count, totals.group_counts / group_count, RESAMPLE_COUNT
    )
    resampled_sums, resampled_sizes = (draw_counts @ totals.sums_and_sizes).T
    lower_bound, upper_bound = np.quantile(resampled_sums / resampled_sizes, INTERVAL_QUANTILES)
    return float(lower_bound), float(upper_bound)
