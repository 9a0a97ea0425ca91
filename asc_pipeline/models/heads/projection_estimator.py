"""The estimator of a branch's standardisation and PCA (Zheng et al., 2018, Eq. 8)."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from asc_pipeline.models.heads.array_namespace import FloatArray
from asc_pipeline.models.heads.pca import compute_leading_components, compute_principal_components
from asc_pipeline.models.heads.projection import Projection
from asc_pipeline.models.heads.standardization import center_features, standardize_features

MAX_ROW_COUNT = 10_000  # Callers fit on an even sample of this size, to bound time and memory.
MIN_RANDOMIZED_RANK_RATIO = 3  # Of the matrix's smaller dimension to `max_components`.


class ProjectionEstimator(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Standardisation followed by PCA.

    Args:
        variance: The fraction of the variance to keep, or None for no PCA.
        max_components: The upper limit on the number of components. Where it is under a third of
            both dimensions, that many are found by a randomised method.
        standardize: Whether to scale the features as well as centre them.
        branch_weight: The factor on the output's variance, which weights the branch in a fusion.
        patch_count: Recorded in the projection, so that prediction pools as training did.

    Attributes:
        projection_: The fitted parameters.
    """

    def __init__(
        self,
        *,
        variance: float | None = 0.99,
        max_components: int | None = None,
        standardize: bool = False,
        branch_weight: float = 1.0,
        patch_count: int = 1,
    ) -> None:
        self.variance = variance
        self.max_components = max_components
        self.standardize = standardize
        self.branch_weight = branch_weight
        self.patch_count = patch_count

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit to (row, feature) `X`. `y` is ignored."""
        features = validate_data(self, X, dtype=[np.float64, np.float32])
        centered, mean, scale = (
            standardize_features(features) if self.standardize else center_features(features)
        )
        self.projection_ = Projection(
            patch_count=np.array([self.patch_count]),
            mean=mean,
            scale=scale / self.branch_weight**0.5,
            components=self._compute_components(centered),
        )
        return self

    def transform(self, X: ArrayLike) -> FloatArray:
        """Map (row, feature) `X` to (row, component)."""
        check_is_fitted(self)
        features = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        return self.projection_.project_features(features)

    def _compute_components(self, centered: FloatArray) -> FloatArray | None:
        if not self.variance:
            return None
        limit = self.max_components
        if limit and MIN_RANDOMIZED_RANK_RATIO * limit < min(centered.shape):
            return compute_leading_components(centered, limit)
        return compute_principal_components(centered, self.variance)[:limit]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
