"""Pooling of a segment's deep features into one vector (Zheng et al., 2018, Eq. 7)."""

import numpy as np

from asc_pipeline.models.heads.array_namespace import Array, get_namespace
from asc_pipeline.schemas.recipe import PoolingConfig


def pool_features(
    features: Array,
    pooling: PoolingConfig,
    *,
    patch_count: int = 1,
    rng: np.random.Generator | None = None,
) -> Array:
    """Pool (patch, feature) `features` into one float32 vector.

    Args:
        patch_count: The number of patches that the method `concatenate` joins. Fewer are
            repeated. More form several groups, which are averaged: everything downstream is
            linear, so that equals averaging the groups' scores.
        rng: Draws a random order for concatenation. By default the order is that of time.
    """
    xp = get_namespace(features)
    features = xp.astype(features, xp.float32)
    if pooling.method == "concatenate":
        available_count = features.shape[0]
        group_count = (available_count + (patch_count - 1)) // patch_count
        patch_indices = xp.arange(group_count * patch_count) % available_count
        if rng:
            patch_indices = rng.permutation(available_count)[patch_indices]
        groups = xp.reshape(xp.take(features, patch_indices, axis=0), (group_count, -1))
        vector = xp.mean(groups, axis=0)
    elif pooling.method == "mean-max":
        vector = xp.concat([xp.mean(features, axis=0), xp.max(features, axis=0)], axis=0)
    else:
        vector = xp.mean(features, axis=0)
    return compute_signed_root(vector) if pooling.root else vector


def compute_signed_root(values: Array) -> Array:
    """Return the square root of each value's magnitude, with the value's sign."""
    xp = get_namespace(values)
    return xp.copysign(xp.sqrt(xp.abs(values)), values)
