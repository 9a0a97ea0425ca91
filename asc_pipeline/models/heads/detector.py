"""The fitted head for tags and events: an independent probability for each class.

Ridge regression gives each window its margins. One small logistic model, which all classes share,
maps features of those margins to probabilities, so common classes calibrate the rare ones.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from asc_pipeline.models.heads.array_namespace import (
    Array,
    FloatArray,
    compute_moving_average,
    get_namespace,
)

KERNEL_GAMMA = 0.5  # Of the Gaussian kernel on rows of length 1.
MAX_LOGIT = 30.0
CANDIDATE_THRESHOLDS = np.arange(1, 100) / 100
MIN_ACTIVITY_WEIGHT = 0.02  # Lower bound of a window's weight in the average of class margins.


@dataclass(frozen=True)
class Detector:
    """The parameters that `DetectorEstimator` fits.

    Attributes:
        weights: (margin, feature). `compute_event_features` describes the margins of events.
        bias: (margin,).
        calibration_weights: (calibration feature,), of the logistic model that classes share.
        slopes: (class,), each class's factor on the shared logit.
        offsets: (class,), each class's intercept.
        thresholds: (class,), the probability with the best F1.
        precisions: (class, candidate threshold), estimated on the training folds. NaN where
            nothing reaches the threshold.
        landmarks: For tags, the kernel's (landmark, feature) unit rows, float16. None for events.
        precision_bounds: Lower confidence bounds of `precisions`. None before format 3.
    """

    weights: FloatArray
    bias: FloatArray
    calibration_weights: FloatArray
    slopes: FloatArray
    offsets: FloatArray
    thresholds: FloatArray
    precisions: FloatArray
    landmarks: FloatArray | None = None
    precision_bounds: FloatArray | None = None

    def predict_probabilities(self, features: Array) -> Array:
        """Map one segment's (window, feature) to (window, class) probabilities.

        For tags the rows are independent, so they may come from several segments.
        """
        if self.landmarks is None:
            margins = features @ self.weights.T + self.bias
            calibration_features = compute_event_features(margins, len(self.slopes))
        else:
            margins = compute_kernel(features, self._float32_landmarks) @ self.weights.T + self.bias
            calibration_features = compute_tag_features(margins)
        shared_logits = calibration_features @ self.calibration_weights
        return compute_sigmoid(shared_logits * self.slopes + self.offsets)

    @cached_property
    def _float32_landmarks(self) -> FloatArray:
        xp = get_namespace(self.landmarks)
        return xp.astype(self.landmarks, xp.float32)


def compute_sigmoid(logits: Array) -> Array:
    """Return the logistic function of `logits`, without overflow."""
    xp = get_namespace(logits)
    return 1.0 / (1.0 + xp.exp(-xp.clip(logits, -MAX_LOGIT, MAX_LOGIT)))


def normalize_rows(features: Array) -> Array:
    """Scale each row of `features` to length 1."""
    xp = get_namespace(features)
    return features / (xp.sqrt(xp.sum(features * features, axis=1, keepdims=True)) + 1e-12)


def compute_kernel(features: Array, landmarks: Array) -> Array:
    """Return (row, landmark) similarities, from 0 to 1, of row directions to unit `landmarks`."""
    cosines = normalize_rows(features) @ landmarks.T
    return get_namespace(features).exp(2 * KERNEL_GAMMA * (cosines - 1.0))


def compute_tag_features(margins: Array) -> Array:
    """Map (row, class) margins to (row, class, calibration feature).

    The features are the margin, the margin on a saturating scale, and the competing margin.
    """
    xp = get_namespace(margins)
    return xp.stack([margins, xp.tanh(10.0 * margins), compute_competing_margins(margins)], axis=2)


def compute_event_features(margins: Array, class_count: int) -> Array:
    """Map (window, 2 × class + 1) margins to (window, class, calibration feature).

    The margins are each class's presence; then each class's identity, given that some event is
    active; and last the activity of any class. Identity is averaged over neighbouring windows,
    weighted by activity, because an event is best identified over its full duration.
    """
    xp = get_namespace(margins)
    presence = margins[:, :class_count]
    identity = margins[:, class_count:-1]
    activity = margins[:, -1:]
    activity_weights = xp.clip(activity, MIN_ACTIVITY_WEIGHT, 1.0)
    competing_presence = compute_competing_margins(presence)

    # The order is that of the stored `Detector.calibration_weights`.
    features = [
        presence,
        competing_presence,
        compute_moving_average(competing_presence, 5),
        xp.log(activity_weights),
        activity_weights,
        compute_moving_average(activity, 3),
        *(compute_moving_average(presence, width) for width in (3, 5, 9)),
    ]
    for width in (3, 9, 17):
        weighted_identity = compute_moving_average(identity * activity_weights, width)
        mean_identity = weighted_identity / compute_moving_average(activity_weights, width)
        features += [mean_identity, compute_competing_margins(mean_identity)]
    return xp.stack(xp.broadcast_arrays(*features), axis=2)


def compute_competing_margins(margins: Array) -> Array:
    """Return, for each of (row, class) `margins`, the maximum of 0 and the other classes'."""
    xp = get_namespace(margins)
    ascending = xp.sort(xp.pad(margins, ((0, 0), (0, 2))), axis=1)
    largest, second_largest = ascending[:, -1:], ascending[:, -2:-1]
    return xp.where(margins >= largest, second_largest, largest)
