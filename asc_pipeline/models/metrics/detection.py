"""Metrics of tags and events: an independent binary decision for each row and class."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.datasets.splits.training_sets import compute_split_units
from asc_pipeline.errors import InputError
from asc_pipeline.models.metrics.average_precision import (
    BoolMatrix,
    FloatArray,
    compute_average_precision_interval,
)
from asc_pipeline.models.metrics.breakdown import compute_flag_fractions, get_column_values
from asc_pipeline.models.metrics.confusions import count_confusions
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.scores import DetectionScores, LabelScores

CURVE_RECALLS = np.linspace(0, 1, 21)
CALIBRATION_BIN_COUNT = 10
MIN_CALIBRATED_PROBABILITY = 0.1  # The many cells below it would dominate the calibration error.
MIN_LIKELIHOOD = 1e-7  # Keeps the log loss finite.
SECONDS_PER_HOUR = 3600


class DetectionSamples(NamedTuple):
    """Targets and predictions, with a row for each test clip or, for events, for each second.

    Attributes:
        clips: The clip of each row.
        targets: Whether the class is present, shape (row, class). False where not annotated.
        probabilities: Shape (row, class).
        decisions: Whether the class was detected, shape (row, class).
        flag_codes: Shape (row,).
        thresholds: Shape (clip, class); NaN where the clip's model lacked the class.
        is_annotated: Whether the labels cover the class, shape (row, class).
        false_alarm_counts: For events, the false events that start in the row, shape (row, class).
        start_seconds: For events, the start of the row in its file, shape (row,).
    """

    clips: list[Clip]
    targets: BoolMatrix
    probabilities: FloatArray
    decisions: BoolMatrix
    flag_codes: NDArray[np.integer]
    thresholds: FloatArray
    is_annotated: BoolMatrix
    false_alarm_counts: NDArray[np.integer] | None = None
    start_seconds: NDArray[np.integer] | None = None

    @classmethod
    def concatenate_samples(cls, batches: Sequence[DetectionSamples]) -> DetectionSamples:
        """Concatenate the rows of `batches`, which have the same classes."""
        clip_lists, *array_fields = zip(*batches, strict=True)
        arrays: Any = [
            None if field_arrays[0] is None else np.concatenate(field_arrays)
            for field_arrays in array_fields
        ]
        return cls([clip for clips in clip_lists for clip in clips], *arrays)


def score_detections(
    samples: DetectionSamples, classes: Sequence[str], breakdown_columns: Sequence[str]
) -> DetectionScores:
    """Score `samples`, ignoring the cells that are not annotated.

    Args:
        samples: The rows to score.
        classes: The name of each column of `samples`.
        breakdown_columns: The clip columns for each of whose values F1 is reported.

    Raises:
        InputError: If there is no positive target.
    """
    targets, probabilities = samples.targets, samples.probabilities
    if not targets.any():
        raise InputError("None of the tested clips has a label, so nothing can be scored.")
    decisions = samples.decisions & samples.is_annotated
    per_class = {name: _score_class(samples, index) for index, name in enumerate(classes)}
    tested_scores = [scores for scores in per_class.values() if scores.positives]
    mean_average_precision = float(
        np.mean([scores.average_precision or 0 for scores in tested_scores])
    )
    groups = compute_split_units(samples.clips)
    likelihoods = np.where(targets, probabilities, 1 - probabilities).clip(min=MIN_LIKELIHOOD)
    false_alarm_rate = None
    if samples.false_alarm_counts is not None:
        annotated_seconds = samples.is_annotated.sum(axis=0).clip(min=1)
        class_rates = samples.false_alarm_counts.sum(axis=0) / annotated_seconds
        false_alarm_rate = SECONDS_PER_HOUR * class_rates.sum()
    return DetectionScores(
        clips=len(samples.thresholds),
        mean_average_precision=mean_average_precision,
        interval=compute_average_precision_interval(
            mean_average_precision, targets, probabilities, samples.is_annotated, groups
        ),
        **_compute_precision_recall_f1(targets, decisions),
        macro_f1=np.mean([scores.f1 for scores in tested_scores]),
        log_loss=-np.log(likelihoods[samples.is_annotated]).mean(dtype=float),
        calibration_error=_compute_calibration_error(samples),
        false_alarms_per_hour=false_alarm_rate,
        per_class=per_class,
        confusions=count_confusions(targets, decisions, classes),
        by={
            column: _compute_f1_by_value(
                get_column_values(samples.clips, column), targets, decisions
            )
            for column in breakdown_columns
        },
        flagged=compute_flag_fractions(samples.flag_codes),
    )


def _score_class(samples: DetectionSamples, class_index: int) -> LabelScores:
    """Score one class on the rows in which it is annotated."""
    from sklearn.metrics import precision_recall_curve  # Prediction does not need scikit-learn.

    cells = samples.is_annotated[:, class_index], class_index
    targets = samples.targets[cells]
    average_precision, curve = None, []
    if targets.any():
        precisions, recalls, _ = precision_recall_curve(targets, samples.probabilities[cells])
        # The last point, at recall 0, has no threshold.
        average_precision = -np.diff(recalls) @ precisions[:-1]
        curve = [
            round(precisions[:-1][recalls[:-1] >= min_recall - 1e-9].max(), 3)
            for min_recall in CURVE_RECALLS
        ]
    false_alarm_rate = None
    if samples.false_alarm_counts is not None:
        false_alarm_count = samples.false_alarm_counts[cells].sum()
        false_alarm_rate = SECONDS_PER_HOUR * false_alarm_count / max(1, len(targets))
    thresholds = samples.thresholds[:, class_index]
    finite_thresholds = thresholds[np.isfinite(thresholds)]
    return LabelScores(
        positives=targets.sum(),
        average_precision=average_precision,
        threshold=finite_thresholds.mean() if len(finite_thresholds) else 1,
        **_compute_precision_recall_f1(targets, samples.decisions[cells]),
        false_alarms_per_hour=false_alarm_rate,
        curve=curve,
    )


def _compute_precision_recall_f1(targets: BoolMatrix, decisions: BoolMatrix) -> dict[str, Any]:
    """Return micro-averaged scores by field name; 0 where a denominator is 0."""
    true_positives = int((targets & decisions).sum())
    predicted_positives, actual_positives = int(decisions.sum()), int(targets.sum())
    return {
        "precision": true_positives / max(1, predicted_positives),
        "recall": true_positives / max(1, actual_positives),
        "f1": 2 * true_positives / max(1, predicted_positives + actual_positives),
    }


def _compute_calibration_error(samples: DetectionSamples) -> float:
    """Return the expected calibration error of the cells above `MIN_CALIBRATED_PROBABILITY`."""
    is_included = (samples.probabilities >= MIN_CALIBRATED_PROBABILITY) & samples.is_annotated
    probabilities = samples.probabilities[is_included]
    bin_indices = (probabilities * CALIBRATION_BIN_COUNT).astype(int)
    bin_errors = np.bincount(bin_indices, weights=probabilities - samples.targets[is_included])
    return float(abs(bin_errors).sum() / max(1, len(probabilities)))


def _compute_f1_by_value(
    column_values: Sequence[str], targets: BoolMatrix, decisions: BoolMatrix
) -> dict[str, float]:
    """Return the micro-averaged F1 of the rows with each value, where it is defined."""
    unique_values, value_indices = np.unique(np.array(column_values, object), return_inverse=True)
    true_positives = np.bincount(value_indices, weights=(targets & decisions).sum(axis=1))
    denominators = np.bincount(value_indices, weights=targets.sum(axis=1) + decisions.sum(axis=1))
    return {
        value: 2 * true_positives[index] / denominators[index]
        for index, value in enumerate(unique_values)
        if denominators[index]
    }
