"""Weighted ridge regression, for the least-squares SVM, the detector and label checks.

scikit-learn's `ridge_regression` cannot accumulate blocks of rows or skip unknown targets. It also
recomputes the kernel for every fit, which makes an SVM with five holdouts 2.7 times slower.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import DTypeLike
from scipy import linalg

from asc_pipeline.errors import AscError
from asc_pipeline.models.heads.array_namespace import FloatArray, Mask

BLOCK_ROW_COUNT = 4096


class NormalEquations:
    """The sums that least squares needs, accumulated in `dtype` a block of rows at a time.

    A NaN target excludes its row from that output only.
    """

    def __init__(self, dtype: DTypeLike = np.float32) -> None:
        self.gram = self.moments = np.zeros((), dtype)
        # Rows with some unknown targets enter each output's Gram matrix separately.
        self.partial_rows: list[FloatArray] = []
        self.partial_masks: list[Mask] = []

    def add_rows(self, features: FloatArray, targets: FloatArray, weights: FloatArray) -> None:
        """Accumulate (row, feature) and (row, output), with a weight for each row."""
        root_weights = np.sqrt(weights, dtype=features.dtype)[:, None]
        weighted_rows = features * root_weights
        is_known = ~np.isnan(targets)
        is_complete = is_known.all(1)
        complete_rows = weighted_rows if is_complete.all() else weighted_rows[is_complete]
        self.gram = self.gram + complete_rows.T @ complete_rows
        self.moments = self.moments + weighted_rows.T @ (np.nan_to_num(targets) * root_weights)
        if (is_partial := is_known.any(1) & ~is_complete).any():
            self.partial_rows.append(weighted_rows[is_partial])
            self.partial_masks.append(is_known[is_partial])


def solve_normal_equations(
    equations: Sequence[NormalEquations], penalty: float, *, relative_penalty: float = 0
) -> FloatArray:
    """Return the (feature, output) coefficients that fit the rows of all `equations`.

    Args:
        penalty: The factor on the squared norm of the coefficients.
        relative_penalty: The fraction of the largest diagonal entry that is added to `penalty`,
            which keeps a float32 system positive definite.
    """

    def solve_system(system: FloatArray, right_side: FloatArray) -> FloatArray:
        diagonal_penalty = penalty + relative_penalty * system.diagonal().max()
        return _solve_penalized(system, right_side, float(diagonal_penalty))

    # The initial zero makes the sum a new array, which the solver may overwrite.
    gram = reduce(np.add, (sums.gram for sums in equations), np.zeros((), np.float32))
    moments = reduce(np.add, (sums.moments for sums in equations))
    partial_masks = [mask for sums in equations for mask in sums.partial_masks]
    if not partial_masks:
        return solve_system(gram, moments)

    partial_rows = np.concatenate([block for sums in equations for block in sums.partial_rows])
    is_known = np.concatenate(partial_masks)
    outputs_by_mask = defaultdict(list)
    for output_index, row_mask in enumerate(is_known.T):
        outputs_by_mask[row_mask.tobytes()].append(output_index)
    coefficients = np.empty_like(moments)
    for output_indices in outputs_by_mask.values():
        known_rows = partial_rows[is_known[:, output_indices[0]]]
        coefficients[:, output_indices] = solve_system(
            gram + known_rows.T @ known_rows, moments[:, output_indices]
        )
    return coefficients


class RidgeSolver:
    """Minimises `penalty` · ‖w‖² + Σ weight · (target − w·row)², for fixed (row, feature) rows.

    The bias is the coefficient of a constant feature, so it is penalised too. With no more rows
    than features, the dual problem is solved, on a kernel that all fits share.
    """

    def __init__(self, features: FloatArray, penalty: float) -> None:
        self.features = features
        self.penalty = penalty
        is_wide = len(features) <= features.shape[1]
        self._kernel = self._compute_kernel() if is_wide else None

    def fit_targets(
        self, targets: FloatArray, row_weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return (output, feature) weights and (output,) biases for (row, output) `targets`.

        Rows with a weight of 0 are skipped.
        """
        row_indices = np.flatnonzero(row_weights)
        if self._kernel is not None:
            duals = np.zeros_like(targets)
            duals[row_indices] = _solve_penalized(
                self._kernel[np.ix_(row_indices, row_indices)],
                targets[row_indices],
                self.penalty / row_weights[row_indices],
            )
            return duals.T @ self.features, duals.sum(0)
        equations = NormalEquations(np.float64)
        for start in range(0, len(row_indices), BLOCK_ROW_COUNT):
            block = row_indices[start : start + BLOCK_ROW_COUNT]
            block_features = append_constant_feature(self.features[block])
            equations.add_rows(block_features, targets[block], row_weights[block])
        coefficients = solve_normal_equations([equations], self.penalty).astype(self.features.dtype)
        return coefficients[:-1].T.copy(), coefficients[-1]

    def predict_leave_one_out(self, targets: FloatArray) -> FloatArray:
        """Predict each row of (row, output) `targets` from a fit to the other rows.

        One inverse gives every fit: a row's residual is its dual weight over the diagonal entry.
        """
        system = self._compute_kernel() if self._kernel is None else self._kernel.copy()
        inverse = _solve_penalized(system, np.eye(len(system), dtype=system.dtype), self.penalty)
        return targets - inverse @ targets / inverse.diagonal()[:, None]

    def _compute_kernel(self) -> FloatArray:
        return self.features @ self.features.T + 1


def append_constant_feature(features: FloatArray) -> FloatArray:
    """Append a column of ones, whose coefficient is the bias, to (row, feature) `features`."""
    return np.hstack([features, np.ones((len(features), 1), features.dtype)])


def _solve_penalized(
    system: FloatArray, right_side: FloatArray, penalty: float | FloatArray
) -> FloatArray:
    """Add `penalty` to the diagonal of the symmetric `system`, in place, and solve by Cholesky."""
    system[np.diag_indices(len(system))] += penalty
    posv = linalg.get_lapack_funcs("posv", (system, right_side))  # A third faster than cho_solve.
    _, solution, status = posv(system.T, right_side, lower=True)  # LAPACK reads by columns.
    if status or not np.isfinite(solution).all():
        raise AscError(
            "The SVM cannot be fitted: its linear system is singular or not finite. "
            "Lower svm.c, or set pooling.standardise=true."
        )
    return solution
