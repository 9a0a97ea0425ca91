"""Pooled deep features, read once for a session although every fold uses them."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from asc_pipeline.execution.array_cache import ArrayCache
from asc_pipeline.models.heads.array_namespace import Float32Array
from asc_pipeline.models.heads.pooling import pool_features
from asc_pipeline.models.heads.windows import FeatureTiming
from asc_pipeline.schemas.recipe import PoolingConfig
from asc_pipeline.storage.reader import FeatureReader
from asc_pipeline.storage.tables import ClipLocation


def iterate_pooled_features(
    locations: Sequence[ClipLocation],
    pooling: PoolingConfig,
    timing: FeatureTiming,
    cache: ArrayCache,
) -> Iterator[Float32Array]:
    """Yield each clip's read-only (segment, feature), reading only the clips that `cache` lacks.

    `pooling.method` must not depend on the order of the patches.
    """
    settings = (pooling.method, pooling.root, timing.step_count)
    # Shards are immutable, so a position in one identifies its content.
    cache_keys = [(clip.shard.url, clip.offset, clip.patch_count, settings) for clip in locations]
    cached_vectors = list(map(cache.get_array, cache_keys))
    uncached_clips = [
        clip for clip, vectors in zip(locations, cached_vectors, strict=True) if vectors is None
    ]
    segments = (
        FeatureReader(uncached_clips).iterate_segment_values() if uncached_clips else iter(())
    )
    for clip, cache_key, vectors in zip(locations, cache_keys, cached_vectors, strict=True):
        if vectors is None:
            clip_segments = islice(segments, len(clip.segments))
            vectors = np.array(
                [pool_features(timing.unstack_steps(values), pooling) for values in clip_segments]
            )
            cache.add_array(cache_key, vectors)
        yield vectors
