"""The estimator of the distance above which audio is unlike the training data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from asc_pipeline.models.heads.array_namespace import FloatArray, IndexArray, Mask
from asc_pipeline.models.heads.pca import compute_leading_components
from asc_pipeline.models.heads.rejection import (
    NEIGHBOR_COUNT,
    UNFAMILIAR,
    UNFLAGGED,
    FlagCodes,
    RejectionModel,
    average_nearest_distances,
)
from asc_pipeline.models.heads.standardization import standardize_features
from asc_pipeline.schemas.predictions import FLAGS

COMPONENT_COUNT = 64
DEVIATION_OFFSET = 0.1
MIN_SEGMENT_COUNT = 6  # Fewer held-out segments give no estimate of ordinary distances.
MAX_FLAGGED_CLASS_FRACTION = 0.25  # A class with more flagged segments consists of such audio.
MAX_NOISE_FRACTION = 0.03  # With more of it in the training audio, stationary noise is familiar.


def find_enabled_flags(codes: FlagCodes, labels: IndexArray) -> Mask:
    """Return, for each flag code, whether it is rare enough in training to be assigned.

    Args:
        codes: The training segments' codes from `flag_by_statistics`.
        labels: Their class indices.
    """
    class_sizes = np.bincount(labels).clip(1)
    class_fractions = np.array(
        [np.bincount(labels, codes == code) / class_sizes for code in range(len(FLAGS))]
    )
    is_enabled = class_fractions.max(1) < MAX_FLAGGED_CLASS_FRACTION
    is_enabled[UNFLAGGED] = False
    is_enabled[UNFAMILIAR] &= np.mean(codes == UNFAMILIAR) < MAX_NOISE_FRACTION
    return is_enabled


class RejectionEstimator(OutlierMixin, BaseEstimator):  # type: ignore[misc]
    """Novelty detection by the distance to the nearest training rows.

    Args:
        unfamiliar_fraction: The fraction of ordinary audio from new groups to reject. With 0,
            nothing is rejected by distance.
        branch_widths: The number of features from each network; all get the same total variance.
        enabled_flags: The result of `find_enabled_flags`. By default every flag is enabled.

    Attributes:
        rejection_model_: The fitted parameters.
        offset_: The negated distance threshold, as in scikit-learn's outlier detectors.
    """

    def __init__(
        self,
        *,
        unfamiliar_fraction: float = 0.05,
        branch_widths: Sequence[int] | None = None,
        enabled_flags: Mask | None = None,
    ) -> None:
        self.unfamiliar_fraction = unfamiliar_fraction
        self.branch_widths = branch_widths
        self.enabled_flags = enabled_flags

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        *,
        groups: IndexArray | None = None,
        is_held_out: Mask | None = None,
        is_original: Mask | None = None,
    ) -> Self:
        """Fit to (row, feature) `X`: training segments and augmented samples. `y` is ignored.

        Args:
            groups: Each row's group; by default its own. Distances within a group are ignored.
            is_held_out: The rows that no network trained on; by default all. The others are too
                close to each other to set the threshold.
            is_original: The rows that are not augmented samples; by default all.
        """
        features = validate_data(self, X, dtype=[np.float64, np.float32])
        all_rows = np.ones(len(features), bool)
        groups = np.arange(len(features)) if groups is None else groups
        is_held_out = all_rows if is_held_out is None else is_held_out
        is_original = all_rows if is_original is None else is_original

        model = self._fit_reference_points(features)
        distances = model.compute_squared_distances(
            model.reference_points[is_held_out], model.squared_norms[is_held_out]
        )
        distances[groups[is_held_out, None] == groups] = np.inf
        threshold = self._estimate_threshold(distances, int((is_held_out & is_original).sum()))
        self.rejection_model_ = replace(model, distance_threshold=np.array([threshold]))
        self.offset_ = -float(threshold)
        return self

    def score_samples(self, X: ArrayLike) -> FloatArray:
        """Return each row's negated neighbour distance: lower is less familiar."""
        check_is_fitted(self)
        features = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        return -self.rejection_model_.compute_neighbor_distances(features)

    def decision_function(self, X: ArrayLike) -> FloatArray:
        """Return `score_samples(X) - offset_`, which is negative for unfamiliar rows."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> IndexArray:
        """Return -1 for each unfamiliar row, and 1 for the others."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _fit_reference_points(self, features: FloatArray) -> RejectionModel:
        """Return a model of `features` whose threshold is infinite."""
        standardized, mean, scale = standardize_features(
            features, branch_widths=self.branch_widths, deviation_offset=DEVIATION_OFFSET
        )
        components = compute_leading_components(standardized, COMPONENT_COUNT).astype(np.float16)
        all_flags = np.arange(len(FLAGS)) != UNFLAGGED
        return RejectionModel(
            enabled_flags=all_flags if self.enabled_flags is None else self.enabled_flags,
            distance_threshold=np.array([np.inf]),
            mean=mean,
            scale=scale,
            components=components,
            reference_points=standardized @ components.astype(np.float32).T,
            squared_norms=np.vecdot(standardized, standardized),
        )

    def _estimate_threshold(self, distances: FloatArray, segment_count: int) -> float:
        """Return the threshold, or infinity if it cannot be estimated.

        Args:
            distances: (held-out row, row), infinite within a group.
            segment_count: The number of held-out rows that are not augmented samples.
        """
        fraction = self.unfamiliar_fraction
        has_neighbors = np.isfinite(distances).sum(1) >= NEIGHBOR_COUNT
        if not fraction or segment_count < MIN_SEGMENT_COUNT or not has_neighbors.any():
            return np.inf
        neighbor_distances = average_nearest_distances(distances[has_neighbors], NEIGHBOR_COUNT)
        threshold = np.quantile(neighbor_distances, 1 - fraction)
        # A small sample does not reach that quantile, so extrapolate an exponential tail.
        tail_factor = max(0, -np.log(segment_count * fraction / 2))
        threshold += (threshold - np.median(neighbor_distances)) * tail_factor
        # The scale was fitted to these rows, so new rows have a greater variance.
        return threshold * (segment_count + 1) / (segment_count - 3)
