"""Metrics of single-label classification."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from asc_pipeline.datasets.splits.training_sets import compute_split_units
from asc_pipeline.models.metrics.breakdown import compute_flag_fractions, get_column_values
from asc_pipeline.models.metrics.uncertainty import compute_accuracy_interval
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.scores import ClassScores, Scores, SubsetAccuracy

CALIBRATION_BIN_COUNT = 10
MIN_PROBABILITY = 1e-15  # Keeps the log loss finite.


def score_clips(
    clips: Sequence[Clip],
    probabilities: NDArray[np.floating],
    flag_codes: NDArray[np.int8],
    classes: list[str],
    breakdown_columns: Sequence[str],
) -> Scores:
    """Score the predictions for labelled clips.

    Args:
        clips: The test clips.
        probabilities: Shape (clip, class).
        flag_codes: Shape (clip,). A flagged clip is still scored by its most probable class.
        classes: The name of each column of `probabilities`.
        breakdown_columns: The clip columns for each of whose values the accuracy is reported.
    """
    scores = score_predictions(
        [clip.label or "" for clip in clips],
        probabilities,
        classes=classes,
        groups=compute_split_units(clips),
        breakdowns={column: get_column_values(clips, column) for column in breakdown_columns},
    )
    return scores.model_copy(update={"flagged": compute_flag_fractions(flag_codes)})


def score_predictions(
    labels: Sequence[str],
    probabilities: NDArray[np.floating],
    *,
    classes: Sequence[str],
    groups: Sequence[str],
    breakdowns: Mapping[str, Sequence[str]],
) -> Scores:
    """Score probabilities against true labels.

    Args:
        labels: The true class of each clip.
        probabilities: Shape (clip, class).
        classes: The name of each column of `probabilities`.
        groups: Each clip's group. The confidence interval resamples groups.
        breakdowns: By column name, each clip's value. The accuracy is reported for each value.
    """
    class_indices = {class_name: index for index, class_name in enumerate(classes)}
    true_indices = np.array([class_indices[label] for label in labels])
    predicted_indices = probabilities.argmax(axis=1)
    is_correct = true_indices == predicted_indices
    all_indices = np.arange(len(classes))
    with warnings.catch_warnings(action="ignore"):  # scikit-learn warns of untested classes.
        confusion = metrics.confusion_matrix(true_indices, predicted_indices, labels=all_indices)
        precision, recall, f1, clip_counts = metrics.precision_recall_fscore_support(
            true_indices, predicted_indices, labels=all_indices, zero_division=0
        )
        macro_accuracy = metrics.balanced_accuracy_score(true_indices, predicted_indices)
        macro_f1 = metrics.f1_score(
            true_indices, predicted_indices, average="macro", zero_division=0
        )
        log_loss = metrics.log_loss(
            true_indices, probabilities.astype(float).clip(MIN_PROBABILITY, 1), labels=all_indices
        )
    return Scores(
        clips=len(labels),
        accuracy=is_correct.mean(),
        interval=compute_accuracy_interval(is_correct, groups),
        macro_accuracy=macro_accuracy,
        macro_f1=macro_f1,
        log_loss=log_loss,
        calibration_error=_compute_calibration_error(probabilities.max(axis=1), is_correct),
        per_class={
            class_name: ClassScores(
                clips=clip_counts[index],
                recall=recall[index],
                precision=precision[index],
                f1=f1[index],
            )
            for class_name, index in class_indices.items()
        },
        confusion=confusion.tolist(),
        by={
            column: _compute_accuracy_by_value(column_values, is_correct)
            for column, column_values in breakdowns.items()
        },
    )


def _compute_calibration_error(
    confidences: NDArray[np.floating], is_correct: NDArray[np.bool_]
) -> float:
    """Return the expected calibration error, over confidence bins of equal width."""
    bin_indices = (confidences * CALIBRATION_BIN_COUNT).astype(int)
    bin_errors = np.bincount(
        bin_indices.clip(max=CALIBRATION_BIN_COUNT - 1), weights=confidences - is_correct
    )
    return float(abs(bin_errors).sum() / len(confidences))


def _compute_accuracy_by_value(
    column_values: Sequence[str], is_correct: NDArray[np.bool_]
) -> dict[str, SubsetAccuracy]:
    unique_values, value_indices, clip_counts = np.unique(
        np.array(column_values, object), return_inverse=True, return_counts=True
    )
    accuracies = np.bincount(value_indices, weights=is_correct) / clip_counts
    return {
        value: SubsetAccuracy(clips=clip_count, accuracy=accuracy)
        for value, clip_count, accuracy in zip(unique_values, clip_counts, accuracies, strict=True)
    }
