"""Flags for segments that a model cannot judge: silent ones, and those unlike its training data."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.models.heads.array_namespace import (
    Array,
    FloatArray,
    Mask,
    get_namespace,
)
from asc_pipeline.models.heads.pooling import pool_features
from asc_pipeline.schemas.predictions import FLAGS
from asc_pipeline.schemas.recipe import PoolingConfig

FlagCodes = NDArray[np.int8]  # Indices into `FLAGS`.

UNFLAGGED, SILENT, UNFAMILIAR = 0, FLAGS.index("silent"), FLAGS.index("unfamiliar")
NEIGHBOR_COUNT = 3
REJECTION_POOLING = PoolingConfig(method="mean", root=True)

# Limits on the signal statistics, all in dB. The quietest known scenes have a level of -72, a shape
# of 0.7 and a movement of 0.6. Ten seconds of white or pink noise have a shape of 0.15 and a
# movement of 0.5.
MAX_SILENCE_LEVEL_DB = -110.0
MAX_HISS_LEVEL_DB = -70.0
MAX_NOISE_SHAPE_DB = 0.7
MAX_ONE_SECOND_NOISE_SHAPE_DB = 1.2
MAX_NOISE_MOVEMENT_DB = 0.8
MIN_GATED_MOVEMENT_DB = 12.0  # Digital silence in one frame of a hundred exceeds this.


def flag_by_statistics(statistics: Array, durations: Array) -> Array:
    """Return (segment,) flag codes from the signal statistics alone.

    Silence and faint stationary noise are `SILENT`. Louder stationary noise is `UNFAMILIAR`.

    Args:
        statistics: (segment, 3): level, shape and movement, in dB.
        durations: (segment,), in seconds.
    """
    xp = get_namespace(statistics)
    level, shape, movement = statistics[:, 0], statistics[:, 1], statistics[:, 2]
    max_shape = xp.minimum(MAX_ONE_SECOND_NOISE_SHAPE_DB / xp.sqrt(durations), MAX_NOISE_SHAPE_DB)
    is_noise = (shape < max_shape) & (movement < MAX_NOISE_MOVEMENT_DB)
    is_silent = (level < MAX_SILENCE_LEVEL_DB) | (is_noise & (level < MAX_HISS_LEVEL_DB))
    codes = xp.where(is_silent, SILENT, xp.where(is_noise, UNFAMILIAR, UNFLAGGED))
    return xp.astype(codes, xp.int8)


def find_gated_segments(codes: Array, statistics: Array) -> Array:
    """Return a mask of the segments that may be unfamiliar only because of digital silence.

    `statistics` is (segment, 3). Only the audio shows whether a segment has any such silence.
    """
    is_unfamiliar = get_namespace(codes).equal(codes, UNFAMILIAR)
    return is_unfamiliar & (statistics[:, 2] > MIN_GATED_MOVEMENT_DB)


def pool_and_concatenate(network_features: Iterable[Iterable[Array]]) -> Array:
    """Map each network's (patch, feature) for each segment to one (segment, feature) array."""
    pooled = [
        [pool_features(features, REJECTION_POOLING) for features in segment_features]
        for segment_features in network_features
    ]
    xp = get_namespace(pooled[0][0])
    return xp.concat([xp.stack(vectors, axis=0) for vectors in pooled], axis=1)


@dataclass(frozen=True)
class RejectionModel:
    """The parameters that `RejectionEstimator` fits: a sample of the training segments.

    Attributes:
        enabled_flags: For each flag code, whether the signal statistics may assign it.
        distance_threshold: (1,), the neighbour distance above which a segment is unfamiliar.
        mean: (feature,).
        scale: (feature,), the divisor of the centred features.
        components: (component, feature), in float16.
        reference_points: (training segment, component).
        squared_norms: (training segment,), of the standardised features before projection.
    """

    enabled_flags: Mask
    distance_threshold: FloatArray
    mean: FloatArray
    scale: FloatArray
    components: FloatArray
    reference_points: FloatArray
    squared_norms: FloatArray

    def predict_flags(self, features: Array, statistics: Array, durations: Array) -> Array:
        """Return (segment,) flag codes.

        `features` is from `pool_and_concatenate`. The others are as in `flag_by_statistics`.
        """
        xp = get_namespace(features)
        statistics_codes = flag_by_statistics(statistics, durations)
        is_distant = self.compute_neighbor_distances(features) > self.distance_threshold
        distance_codes = xp.where(is_distant, UNFAMILIAR, UNFLAGGED)
        is_enabled = xp.take(self.enabled_flags, statistics_codes, axis=0)
        return xp.astype(xp.where(is_enabled, statistics_codes, distance_codes), xp.int8)

    def compute_neighbor_distances(self, features: Array) -> Array:
        """Return each row's mean squared distance to its nearest reference points."""
        xp = get_namespace(features)
        standardized = (features - self.mean) / self.scale
        points = standardized @ xp.astype(self.components, xp.float32).T
        distances = self.compute_squared_distances(points, xp.vecdot(standardized, standardized))
        return average_nearest_distances(distances, min(NEIGHBOR_COUNT, len(self.squared_norms)))

    def compute_squared_distances(self, points: Array, squared_norms: Array) -> Array:
        """Return (row, training segment) squared distances, given (row, component) `points`.

        `squared_norms` are from before projection. Residuals outside the components are treated
        as orthogonal to each other.
        """
        inner_products = points @ self.reference_points.T
        return squared_norms[:, None] + self.squared_norms - 2.0 * inner_products


def average_nearest_distances(distances: Array, neighbor_count: int) -> Array:
    """Return the mean of the `neighbor_count` smallest values in each row of `distances`."""
    xp = get_namespace(distances)
    nearest = xp.partition(distances, neighbor_count - 1, axis=1)[:, :neighbor_count]
    return xp.mean(nearest, axis=1)


class ClipDecision(NamedTuple):
    """A clip's (class,) scores and its flag code."""

    scores: FloatArray
    flag_code: int


def decide_clip(scores: FloatArray, codes: FlagCodes) -> ClipDecision:
    """Average (segment, class) `scores` over the unflagged segments.

    If every segment is flagged, all are averaged and the clip has the most frequent flag.
    """
    if codes.all():
        return ClipDecision(scores.mean(0), int(np.bincount(codes).argmax()))
    return ClipDecision(scores[codes == UNFLAGGED].mean(0), UNFLAGGED)
