"""Tests of the clustering of confusion matrices."""

import numpy as np
import pytest

from asc_pipeline.models.training.superclasses import find_superclasses


@pytest.mark.parametrize("expected", [[0, 1, 0, 1, 1, 0], [0, 1, 2, 0, 1, 2, 2, 3, 3, 0]])
def test_find_superclasses_recovers_planted_clusters(expected):
    error_rates = np.where(np.equal.outer(expected, expected), 20, 0.5)
    confusion = np.random.default_rng(0).poisson(error_rates) + 500 * np.eye(len(expected))
    assert find_superclasses(confusion, count=None, seed=0) == expected
    assert len(set(find_superclasses(confusion, count=2, seed=0))) == 2


@pytest.mark.parametrize("confusion", [np.eye(5), np.ones((2, 2))], ids=["no errors", "2 classes"])
def test_find_superclasses_with_nothing_to_cluster_returns_empty_list(confusion):
    assert find_superclasses(confusion, count=None, seed=0) == []
