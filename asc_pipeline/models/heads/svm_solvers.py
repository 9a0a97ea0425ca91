"""The solvers of the linear SVM: one for each valid combination of scheme and loss.

A solver is built once for a feature matrix, and then fitted with different row weights. The work
that those fits share is done in its constructor.
"""

from typing import Protocol

import numpy as np
from scipy.optimize import minimize

from asc_pipeline.errors import AscError
from asc_pipeline.models.heads.array_namespace import FloatArray, IndexArray
from asc_pipeline.models.heads.ridge import RidgeSolver
from asc_pipeline.models.heads.svm import LinearSvm
from asc_pipeline.schemas.recipe import SvmConfig

MAX_ITERATION_COUNT = 5_000
BLOCK_ROW_COUNT = 2048  # A block stays in the CPU cache for its second matrix product.
DEFAULT_INVERSE_TEMPERATURE = 2.0  # Gives a row on the margin odds of about 7 to 1.


class SvmSolver(Protocol):
    """Fits uncalibrated SVMs to weighted subsets of one feature matrix."""

    def fit_svm(self, row_weights: FloatArray) -> LinearSvm:
        """Fit to the rows whose weight is positive, which must include every class."""


def create_solver(features: FloatArray, labels: IndexArray, config: SvmConfig) -> SvmSolver:
    """Return the solver that `config` selects, for (row, feature) and (row,) class indices."""
    if config.loss == "squares":
        return LeastSquaresSolver(features, labels, config)
    if config.scheme == "pairs":
        return PairwiseSolver(features, labels, config)
    return SquaredHingeSolver(features, labels, config)


class PairwiseSolver:
    """`SVC(kernel="linear")`, with one matrix product in place of libsvm's dot products."""

    def __init__(self, features: FloatArray, labels: IndexArray, config: SvmConfig) -> None:
        self.features, self.labels, self.config = features, labels, config
        self.kernel = (features @ features.T).astype(float)
        self.class_pairs = np.array(np.triu_indices(labels.max() + 1, 1))

    def fit_svm(self, row_weights: FloatArray) -> LinearSvm:
        """Fit one hyperplane for each pair of classes."""
        from sklearn.svm import SVC  # Slow to import, and no other solver needs it.

        row_indices = np.flatnonzero(row_weights)
        uses_all_rows = len(row_indices) == len(row_weights)
        kernel = self.kernel if uses_all_rows else self.kernel[np.ix_(row_indices, row_indices)]
        class_weight = "balanced" if self.config.balanced else None
        svc = SVC(kernel="precomputed", C=self.config.c, class_weight=class_weight)
        svc.fit(kernel, self.labels[row_indices], row_weights[row_indices])

        class_starts = np.cumsum(svc.n_support_)[:-1]
        support_vectors = np.split(self.features[row_indices[svc.support_]], class_starts)
        dual_weights = np.split(svc.dual_coef_.astype(self.features.dtype), class_starts, axis=1)
        # class_sums[i][k] sums class i's support vectors, weighted against its k-th other class.
        class_sums = list(map(np.matmul, dual_weights, support_vectors, strict=True))
        weights = np.array(
            [
                class_sums[first][second - 1] + class_sums[second][first]
                for first, second in self.class_pairs.T
            ]
        )
        bias = svc.intercept_.astype(self.features.dtype)
        sign = -1 if len(class_sums) == 2 else 1  # scikit-learn negates the two-class case.
        return _create_uncalibrated_svm(sign * weights, sign * bias, self.class_pairs)


class LeastSquaresSolver:
    """The least-squares SVM (Suykens and Vandewalle, 1999): one linear system for all classes."""

    def __init__(self, features: FloatArray, labels: IndexArray, config: SvmConfig) -> None:
        self.labels, self.config = labels, config
        self.ridge = RidgeSolver(features, penalty=0.5)
        self.target_signs = 2 * np.eye(labels.max() + 1, dtype=features.dtype)[labels] - 1

    def fit_svm(self, row_weights: FloatArray) -> LinearSvm:
        """Fit one hyperplane for each class against the rest."""
        row_costs = _compute_row_costs(self.labels, row_weights, self.config)
        return _create_uncalibrated_svm(*self.ridge.fit_targets(self.target_signs, row_costs))


class SquaredHingeSolver:
    """The objective of `LinearSVC`, minimised by SciPy's L-BFGS on the rows in place.

    `LinearSVC` itself copies the rows to float64, and is nine times slower on 10,000 × 960.
    """

    def __init__(self, features: FloatArray, labels: IndexArray, config: SvmConfig) -> None:
        self.features, self.labels, self.config = features, labels, config
        self.class_count = int(labels.max()) + 1
        self.signs_by_label = 2 * np.eye(self.class_count, dtype=features.dtype) - 1
        # PCA leaves the columns nearly uncorrelated, so scaling each is a good preconditioner.
        squared_norms = np.append(np.einsum("ij,ij->j", features, features), len(features))
        self.column_scales = (1 + 2 * config.c * squared_norms[:, None] / self.class_count) ** -0.5

    def fit_svm(self, row_weights: FloatArray) -> LinearSvm:
        """Fit one hyperplane for each class against the rest.

        Raises:
            AscError: If the optimiser does not converge.
        """
        dtype = self.features.dtype
        row_costs = _compute_row_costs(self.labels, row_weights, self.config).astype(dtype)[:, None]

        def compute_objective(parameters: FloatArray) -> tuple[float, FloatArray]:
            loss, gradient = self._compute_loss(self._unscale_parameters(parameters), row_costs)
            return loss, (gradient * self.column_scales).ravel()

        initial_parameters = np.zeros(len(self.column_scales) * self.class_count)
        options = {"maxiter": MAX_ITERATION_COUNT, "ftol": 1e-6}
        solution = minimize(
            compute_objective, initial_parameters, jac=True, method="L-BFGS-B", options=options
        )
        # The line search may also fail at the optimum, where float32 cannot resolve a step.
        if not solution.success:
            initial_gradient = compute_objective(initial_parameters)[1]
            if abs(solution.jac).max() > 1e-3 * abs(initial_gradient).max():
                raise AscError(
                    f"The SVM did not converge at svm.c={self.config.c:g}. "
                    "Lower svm.c, or set pooling.standardise=true."
                )
        coefficients = self._unscale_parameters(solution.x).astype(dtype)
        return _create_uncalibrated_svm(coefficients[:-1].T.copy(), coefficients[-1])

    def _unscale_parameters(self, parameters: FloatArray) -> FloatArray:
        """Map the optimiser's vector to (feature + 1, class) coefficients, with the bias last."""
        return parameters.reshape(-1, self.class_count) * self.column_scales

    def _compute_loss(
        self, coefficients: FloatArray, row_costs: FloatArray
    ) -> tuple[float, FloatArray]:
        """Return ½‖w‖² + Σ cost · max(0, 1 − sign · margin)², and its gradient."""
        loss, gradient = np.square(coefficients).sum() / 2, coefficients.copy()
        coefficients = coefficients.astype(self.features.dtype)
        for start in range(0, len(self.features), BLOCK_ROW_COUNT):
            block = slice(start, start + BLOCK_ROW_COUNT)
            target_signs = self.signs_by_label[self.labels[block]]
            margins = self.features[block] @ coefficients[:-1] + coefficients[-1]
            slack = (1 - target_signs * margins).clip(min=0)
            loss += (row_costs[block] * slack**2).sum(dtype=float)
            margin_gradient = -2 * row_costs[block] * target_signs * slack
            gradient[:-1] += (margin_gradient.T @ self.features[block]).T
            gradient[-1] += margin_gradient.sum(0)
        return loss, gradient


def _compute_row_costs(
    labels: IndexArray, row_weights: FloatArray, config: SvmConfig
) -> FloatArray:
    """Return the factor on each row's loss: C, its weight and, if balanced, its class's weight."""
    if not config.balanced:
        return config.c * row_weights
    class_totals = np.bincount(labels, row_weights)
    return config.c * row_weights * (class_totals.mean() / class_totals)[labels]


def _create_uncalibrated_svm(
    weights: FloatArray, bias: FloatArray, class_pairs: IndexArray | None = None
) -> LinearSvm:
    inverse_temperature = np.array([DEFAULT_INVERSE_TEMPERATURE], np.float32)
    return LinearSvm(weights, bias, inverse_temperature, class_pairs)
