"""Classification and detection scores."""

from typing import Any

from pydantic import Field

from asc_pipeline.schemas.base import Schema
from asc_pipeline.schemas.confusions import Confusion
from asc_pipeline.schemas.predictions import Flag


class ClassScores(Schema):
    """The metrics of one class in single-label classification."""

    clips: int
    recall: float
    precision: float
    f1: float

    @property
    def headline(self) -> float | None:
        """Return the class's accuracy, or None if it has no test clips."""
        return self.recall if self.clips else None


class SubsetAccuracy(Schema):
    """The accuracy on the clips that have one value in a column."""

    clips: int
    accuracy: float


class Scores(Schema):
    """The metrics of single-label classification, on clips outside the training set."""

    clips: int
    accuracy: float
    interval: tuple[float, float] = Field(description="The 95% interval, from a group bootstrap")
    macro_accuracy: float
    macro_f1: float
    log_loss: float
    calibration_error: float
    per_class: dict[str, ClassScores]
    confusion: list[list[int]] = Field(
        description="Indexed [true][predicted], ordered as per_class"
    )
    by: dict[str, dict[str, SubsetAccuracy]] = {}
    flagged: dict[Flag, float] = Field(
        {}, description="Fractions of the clips. They are still scored by their most probable class"
    )

    def get_metrics(self) -> dict[str, float]:
        """Return the metrics that a promotion checks for regression, the headline first."""
        return {"accuracy": self.accuracy, "macro accuracy": self.macro_accuracy}


class LabelScores(Schema):
    """The metrics of one class of tags or events."""

    positives: int = Field(description="Clips with the tag, or seconds with the event")
    average_precision: float | None = Field(description="None if there are no positives")
    threshold: float = Field(description="In a run, the mean over the folds")
    precision: float
    recall: float
    f1: float
    false_alarms_per_hour: float | None = Field(None, description="Events that overlap no true one")
    curve: list[float] = Field(description="The best precision at a recall of 0, 0.05, ... 1")

    @property
    def headline(self) -> float | None:
        """Return the class's average precision, or None if it has no positives."""
        return self.average_precision


class DetectionScores(Schema):
    """The metrics of tags, over clips, or of events, over one-second intervals."""

    clips: int
    mean_average_precision: float = Field(description="Over the classes that were tested")
    interval: tuple[float, float] = Field(description="The 95% interval, from a group bootstrap")
    precision: float = Field(description="Micro-averaged, as are recall and f1")
    recall: float
    f1: float
    macro_f1: float
    log_loss: float
    calibration_error: float = Field(description="Where the probability is 0.1 or more")
    false_alarms_per_hour: float | None = None
    per_class: dict[str, LabelScores]
    confusions: list[Confusion] = Field([], description="The most frequent first")
    by: dict[str, dict[str, float]] = Field({}, description="F1, by a column's value")
    flagged: dict[Flag, float] = Field(
        {}, description="Fractions of the rows. They have no detections"
    )

    def get_metrics(self) -> dict[str, float]:
        """Return the metrics that a promotion checks for regression, the headline first."""
        return {"mean average precision": self.mean_average_precision, "F1": self.f1}


def get_headline(scores: Scores | DetectionScores) -> tuple[str, float]:
    """Return the name and the value of the primary metric."""
    return next(iter(scores.get_metrics().items()))


def build_headline_field(scores: Scores | DetectionScores) -> dict[str, Any]:
    """Return the primary metric as a field of a `Result` or an `Evaluation`."""
    name, value = get_headline(scores)
    return {name.replace(" ", "_"): value}


class StressTestScores(Schema):
    """The accuracy and flagged fraction of sampled test clips, under one audio perturbation."""

    clips: int
    accuracy: float
    flagged: float
