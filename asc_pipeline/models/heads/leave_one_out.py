"""Leave-one-out class scores, which reveal suspected label errors."""

from collections.abc import Sequence

import numpy as np

from asc_pipeline.models.heads.array_namespace import Float32Array, FloatArray, IndexArray
from asc_pipeline.models.heads.standardization import standardize_features

RIDGE_PENALTY = 0.2  # For branches with a total variance of 1.


def compute_leave_one_out_scores(
    branch_features: Sequence[Float32Array], labels: IndexArray, class_count: int
) -> FloatArray:
    """Return (row, class) scores, from about 0 to 1, by ridge regression on the other rows.

    Args:
        branch_features: Each branch's (row, feature).
        labels: (row,) class indices.
    """
    from asc_pipeline.models.heads.ridge import RidgeSolver  # SciPy is slow to import.

    features = np.hstack([standardize_features(branch).values for branch in branch_features])
    targets = np.eye(class_count, dtype=np.float32)[labels]
    return RidgeSolver(features, RIDGE_PENALTY).predict_leave_one_out(targets)
