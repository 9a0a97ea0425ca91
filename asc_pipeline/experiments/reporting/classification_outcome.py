"""Combine the scored folds of a single-label run into its accuracies and prediction table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.experiments.references import ScoresRef
from asc_pipeline.experiments.reporting.result_fields import build_result_fields
from asc_pipeline.experiments.steps.scoring import FLAG_CODES_ARRAY_NAME
from asc_pipeline.models.heads.rejection import FlagCodes
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.predictions import FLAGS
from asc_pipeline.schemas.recipe import System
from asc_pipeline.schemas.scores import StressTestScores
from asc_pipeline.schemas.spectrograms import STRESS_CONDITIONS
from asc_pipeline.storage.artifacts import load_arrays
from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.manifests import Columns, build_manifest_columns

UNPERTURBED_CONDITION = "as recorded"


class AccuracyCounts(NamedTuple):
    """The numerator and denominator of an accuracy: clips or, for the rule `patch`, patches."""

    correct_count: float
    total_count: float


@dataclass(frozen=True)
class ClassificationOutcome:
    """The headline system's predictions, with a row for each pair of a fold and a test clip.

    Attributes:
        classes: The data set's classes, sorted.
        clips: The clip of each row.
        fold_names: The fold of each row.
        probabilities: Shape (row, class).
        flag_codes: Shape (row,).
        accuracy_counts: By system, the headline first, and then by fold.
        stress_scores: The headline's scores by stress condition.
    """

    classes: list[str]
    clips: list[Clip]
    fold_names: list[str]
    probabilities: NDArray[np.float32]
    flag_codes: FlagCodes
    accuracy_counts: dict[str, dict[str, AccuracyCounts]]
    stress_scores: dict[str, StressTestScores] = field(default_factory=dict)

    def build_score_fields(self, breakdown_columns: Sequence[str]) -> dict[str, Any]:
        """Return the fields of a `Result` that hold scores."""
        from asc_pipeline.models.metrics.classification import score_clips

        scores = score_clips(
            self.clips, self.probabilities, self.flag_codes, self.classes, breakdown_columns
        )
        system_accuracies, fold_accuracies = {}, {}
        for system_name, counts_by_fold in self.accuracy_counts.items():
            correct_count, total_count = np.sum(list(counts_by_fold.values()), axis=0)
            system_accuracies[system_name] = float(correct_count / total_count)
            fold_accuracies[system_name] = {
                fold_name: counts.correct_count / counts.total_count
                for fold_name, counts in counts_by_fold.items()
            }
        result_fields = build_result_fields(scores, system_accuracies, fold_accuracies)
        return result_fields | {"robustness": self.stress_scores}

    def build_prediction_table(self) -> Columns:
        """Return each row's manifest columns, fold, prediction and probabilities."""
        probability_columns = {
            f"p({class_name})": self.probabilities[:, index].tolist()
            for index, class_name in enumerate(self.classes)
        }
        return build_manifest_columns(self.clips) | {
            "fold": self.fold_names,
            "predicted": [self.classes[index] for index in self.probabilities.argmax(axis=1)],
            "confidence": self.probabilities.max(axis=1).tolist(),
            "flag": [FLAGS[code] for code in self.flag_codes],
            **probability_columns,
        }


def read_classification_outcome(
    scored_folds: Sequence[ScoresRef], store_url: str
) -> ClassificationOutcome:
    """Read the stored scores of each fold, and pair them with the labels of its test clips."""
    context = scored_folds[0].context
    classes = sorted({clip.label or "" for clip in context.dataset.clips})
    class_indices = {class_name: index for index, class_name in enumerate(classes)}
    fold_arrays = objects.map_concurrently(
        lambda scored_fold: load_arrays(store_url, scored_fold.artifact.blob),
        scored_folds,
        storage_url=store_url,
    )
    clips, fold_names, headline_scores, flag_codes = [], [], [], []
    accuracy_counts: dict[str, dict[str, AccuracyCounts]] = defaultdict(dict)
    for scored_fold, arrays in zip(scored_folds, fold_arrays, strict=True):
        fold = context.fold_plan.folds[scored_fold.fold]
        # Identical clips share a key, and a fold's model may lack some classes.
        row_by_key = {key: index for index, key in enumerate(fold.test_keys)}
        row_indices = [row_by_key[clip.key] for clip in fold.test]
        column_indices = [class_indices[name] for name in scored_fold.fold_models.classes]
        true_indices = np.array([class_indices[clip.label or ""] for clip in fold.test])
        for system in scored_fold.systems:
            scores = np.zeros((len(row_indices), len(classes)), np.float32)
            scores[:, column_indices] = arrays[system.name][row_indices]
            accuracy_counts[system.name][fold.name] = _count_correct(system, scores, true_indices)
            if system == scored_fold.systems[0]:
                headline_scores.append(scores)
        flag_codes.append(arrays[FLAG_CODES_ARRAY_NAME][row_indices])
        clips += fold.test
        fold_names += [fold.name] * len(row_indices)
    outcome = ClassificationOutcome(
        classes,
        clips,
        fold_names,
        np.concatenate(headline_scores),
        np.concatenate(flag_codes),
        dict(accuracy_counts),
    )
    return replace(outcome, stress_scores=_score_stress_test(scored_folds, outcome, store_url))


def _count_correct(
    system: System, scores: NDArray[np.float32], true_indices: NDArray[np.integer]
) -> AccuracyCounts:
    """Count correct clips or, under the rule `patch`, whose scores are patch counts, patches."""
    if system.rule == "patch":
        correct_patch_counts = scores[np.arange(len(scores)), true_indices]
        return AccuracyCounts(
            float(correct_patch_counts.sum(dtype=float)), float(scores.sum(dtype=float))
        )
    return AccuracyCounts(float((scores.argmax(axis=1) == true_indices).sum()), len(scores))


def _score_stress_test(
    scored_folds: Sequence[ScoresRef], outcome: ClassificationOutcome, store_url: str
) -> dict[str, StressTestScores]:
    """Score the headline on the stress test's clips, unperturbed and under each condition."""
    row_keys = zip(outcome.fold_names, (clip.key for clip in outcome.clips), strict=True)
    row_indices = {row_key: index for index, row_key in enumerate(row_keys)}
    shape = (-1, len(STRESS_CONDITIONS))
    is_correct, is_flagged = [], []  # Shape (clip, condition)
    for stressed_fold in filter(None, (scored_fold.stressed for scored_fold in scored_folds)):
        arrays = load_arrays(store_url, stressed_fold.artifact.blob)
        predicted_indices = arrays[stressed_fold.systems[0].name].argmax(axis=1)
        predicted_labels = np.array(stressed_fold.fold_models.classes)[predicted_indices].reshape(
            shape
        )
        for clip_key, stressed_labels, stressed_codes in zip(
            stressed_fold.clip_keys,
            predicted_labels,
            arrays[FLAG_CODES_ARRAY_NAME].reshape(shape),
            strict=True,
        ):
            row_index = row_indices[stressed_fold.fold, clip_key]
            true_label = outcome.clips[row_index].label
            unperturbed_label = outcome.classes[outcome.probabilities[row_index].argmax()]
            is_correct.append(
                [label == true_label for label in (unperturbed_label, *stressed_labels)]
            )
            is_flagged.append(
                [code > 0 for code in (outcome.flag_codes[row_index], *stressed_codes)]
            )
    if not is_correct:
        return {}
    accuracies, flagged_fractions = np.mean(is_correct, axis=0), np.mean(is_flagged, axis=0)
    return {
        condition: StressTestScores(
            clips=len(is_correct), accuracy=accuracies[index], flagged=flagged_fractions[index]
        )
        for index, condition in enumerate([UNPERTURBED_CONDITION, *STRESS_CONDITIONS])
    }
