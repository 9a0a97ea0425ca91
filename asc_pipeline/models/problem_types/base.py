"""The interface that every problem type implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal

from asc_pipeline.datasets.splits.training_sets import TrainingSet
from asc_pipeline.models.metrics.detection import DetectionSamples
from asc_pipeline.models.postprocessing.thresholds import ClassThresholds
from asc_pipeline.models.postprocessing.timeline import Timeline
from asc_pipeline.schemas.base import Task
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.predictions import Prediction
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.schemas.scores import DetectionScores, Scores

HeadKind = Literal["svm", "detector"]


class ProblemType(ABC):
    """What a model predicts for a clip, and how it is trained and scored. It has no state.

    Other code calls these methods or reads these attributes, and never compares `task`.

    Inference imports this package and must not import the training steps, which are in a higher
    layer. A problem type therefore only declares its `head`, and
    `experiments.steps.head.create_head_step` creates the step that fits it.

    Attributes:
        task: The name in recipes, records and `--task`.
        is_multi_label: Whether a clip has any number of labels, each with its own threshold,
            rather than exactly one. Its scores are then `DetectionScores`.
        is_timed: Whether labels and predictions are events, with their own start and end.
        head: The model that maps deep features to probabilities.
        metric_abbreviation: The headline metric, as a table heading.
        sample_unit: What the metrics count, in the plural.
        unused_settings: Glob patterns of the dotted recipe keys that have no effect.
    """

    task: ClassVar[Task]
    is_multi_label: ClassVar[bool]
    is_timed: ClassVar[bool]
    head: ClassVar[HeadKind]
    metric_abbreviation: ClassVar[str]
    sample_unit: ClassVar[str]
    unused_settings: ClassVar[tuple[str, ...]]

    @abstractmethod
    def adapt_recipe(self, recipe: Recipe) -> Recipe:
        """Return `recipe` as a run of this type uses it. An adapted recipe is returned unchanged.

        Raises:
            InputError: If the recipe is for another task, or has an incompatible setting.
        """

    @abstractmethod
    def build_targets(self, clips: Sequence[Clip]) -> TrainingSet:
        """Return the training set of `clips`, with the labels that the head is fitted to."""

    @abstractmethod
    def decode_predictions(
        self, clip: Clip, timeline: Timeline, thresholds: ClassThresholds, *, per_segment: bool
    ) -> list[Prediction]:
        """Convert a clip's probabilities over time to predictions.

        Args:
            clip: The clip that `timeline` belongs to.
            timeline: Its probabilities, with columns in the order of `thresholds.classes`.
            thresholds: The minimum probability at which each class is predicted.
            per_segment: Return a prediction for each segment instead of one for the clip. A timed
                problem type ignores it, and returns one for each event or flagged time range.
        """

    @abstractmethod
    def compute_metrics(
        self,
        clips: Sequence[Clip],
        timelines: Sequence[Timeline],
        thresholds: ClassThresholds,
        breakdown_columns: Sequence[str],
    ) -> Scores | DetectionScores:
        """Score labelled clips. A label that is not among the model's classes counts as an error.

        Args:
            clips: The test clips.
            timelines: The probabilities of each clip.
            thresholds: The model's classes and their thresholds.
            breakdown_columns: The clip columns for each of whose values a score is also reported.
        """


class DetectionProblemType(ProblemType):
    """A problem type that is scored as an independent binary decision for each class.

    Each fold of a run has its own thresholds, so a run pools the folds' samples and then scores
    them, where `compute_metrics` scores one model.
    """

    is_multi_label = True

    @abstractmethod
    def build_samples(
        self, clip: Clip, timeline: Timeline, thresholds: ClassThresholds
    ) -> DetectionSamples:
        """Return the targets and decisions of one test clip, with a row for each `sample_unit`."""
