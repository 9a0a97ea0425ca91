"""The estimator of the linear SVM, with temperature scaling on held-out rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize_scalar
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from asc_pipeline.models.heads.array_namespace import FloatArray, IndexArray, Mask
from asc_pipeline.models.heads.svm import LinearSvm, compute_probabilities
from asc_pipeline.models.heads.svm_solvers import create_solver
from asc_pipeline.schemas.recipe import SvmConfig

TARGET_CALIBRATION_ROW_COUNT = 600  # Sufficient, since calibration fits one parameter.
MAX_HOLDOUT_ROW_COUNT = 4 * TARGET_CALIBRATION_ROW_COUNT


class Holdout(NamedTuple):
    """Masks of the rows to fit on, which include every class, and of the rows to predict."""

    is_training: Mask
    is_held_out: Mask


class FrozenHoldouts(NamedTuple):
    """A mask of the columns from frozen networks, and holdouts that are valid for those alone."""

    is_frozen_column: Mask
    holdouts: Sequence[Holdout]


class _HeldOutMargins(NamedTuple):
    margins: FloatArray  # (row, hyperplane)
    labels: IndexArray


class SvmEstimator(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A linear SVM with calibrated probabilities. Its parameters are those of `SvmConfig`.

    Attributes:
        classes_: The sorted class labels.
        svm_: The fitted parameters.
        calibration_count_: The number of held-out rows that the temperature was fitted to.
    """

    def __init__(
        self,
        *,
        c: float = 1.0,
        scheme: Literal["pairs", "rest"] = "pairs",
        loss: Literal["hinge", "squares"] = "hinge",
        balanced: bool = False,
    ) -> None:
        self.c = c
        self.scheme = scheme
        self.loss = loss
        self.balanced = balanced

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        holdouts: Sequence[Holdout] = (),
        frozen_holdouts: FrozenHoldouts | None = None,
    ) -> Self:
        """Fit to (row, feature) `X` and (row,) labels `y`.

        Args:
            sample_weight: Each row's weight; by default 1.
            holdouts: The splits to calibrate on. Without any, the temperature is a default.
            frozen_holdouts: Further splits, used where trained networks leave too few held-out
                rows in `holdouts`. Their margins are pooled with the others.
        """
        features, targets = validate_data(self, X, y, dtype=[np.float64, np.float32])
        check_classification_targets(targets)
        self.classes_, labels = np.unique(targets, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y must have at least 2 classes, got 1 class.")
        row_weights = _validate_row_weights(sample_weight, labels)

        svm, held_out = self._fit_with_holdouts(features, labels, row_weights, holdouts)
        if frozen_holdouts and _count_rows(held_out) < TARGET_CALIBRATION_ROW_COUNT:
            frozen_features = features.compress(frozen_holdouts.is_frozen_column, axis=1)
            held_out += self._fit_with_holdouts(
                frozen_features, labels, row_weights, frozen_holdouts.holdouts
            )[1]
        self.svm_ = _calibrate_svm(svm, held_out) if held_out else svm
        self.calibration_count_ = _count_rows(held_out)
        return self

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Return (row, class) probabilities, in the order of `classes_`."""
        check_is_fitted(self)
        features = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        return self.svm_.predict_probabilities(features)

    def predict(self, X: ArrayLike) -> NDArray[np.generic]:
        """Return each row's most probable label."""
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]

    def _fit_with_holdouts(
        self,
        features: FloatArray,
        labels: IndexArray,
        row_weights: FloatArray,
        holdouts: Sequence[Holdout],
    ) -> tuple[LinearSvm, list[_HeldOutMargins]]:
        """Return the SVM of all rows, and the margins of as many holdouts as calibration needs."""
        config = SvmConfig(c=self.c, scheme=self.scheme, loss=self.loss, balanced=self.balanced)
        solver = create_solver(features, labels, config)
        svm = solver.fit_svm(row_weights)
        held_out: list[_HeldOutMargins] = []
        for is_training, is_held_out in holdouts:
            if not is_held_out.any() or _count_rows(held_out) >= TARGET_CALIBRATION_ROW_COUNT:
                continue
            stride = 1 + is_held_out.sum() // MAX_HOLDOUT_ROW_COUNT
            row_indices = np.flatnonzero(is_held_out)[::stride]
            holdout_svm = solver.fit_svm(row_weights * is_training)
            margins = holdout_svm.compute_margins(features[row_indices])
            if config.loss == "hinge":  # Fewer rows give shorter weights, so rescale the margins.
                holdout_norm = np.linalg.norm(holdout_svm.weights) + 1e-12
                margins *= np.linalg.norm(svm.weights) / holdout_norm
            held_out.append(_HeldOutMargins(margins, labels[row_indices]))
        return svm, held_out


def _validate_row_weights(sample_weight: ArrayLike | None, labels: IndexArray) -> FloatArray:
    if sample_weight is None:
        return np.ones(len(labels))
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64)
    if weights.shape != labels.shape:
        raise ValueError(f"sample_weight must have shape {labels.shape}, got {weights.shape}.")
    if weights.min() < 0 or not np.bincount(labels, weights).all():
        raise ValueError("sample_weight must not be negative, or zero for all rows of a class.")
    return weights


def _count_rows(held_out: Sequence[_HeldOutMargins]) -> int:
    return sum(len(holdout.labels) for holdout in held_out)


def _calibrate_svm(svm: LinearSvm, held_out: Sequence[_HeldOutMargins]) -> LinearSvm:
    """Return `svm` with the temperature that minimises the log loss of `held_out`."""
    margins = np.concatenate([holdout.margins for holdout in held_out])
    labels = np.concatenate([holdout.labels for holdout in held_out])
    smoothing = 1 / (len(labels) + 2)  # Platt's prior keeps the optimum finite without errors.

    def compute_log_loss(log_inverse_temperature: float) -> float:
        logits = margins * np.exp(log_inverse_temperature)
        log_probabilities = np.log(compute_probabilities(logits, svm.class_pairs) + 1e-30)
        log_likelihood = log_probabilities[np.arange(len(labels)), labels].mean()
        return -(1 - smoothing) * log_likelihood - smoothing * log_probabilities.mean()

    solution = minimize_scalar(compute_log_loss, bounds=(-4, 7), options={"xatol": 0.01})
    return replace(svm, inverse_temperature=np.array([np.exp(solution.x)], np.float32))
