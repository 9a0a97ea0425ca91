"""Combine the scored folds of a run on tags or events into its metrics and prediction table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.experiments.references import ScoresRef
from asc_pipeline.experiments.reporting.result_fields import build_result_fields
from asc_pipeline.experiments.steps.scoring import FLAG_CODES_ARRAY_NAME
from asc_pipeline.models.metrics.average_precision import compute_mean_average_precision
from asc_pipeline.models.metrics.detection import DetectionSamples, score_detections
from asc_pipeline.models.postprocessing.thresholds import ClassThresholds, round_thresholds
from asc_pipeline.models.postprocessing.timeline import split_timelines
from asc_pipeline.models.problem_types import DetectionProblemType
from asc_pipeline.models.problem_types.detection_samples import collect_samples
from asc_pipeline.schemas.predictions import FLAGS
from asc_pipeline.storage.artifacts import load_arrays
from asc_pipeline.storage.manifests import Columns, build_manifest_columns
from asc_pipeline.storage.store import Store


@dataclass(frozen=True)
class DetectionOutcome:
    """Every system's predictions on the test clips.

    Attributes:
        classes: The data set's classes.
        samples: By system, the headline first, and then by fold.
    """

    classes: list[str]
    samples: dict[str, dict[str, DetectionSamples]]

    def build_score_fields(self, breakdown_columns: Sequence[str]) -> dict[str, Any]:
        """Return the fields of a `Result` that hold scores."""
        pooled_samples = {
            system_name: DetectionSamples.concatenate_samples(list(samples_by_fold.values()))
            for system_name, samples_by_fold in self.samples.items()
        }
        fold_scores = {
            system_name: {
                fold_name: _score_samples(samples)
                for fold_name, samples in samples_by_fold.items()
                if samples.targets.any()
            }
            for system_name, samples_by_fold in self.samples.items()
        }
        system_scores = {name: _score_samples(samples) for name, samples in pooled_samples.items()}
        headline_samples = next(iter(pooled_samples.values()))
        scores = score_detections(headline_samples, self.classes, breakdown_columns)
        return build_result_fields(scores, system_scores, fold_scores)

    def build_prediction_table(self) -> Columns:
        """Return the headline's predictions: a row for each test clip or, for events, second."""
        samples_by_fold = next(iter(self.samples.values()))
        samples = DetectionSamples.concatenate_samples(list(samples_by_fold.values()))
        fold_row_counts = [len(fold_samples.clips) for fold_samples in samples_by_fold.values()]
        true_classes = self._list_classes_by_row(samples.targets)
        predicted_classes = self._list_classes_by_row(samples.decisions)

        # Without this, each second's row would repeat all events of its clip.
        stripped_clips = {id(clip): clip._replace(events=None) for clip in samples.clips}
        table = build_manifest_columns([stripped_clips[id(clip)] for clip in samples.clips])
        if samples.start_seconds is not None:
            table["start"] = samples.start_seconds.astype(float).tolist()
            table["end"] = (samples.start_seconds + 1.0).tolist()
        if not samples.is_annotated.all():
            table["unknown_classes"] = self._list_classes_by_row(~samples.is_annotated)
        probability_columns = {
            f"p({class_name})": samples.probabilities[:, index].tolist()
            for index, class_name in enumerate(self.classes)
        }
        return table | {
            "label": list(map(";".join, true_classes)),
            "fold": np.repeat(list(samples_by_fold), fold_row_counts).tolist(),
            "predicted": list(map(";".join, predicted_classes)),
            "confidence": samples.probabilities.max(axis=1).tolist(),
            "flag": [FLAGS[code] for code in samples.flag_codes],
            "classes": true_classes,
            "predicted_classes": predicted_classes,
            **probability_columns,
        }

    def _list_classes_by_row(self, mask: NDArray[np.bool_]) -> list[list[str]]:
        """Return the class names that each row of `mask`, shape (row, class), selects."""
        return [list(compress(self.classes, row)) for row in mask.tolist()]


def read_detection_outcome(
    scored_folds: Sequence[ScoresRef], problem_type: DetectionProblemType, store: Store
) -> DetectionOutcome:
    """Read each fold's stored scores, and apply the thresholds fitted to its own training set."""
    context = scored_folds[0].context
    classes, step_seconds = context.dataset.classes, context.recipe.pooling.step
    samples: dict[str, dict[str, DetectionSamples]] = defaultdict(dict)
    for scored_fold in scored_folds:
        fold_models, clip_keys = scored_fold.fold_models, scored_fold.clip_keys
        test_clips = context.fold_plan.folds[scored_fold.fold].test
        clips_by_key = {clip.key: clip for clip in test_clips}
        arrays = load_arrays(store.url, scored_fold.artifact.blob)
        locations = store.get_table(fold_models.statistics_embedder.key).locate_clips(clip_keys)
        for system in scored_fold.systems:
            timelines = split_timelines(
                [clips_by_key[key] for key in clip_keys],
                [location.segments for location in locations],
                arrays[system.name],
                arrays[FLAG_CODES_ARRAY_NAME],
                step_seconds,
            )
            timelines_by_key = dict(zip(clip_keys, timelines, strict=True))
            detector_arrays = load_arrays(store.url, fold_models.heads[system.name].blob)
            thresholds = round_thresholds(detector_arrays["thresholds"])
            samples[system.name][scored_fold.fold] = collect_samples(
                problem_type.build_samples,
                test_clips,
                [timelines_by_key[clip.key] for clip in test_clips],
                ClassThresholds(fold_models.classes, thresholds),
                classes,
            )
    return DetectionOutcome(classes, dict(samples))


def _score_samples(samples: DetectionSamples) -> float:
    return compute_mean_average_precision(
        samples.targets, samples.probabilities, samples.is_annotated
    )
