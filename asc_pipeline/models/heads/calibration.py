"""Probabilities and thresholds for tags and events, fitted to the margins of held-out clips."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.models.heads.array_namespace import FloatArray, IndexArray, Mask
from asc_pipeline.models.heads.detector import CANDIDATE_THRESHOLDS, compute_sigmoid
from asc_pipeline.models.heads.precision_bounds import (
    compute_balanced_precision_bound,
    compute_precision_lower_bound,
)
from asc_pipeline.models.heads.ridge import append_constant_feature

MIN_GROUP_COUNT = 5  # A class with fewer groups takes the threshold of all classes together.
POOLED_PRIOR_GROUP_COUNT = 60  # The weight of the pooled F1 in each class's threshold, in groups.
SHARED_PRIOR_PRECISION = 0.1
CLASS_PRIOR_PRECISIONS = (30.0, 3.0)  # Of a class's slope and offset, about the shared model.
MIN_CLASS_SLOPE = 0.25
MAX_NEWTON_STEP_COUNT = 30


class CalibrationFit(NamedTuple):
    """The calibration parameters of a `Detector`, and the (row, class) probabilities they give."""

    weights: FloatArray
    slopes: FloatArray
    offsets: FloatArray
    probabilities: FloatArray


class ThresholdFit(NamedTuple):
    """Each class's threshold, and its precision at each of `CANDIDATE_THRESHOLDS`."""

    thresholds: FloatArray  # (class,), with the best F1.
    precisions: FloatArray  # (class, candidate); NaN where nothing reaches the candidate.
    precision_bounds: FloatArray  # (class, candidate), one-sided 95%.


def fit_calibration(
    features: FloatArray, is_positive: Mask, sample_weights: FloatArray
) -> CalibrationFit:
    """Fit one logistic model to all classes, and then a slope and an offset to each.

    Args:
        features: (row, class, calibration feature).
        is_positive: (row, class).
        sample_weights: (row, class), the number of rows that each represents; 0 where the class
            is unknown.
    """
    design = append_constant_feature(features.reshape(is_positive.size, -1))
    # Under the prior, a first margin of 0.5 has even odds.
    prior_mean = np.r_[4, np.zeros(design.shape[1] - 2), -2]
    shared_weights = _fit_logistic_regression(
        design,
        is_positive.ravel(),
        sample_weights.ravel(),
        prior_mean,
        np.full(len(prior_mean), SHARED_PRIOR_PRECISION),
    )
    logits = (design @ shared_weights).reshape(is_positive.shape)
    class_parameters = [
        _fit_logistic_regression(
            append_constant_feature(logits[:, [class_index]]),
            is_positive[:, class_index],
            sample_weights[:, class_index],
            np.array([1.0, 0.0]),
            np.array(CLASS_PRIOR_PRECISIONS),
        )
        for class_index in range(len(logits.T))
    ]
    slopes, offsets = np.transpose(class_parameters)
    slopes = slopes.clip(MIN_CLASS_SLOPE)
    return CalibrationFit(
        weights=shared_weights[:-1],
        slopes=slopes,
        offsets=offsets + slopes * shared_weights[-1],
        probabilities=compute_sigmoid(logits * slopes + offsets),
    )


def choose_thresholds(
    probabilities: FloatArray,
    is_positive: Mask,
    sample_weights: FloatArray,
    trial_indices: IndexArray,
    group_counts: IndexArray,
    *,
    is_timed: bool = False,
) -> ThresholdFit:
    """Choose each class's threshold of best F1, and measure its precision at every candidate.

    Args:
        probabilities, is_positive, sample_weights: (row, class), as in `fit_calibration`.
        trial_indices: Adjacent rows with the same index are scored as one: a clip, or a second.
        group_counts: For each class, the number of separate recordings that have it.
        is_timed: Trials with consecutive indices are adjacent seconds. They are not independent,
            so the bounds count a run of detections as one observation.
    """
    first_rows = np.flatnonzero(np.diff(trial_indices, prepend=-1))
    trial_scores = np.maximum.reduceat(probabilities * (sample_weights > 0), first_rows)
    is_positive_trial = np.maximum.reduceat(is_positive & (sample_weights > 0), first_rows)
    trial_weights = np.maximum.reduceat(sample_weights, first_rows)
    score_bins = np.searchsorted(CANDIDATE_THRESHOLDS, trial_scores, "right")

    positive_weights = trial_weights * is_positive_trial
    true_positives = _count_detections(positive_weights, score_bins)
    predicted_positives = _count_detections(trial_weights, score_bins)
    actual_positives = positive_weights.sum(0)[:, None]
    precisions = true_positives / predicted_positives.clip(1e-9)

    # A subsampled trial represents several, but it is still one observation.
    is_known = trial_weights > 0
    observation_counts = _count_detections(is_known, score_bins)
    if is_timed:
        is_adjacent = (np.diff(trial_indices[first_rows]) == 1)[:, None]
        pair_bins = np.minimum(score_bins[1:], score_bins[:-1])
        observation_counts -= _count_detections(is_adjacent & is_known[1:], pair_bins)
    is_negative = is_known & ~is_positive_trial
    precision_bounds = np.minimum(
        compute_precision_lower_bound(precisions * observation_counts, observation_counts),
        compute_balanced_precision_bound(
            true_positives / actual_positives.clip(1e-9),
            _count_detections(is_negative, score_bins),
            is_negative.sum(0)[:, None],
        ),
    )
    thresholds = _maximize_f1(true_positives, predicted_positives, actual_positives, group_counts)
    return ThresholdFit(
        thresholds.astype(np.float32),
        np.where(predicted_positives > 0, precisions, np.nan).astype(np.float32),
        precision_bounds.astype(np.float32),
    )


def _count_detections(trial_weights: NDArray[Any], score_bins: NDArray[Any]) -> NDArray[Any]:
    """Return (class, candidate): the total weight of the trials that reach each threshold."""
    histograms = np.array(
        [
            np.bincount(class_bins, class_weights, len(CANDIDATE_THRESHOLDS) + 1)
            for class_bins, class_weights in zip(score_bins.T, trial_weights.T, strict=True)
        ]
    )
    return np.cumsum(histograms[:, :0:-1], 1)[:, ::-1]


def _maximize_f1(
    true_positives: FloatArray,
    predicted_positives: FloatArray,
    actual_positives: FloatArray,
    group_counts: IndexArray,
) -> FloatArray:
    """Return each class's threshold of best F1, shrunk towards the F1 of all classes together."""
    class_f1 = 2 * true_positives / (predicted_positives + actual_positives).clip(1e-9)
    pooled_total = predicted_positives.sum(0) + actual_positives.sum()
    pooled_f1 = 2 * true_positives.sum(0) / pooled_total.clip(1e-9)
    class_weights = group_counts / (group_counts + POOLED_PRIOR_GROUP_COUNT)
    class_weights = np.where(group_counts < MIN_GROUP_COUNT, 0, class_weights)[:, None]
    objective = class_weights * class_f1 + (1 - class_weights) * pooled_f1
    objective -= 0.02 * abs(CANDIDATE_THRESHOLDS - 0.45)  # Breaks ties.
    return CANDIDATE_THRESHOLDS[objective.argmax(1)]


def _fit_logistic_regression(
    design: FloatArray,
    is_positive: Mask,
    sample_weights: FloatArray,
    prior_mean: FloatArray,
    prior_precision: FloatArray,
) -> FloatArray:
    """Return the weights of a logistic regression with a Gaussian prior, by damped Newton steps.

    scikit-learn's `LogisticRegression` has no prior mean, and no penalty for each weight.
    """
    prior_mean = prior_mean.astype(np.float32)
    negated_signs = np.where(is_positive, -1, 1).astype(np.float32)

    def compute_loss(weights: FloatArray) -> float:
        row_losses = np.logaddexp(0, negated_signs * (design @ weights))
        prior_loss = prior_precision @ (weights - prior_mean) ** 2 / 2
        return float((row_losses * sample_weights).sum(dtype=float) + prior_loss)

    weights, loss = prior_mean, compute_loss(prior_mean)
    for _ in range(MAX_NEWTON_STEP_COUNT):
        probabilities = compute_sigmoid(design @ weights)
        gradient = design.T @ (sample_weights * (probabilities - is_positive))
        gradient = gradient + prior_precision * (weights - prior_mean)
        curvatures = sample_weights * probabilities * (1 - probabilities)
        hessian = design.T @ (design * curvatures[:, None]) + np.diag(prior_precision)
        step = np.linalg.solve(hessian, gradient).astype(np.float32)
        while (next_loss := compute_loss(weights - step)) > loss and abs(step).max() > 1e-4:
            step /= 2
        improvement = loss - next_loss
        weights, loss = weights - step, next_loss
        if improvement < 1e-4 * loss:
            break
    return weights
