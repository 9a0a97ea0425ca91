"""Tests of pooling a segment's patches."""

import numpy as np
import pytest

from asc_pipeline.models.heads.pooling import pool_features
from asc_pipeline.schemas.recipe import PoolingConfig

FEATURES = np.array([[1.0], [2], [3], [5]])


@pytest.mark.parametrize(
    ("patch_count", "expected"), [(4, [1, 2, 3, 5]), (6, [1, 2, 3, 5, 1, 2]), (2, [2, 3.5])]
)
def test_pool_features_repeats_or_groups_patches_to_concatenate(patch_count, expected):
    assert pool_features(FEATURES, PoolingConfig(), patch_count=patch_count).tolist() == expected


def test_pool_features_with_a_generator_shuffles_the_patches():
    rng = np.random.default_rng(0)
    shuffled = pool_features(FEATURES, PoolingConfig(), patch_count=4, rng=rng).tolist()
    assert sorted(shuffled) == [1, 2, 3, 5] != shuffled
