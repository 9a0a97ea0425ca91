"""A problem type together with the thresholds at which one model's classes are predicted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.models.heads.detector import Detector
from asc_pipeline.models.postprocessing.thresholds import ClassThresholds, resolve_thresholds
from asc_pipeline.models.postprocessing.timeline import Timeline
from asc_pipeline.models.problem_types.base import ProblemType
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.decision_options import DecisionOptions
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.predictions import Prediction
from asc_pipeline.schemas.scores import DetectionScores, Scores


@dataclass(frozen=True)
class DecisionRule:
    """The rule that converts a model's probabilities to labels.

    Attributes:
        problem_type: The model's problem type.
        classes: The model's classes.
        thresholds: The minimum probability at which each class is predicted, shape (class,).
    """

    problem_type: ProblemType
    classes: Sequence[str]
    thresholds: NDArray[np.floating]

    @classmethod
    def from_options(
        cls,
        problem_type: ProblemType,
        classes: Sequence[str],
        detector: Detector | None,
        options: DecisionOptions,
    ) -> tuple[Self, list[Diagnostic]]:
        """Return the rule that `options` select, and its diagnostics. See `resolve_thresholds`."""
        thresholds, diagnostics = resolve_thresholds(classes, detector, options)
        return cls(problem_type, classes, thresholds), diagnostics

    def decode_predictions(
        self, clip: Clip, scores: Timeline, *, timeline: bool
    ) -> list[Prediction]:
        """Return the clip's predictions: one for each segment if `timeline` is set."""
        thresholds = ClassThresholds(self.classes, self.thresholds)
        return self.problem_type.decode_predictions(clip, scores, thresholds, per_segment=timeline)

    def compute_metrics(
        self, clips: Sequence[Clip], timelines: Sequence[Timeline], breakdown_columns: Sequence[str]
    ) -> Scores | DetectionScores:
        """Score labelled clips. See `ProblemType.compute_metrics`."""
        thresholds = ClassThresholds(self.classes, self.thresholds)
        return self.problem_type.compute_metrics(clips, timelines, thresholds, breakdown_columns)
