"""The ridge regressions that give the detector its margins, for tags and for events."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import ClassVar

import numpy as np
from scipy.linalg import solve_triangular

from asc_pipeline.models.heads.array_namespace import FloatArray
from asc_pipeline.models.heads.calibration_sets import (
    CalibrationSet,
    TrainingSegment,
    collect_clip_rows,
    collect_window_rows,
)
from asc_pipeline.models.heads.detector import (
    compute_event_features,
    compute_kernel,
    compute_tag_features,
    normalize_rows,
)
from asc_pipeline.models.heads.ridge import (
    NormalEquations,
    append_constant_feature,
    solve_normal_equations,
)

EVENT_PENALTY_PER_BRANCH = 0.5  # For branches with a mean squared length of 1.
TAG_PENALTY = 0.02
RELATIVE_PENALTY = 1e-6
KERNEL_JITTER = 1e-3

type Hyperplanes = tuple[FloatArray, FloatArray]  # (margin, feature) weights and (margin,) biases.


class MarginRegression(ABC):
    """A regression that is accumulated by inner fold, so that any one fold can be left out."""

    is_timed: ClassVar[bool]  # Whether a segment's rows are consecutive windows.
    landmarks: FloatArray | None = None

    def __init__(self, penalty: float) -> None:
        self.penalty = penalty
        self._equations: dict[int, NormalEquations] = defaultdict(NormalEquations)

    @property
    def inner_folds(self) -> list[int]:
        """The inner folds that have rows, including `NO_INNER_FOLD`."""
        return list(self._equations)

    @abstractmethod
    def add_rows(
        self, inner_fold: int, features: FloatArray, targets: FloatArray, weights: FloatArray
    ) -> None:
        """Accumulate (row, feature), (row, class) and (row,) arrays of one inner fold."""

    @abstractmethod
    def fit_hyperplanes(self, excluded_fold: int | None = None) -> Hyperplanes:
        """Solve for the rows of every inner fold but `excluded_fold`."""

    @abstractmethod
    def map_features(self, features: FloatArray) -> FloatArray:
        """Map (row, feature) to the space of the hyperplanes."""

    @abstractmethod
    def compute_calibration_features(self, margins: FloatArray) -> FloatArray:
        """Map one segment's (window, margin) to (window, class, calibration feature)."""

    @abstractmethod
    def collect_calibration_set(self, segments: Iterable[TrainingSegment]) -> CalibrationSet:
        """Gather segments, whose `features` are calibration features, into rows."""

    def _solve_equations(
        self, equations: Mapping[int, NormalEquations], excluded_fold: int | None
    ) -> FloatArray:
        included = [sums for inner_fold, sums in equations.items() if inner_fold != excluded_fold]
        return solve_normal_equations(included, self.penalty, relative_penalty=RELATIVE_PENALTY)


class TagRegression(MarginRegression):
    """Kernel ridge regression, in Nyström's approximation on (landmark, feature) `landmarks`."""

    is_timed = False

    def __init__(self, penalty_factor: float, landmarks: FloatArray) -> None:
        super().__init__(penalty_factor * TAG_PENALTY)
        self.landmarks = normalize_rows(landmarks).astype(np.float16)
        self._float32_landmarks = self.landmarks.astype(np.float32)
        kernel = self.map_features(landmarks).astype(float)
        kernel = (kernel + kernel.T) / 2 + KERNEL_JITTER * np.eye(len(kernel))
        self._cholesky_factor = np.linalg.cholesky(kernel).astype(np.float32)

    def add_rows(
        self, inner_fold: int, features: FloatArray, targets: FloatArray, weights: FloatArray
    ) -> None:
        """Accumulate whitened features, in which the kernel's penalty is the plain ridge's."""
        similarities = self.map_features(features)
        whitened = solve_triangular(self._cholesky_factor, similarities.T, lower=True).T
        self._equations[inner_fold].add_rows(append_constant_feature(whitened), targets, weights)

    def fit_hyperplanes(self, excluded_fold: int | None = None) -> Hyperplanes:
        """Solve, and fold the whitening into the weights."""
        coefficients = self._solve_equations(self._equations, excluded_fold)
        weights = solve_triangular(self._cholesky_factor.T, coefficients[:-1])
        return weights.T.copy(), coefficients[-1]

    def map_features(self, features: FloatArray) -> FloatArray:
        """Return (row, landmark) similarities."""
        return compute_kernel(features, self._float32_landmarks)

    def compute_calibration_features(self, margins: FloatArray) -> FloatArray:
        """Return the features of each row's own margins."""
        return compute_tag_features(margins)

    def collect_calibration_set(self, segments: Iterable[TrainingSegment]) -> CalibrationSet:
        """Return one row for each clip."""
        return collect_clip_rows(segments)


class EventRegression(MarginRegression):
    """Linear ridge regression of presence, identity and activity: see `compute_event_features`."""

    is_timed = True

    def __init__(self, penalty_factor: float, branch_count: int) -> None:
        super().__init__(penalty_factor * EVENT_PENALTY_PER_BRANCH * branch_count)
        self._identity_equations: dict[int, NormalEquations] = defaultdict(NormalEquations)

    def add_rows(
        self, inner_fold: int, features: FloatArray, targets: FloatArray, weights: FloatArray
    ) -> None:
        """Accumulate presence and activity on all windows, and identity on the active ones."""
        design = append_constant_feature(features)
        activity = np.nan_to_num(targets).max(1)
        is_active = activity > 0
        # Inactivity is known only where every class is known; `max` propagates NaN elsewhere.
        activity_targets = np.where(is_active, activity, targets.max(1))
        all_targets = np.column_stack([targets, activity_targets])
        self._equations[inner_fold].add_rows(design, all_targets, weights)
        self._identity_equations[inner_fold].add_rows(
            design[is_active], targets[is_active], (weights * activity)[is_active]
        )

    def fit_hyperplanes(self, excluded_fold: int | None = None) -> Hyperplanes:
        """Solve both regressions, and order their outputs as the margins are."""
        presence_and_activity = self._solve_equations(self._equations, excluded_fold)
        presence, activity = presence_and_activity[:, :-1], presence_and_activity[:, -1:]
        identity = self._solve_equations(self._identity_equations, excluded_fold)
        coefficients = np.hstack([presence, identity, activity])
        return coefficients[:-1].T.copy(), coefficients[-1]

    def map_features(self, features: FloatArray) -> FloatArray:
        """Return `features` unchanged."""
        return features

    def compute_calibration_features(self, margins: FloatArray) -> FloatArray:
        """Return the features of each window's margins and of its neighbours'."""
        return compute_event_features(margins, class_count=margins.shape[1] // 2)

    def collect_calibration_set(self, segments: Iterable[TrainingSegment]) -> CalibrationSet:
        """Return one row for each sampled window."""
        return collect_window_rows(segments)
