"""Standardisation that gives every branch the same total variance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asc_pipeline.models.heads.array_namespace import FloatArray

DEFAULT_DEVIATION_OFFSET = 0.05
MIN_DEVIATION = 1e-8


class StandardizedFeatures(NamedTuple):
    """`values`, which equal `(features - mean) / scale`, with their (feature,) parameters."""

    values: FloatArray
    mean: FloatArray
    scale: FloatArray


def center_features(features: FloatArray) -> StandardizedFeatures:
    """Subtract the column means from (row, feature) `features`, with a scale of 1."""
    mean = features.mean(0, dtype=np.float64).astype(features.dtype)
    return StandardizedFeatures(features - mean, mean, np.ones_like(mean))


def standardize_features(
    features: FloatArray,
    *,
    branch_widths: Sequence[int] | None = None,
    deviation_offset: float = DEFAULT_DEVIATION_OFFSET,
) -> StandardizedFeatures:
    """Centre (row, feature) `features`, and scale each branch to a total variance of about 1.

    scikit-learn's `StandardScaler` has neither the offset nor the scaling by branch.

    Args:
        branch_widths: The number of columns from each branch. By default there is one branch.
        deviation_offset: The fraction of a branch's mean deviation that is added to each of its
            deviations, so that a nearly constant feature is not amplified.
    """
    values, mean, _ = center_features(features)
    deviations = np.sqrt(np.einsum("ij,ij->j", values, values) / len(values))
    branch_starts = np.cumsum(branch_widths or [len(mean)])[:-1]
    scale = np.concatenate(
        [
            (branch + deviation_offset * branch.mean() + MIN_DEVIATION) * len(branch) ** 0.5
            for branch in np.split(deviations, branch_starts)
        ]
    )
    values /= scale
    return StandardizedFeatures(values, mean, scale)
