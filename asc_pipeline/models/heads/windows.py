"""The division of a segment into equal windows, and each window's deep features."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.models.heads.array_namespace import Array, Float32Array, get_namespace
from asc_pipeline.models.heads.pooling import compute_signed_root, pool_features
from asc_pipeline.schemas.clips import Segment, SegmentFeatures
from asc_pipeline.schemas.recipe import PoolingConfig


class FeatureTiming(NamedTuple):
    """The time axis of one network's deep features.

    Attributes:
        patch_seconds: The duration of a patch.
        steps: The number of time steps that are concatenated in a patch's features.
    """

    patch_seconds: float = 0
    step_count: int = 1

    def unstack_steps(self, values: Array) -> Array:
        """Reshape (patch, step × feature) to (patch × step, feature)."""
        return get_namespace(values).reshape(values, (values.shape[0] * self.step_count, -1))


def compute_window_spans(segment: Segment, step: float | None) -> NDArray[np.float64]:
    """Return (window, 2) starts and ends, in seconds from the start of the clip.

    Windows last about `step` seconds. If `step` is None, the segment is one window.
    """
    window_count = max(1, round((segment.end - segment.start) / step)) if step else 1
    edges = np.linspace(segment.start, segment.end, window_count + 1)
    return np.column_stack([edges[:-1], edges[1:]])


def select_window_features(
    features: Array,
    window_centers: Array,
    patch_offsets: Array,
    timing: FeatureTiming,
    *,
    signed_root: bool,
    channel_count: int = 1,
) -> Array:
    """Return (window, feature): each window's time step, in the patch whose centre is nearest.

    Args:
        features: (channel × patch, step × feature). Channels are averaged.
        window_centers: (window,), in seconds from the start of the segment.
        patch_offsets: (patch,), the starts of one channel's patches, in the same unit.
    """
    xp = get_namespace(features)
    center_distances = window_centers[:, None] - patch_offsets - timing.patch_seconds / 2
    patch_indices = xp.argmin(xp.abs(center_distances), axis=1)
    seconds_into_patch = window_centers - xp.take(patch_offsets, patch_indices, axis=0)
    step_positions = seconds_into_patch / float(timing.patch_seconds) * float(timing.step_count)
    step_indices = xp.clip(xp.astype(step_positions, xp.int64), 0, timing.step_count - 1)

    step_features = timing.unstack_steps(features)
    by_channel = xp.reshape(step_features, (channel_count, -1, step_features.shape[1]))
    selected = xp.take(by_channel, patch_indices * timing.step_count + step_indices, axis=1)
    vectors = xp.mean(xp.astype(selected, xp.float32), axis=0)
    return compute_signed_root(vectors) if signed_root else vectors


def compute_window_vectors(
    segment_features: SegmentFeatures,
    pooling: PoolingConfig,
    timing: FeatureTiming,
    *,
    patch_count: int,
    rng: np.random.Generator | None = None,
) -> Float32Array:
    """Return a segment's (window, feature). `patch_count` and `rng` are as in `pool_features`."""
    segment, features = segment_features.segment, segment_features.values
    if not pooling.step:
        return pool_features(features, pooling, patch_count=patch_count, rng=rng)[None]
    return select_window_features(
        features,
        compute_window_spans(segment, pooling.step).mean(1) - segment.start,
        np.array(list(dict.fromkeys(segment.patches))),
        timing,
        signed_root=pooling.root,
        channel_count=segment.patches.count(0),  # Each channel has one patch at offset 0.
    )
