"""Lower confidence bounds on a detector's precision."""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike, NDArray

Z_SCORE = 1.645  # One-sided 95%
MAX_DENOMINATOR = 2_000  # Fractions up to this are distinct in float32.


def compute_precision_lower_bound(
    true_positive_count: ArrayLike, prediction_count: ArrayLike
) -> NDArray[np.float64]:
    """Return Wilson's one-sided 95% lower bound, elementwise. It is 0 with no predictions."""
    successes = np.asarray(true_positive_count, float)
    trials = np.asarray(prediction_count, float)
    variance = (successes * (trials - successes) / np.maximum(trials, 1e-9)).clip(0)
    margin = Z_SCORE * np.sqrt(variance + Z_SCORE**2 / 4)
    return ((successes + Z_SCORE**2 / 2 - margin) / (trials + Z_SCORE**2)).clip(0, 1)


def compute_balanced_precision_bound(
    recall: ArrayLike, false_positive_count: ArrayLike, negative_count: ArrayLike
) -> NDArray[np.float64]:
    """Return a lower bound on the precision in audio of which half has the class.

    Where nearly every training clip has the class, even a constant prediction has a high precision.
    """
    true_negative_count = np.subtract(negative_count, false_positive_count)
    false_positive_rate = 1 - compute_precision_lower_bound(true_negative_count, negative_count)
    return np.divide(recall, np.add(recall, false_positive_rate))


def infer_precision_bounds(precisions: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return lower bounds for a model that stored only its (class, threshold) precisions.

    Each precision is a ratio of counts, and neither count decreases with a lower threshold. The
    bounds are those of the smallest counts that satisfy both constraints.
    """
    counts = np.zeros((2, *precisions.shape))
    for class_index, class_precisions in enumerate(precisions):
        true_count = false_count = 0
        for threshold_index in np.flatnonzero(np.isfinite(class_precisions))[::-1]:
            ratio = Fraction(float(class_precisions[threshold_index])).limit_denominator(
                MAX_DENOMINATOR
            )
            true_ratio, false_ratio = ratio.numerator, ratio.denominator - ratio.numerator
            multiple = max(
                1,
                math.ceil(true_count / max(1, true_ratio)),
                math.ceil(false_count / max(1, false_ratio)),
            )
            true_count, false_count = multiple * true_ratio, multiple * false_ratio
            counts[:, class_index, threshold_index] = true_count, true_count + false_count
    return compute_precision_lower_bound(*counts)
