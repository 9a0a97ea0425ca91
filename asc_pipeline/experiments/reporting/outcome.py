"""Combine the scored folds of a run into its metrics and its prediction table."""

from collections.abc import Sequence

from asc_pipeline.experiments.references import ScoresRef
from asc_pipeline.experiments.reporting.classification_outcome import (
    ClassificationOutcome,
    read_classification_outcome,
)
from asc_pipeline.experiments.reporting.detection_outcome import (
    DetectionOutcome,
    read_detection_outcome,
)
from asc_pipeline.models.problem_types import DetectionProblemType, get_problem_type
from asc_pipeline.storage.store import Store

Outcome = ClassificationOutcome | DetectionOutcome


def read_outcome(folds: Sequence[ScoresRef], store: Store) -> Outcome:
    """Read the stored scores of `folds`, and pair them with the labels of the test clips."""
    problem_type = get_problem_type(folds[0].fold_models.task)
    if isinstance(problem_type, DetectionProblemType):
        return read_detection_outcome(folds, problem_type, store)
    return read_classification_outcome(folds, store.url)
