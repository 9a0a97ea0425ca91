"""Mean average precision, with its confidence interval and a paired test.

In every function, `targets`, `probabilities` and `is_annotated` have the shape (row, class), and
`groups` has the group of each row. scikit-learn is imported lazily: prediction does not need it.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.models.metrics.uncertainty import (
    INTERVAL_QUANTILES,
    SIGNIFICANCE_LEVEL,
    compute_p_value,
)
from asc_pipeline.schemas.results import Difference

BoolMatrix = NDArray[np.bool_]
FloatArray = NDArray[np.floating]

RESAMPLE_COUNT = 400
MAX_GROUP_COUNT = 5_000  # Further groups are merged with these, to bound the bootstrap's memory.
MAX_SCORE_LEVEL_COUNT = 64


def compute_mean_average_precision(
    targets: BoolMatrix, probabilities: FloatArray, is_annotated: BoolMatrix
) -> float:
    """Average over the classes that have a positive, each on its annotated rows; 0 if none has."""
    from sklearn.metrics import average_precision_score

    average_precisions = []
    for class_index in np.flatnonzero(targets.any(axis=0)):
        cells = is_annotated[:, class_index], class_index
        average_precisions.append(average_precision_score(targets[cells], probabilities[cells]))
    return float(np.mean(average_precisions)) if average_precisions else 0


def compute_average_precision_interval(
    estimate: float,
    targets: BoolMatrix,
    probabilities: FloatArray,
    is_annotated: BoolMatrix,
    groups: Sequence[str],
) -> tuple[float, float]:
    """Return the 95% bootstrap interval around `estimate`, the mean average precision."""
    deviations = _bootstrap_deviations(targets, probabilities, is_annotated, groups)
    lower_bound, upper_bound = estimate + _compute_interval_offsets(deviations, groups)
    return max(0, min(lower_bound, estimate)), min(1, max(upper_bound, estimate))


def compare_average_precision(
    targets: BoolMatrix,
    first_probabilities: FloatArray,
    second_probabilities: FloatArray,
    groups: Sequence[str],
    is_annotated: BoolMatrix | None = None,
) -> Difference:
    """Compare two models' mean average precision on the same rows, with a paired bootstrap."""
    if is_annotated is None:
        is_annotated = np.ones_like(targets)
    first_score = compute_mean_average_precision(targets, first_probabilities, is_annotated)
    second_score = compute_mean_average_precision(targets, second_probabilities, is_annotated)
    difference = second_score - first_score
    # Both calls use the same seed, so their resamples are paired.
    first_deviations = _bootstrap_deviations(targets, first_probabilities, is_annotated, groups)
    second_deviations = _bootstrap_deviations(targets, second_probabilities, is_annotated, groups)
    deviations = second_deviations - first_deviations
    min_p_value = 2.0 ** (1 - len(set(groups)))  # That of a sign test in which all groups agree.
    p_value = max(compute_p_value(deviations, difference), min_p_value)
    return Difference(
        measure="mean average precision",
        clips=len(targets),
        accuracies=(first_score, second_score),
        difference=difference,
        interval=tuple((difference + _compute_interval_offsets(deviations, groups)).clip(-1, 1)),
        p_value=p_value,
        significant=p_value < SIGNIFICANCE_LEVEL,
    )


def _compute_interval_offsets(deviations: FloatArray, groups: Sequence[str]) -> FloatArray:
    """Return the bounds of the central 95% of `deviations`."""
    if len(set(groups)) > 1:
        return np.quantile(deviations, INTERVAL_QUANTILES)
    # One group gives no estimate of the variance between groups, so any value is possible.
    return np.array([-2.0, 2.0])


def _bootstrap_deviations(
    targets: BoolMatrix, probabilities: FloatArray, is_annotated: BoolMatrix, groups: Sequence[str]
) -> FloatArray:
    """Return each group resample's mean average precision, minus their median.

    Scores are quantised to levels, so that a group is one histogram whatever its row count, and a
    resample is a weighted sum of histograms.
    """
    group_indices = np.unique(np.array(groups), return_inverse=True)[1] % MAX_GROUP_COUNT
    group_count = group_indices.max() + 1
    group_weights = (
        np.random.default_rng(0)
        .multinomial(group_count, np.full(group_count, 1 / group_count), RESAMPLE_COUNT)
        .astype(np.float32)
    )

    def resample_histogram(
        level_indices: NDArray[np.intp], level_count: int, is_counted: BoolMatrix
    ) -> FloatArray:
        """Count the rows in `is_counted` by (resample, level)."""
        cell_indices = group_indices * level_count + level_indices
        histograms = np.bincount(cell_indices, is_counted, minlength=group_count * level_count)
        return group_weights @ histograms.reshape(group_count, level_count).astype(np.float32)

    precision_sums, class_counts = np.zeros(RESAMPLE_COUNT), np.zeros(RESAMPLE_COUNT)
    level_quantiles = np.linspace(0, 1, MAX_SCORE_LEVEL_COUNT)
    for class_index in np.flatnonzero(targets.any(axis=0)):
        is_positive = targets[:, class_index]
        negated_scores = -probabilities[:, class_index]  # Level 0 has the highest scores.
        edges = np.unique(np.quantile(negated_scores[is_positive], level_quantiles, method="lower"))
        level_indices, level_count = np.searchsorted(edges, negated_scores), len(edges) + 1
        positive_counts = resample_histogram(level_indices, level_count, is_positive)
        row_counts = resample_histogram(level_indices, level_count, is_annotated[:, class_index])
        true_positives = positive_counts.cumsum(axis=1)
        predicted_positives = row_counts.cumsum(axis=1).clip(min=1)
        weighted_precisions = positive_counts * true_positives / predicted_positives
        precision_sums += weighted_precisions.sum(axis=1) / positive_counts.sum(axis=1).clip(min=1)
        class_counts += positive_counts.any(axis=1)
    has_positives = class_counts > 0
    resampled_scores = precision_sums[has_positives] / class_counts[has_positives]
    return resampled_scores - np.median(resampled_scores)
