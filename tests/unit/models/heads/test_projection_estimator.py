"""Tests of standardisation and PCA."""

import numpy as np
import pytest
from sklearn.decomposition import PCA

from asc_pipeline.models.heads.projection_estimator import ProjectionEstimator


@pytest.mark.parametrize("shape", [(60, 700), (700, 60)])
def test_fit_transform_equals_scikit_learns_pca(shape):
    deviations = 0.9 ** np.arange(shape[1])
    features = (np.random.default_rng(0).normal(3, 1, shape) * deviations).astype(np.float32)
    projected = ProjectionEstimator(variance=0.99).fit_transform(features)
    np.testing.assert_allclose(abs(projected), abs(PCA(0.99).fit_transform(features)), atol=2e-3)


def test_fit_with_few_components_keeps_the_random_subspace_of_stored_projections():
    """A different subspace needs new versions of `FitPcaStep` and `FitRejectionModelStep`."""
    features = np.random.default_rng(1).standard_normal((80, 50), np.float32)
    centered = features - features.mean(0)
    expected = centered.T @ np.random.default_rng(0).standard_normal((80, 5), np.float32)
    for _ in range(2):
        expected = np.linalg.qr(centered.T @ (centered @ expected)).Q
    components = ProjectionEstimator(max_components=5).fit(features).projection_.components
    np.testing.assert_allclose(components.T @ components, expected @ expected.T, atol=1e-4)
