"""The task `events`: labels with a start and an end."""

from collections.abc import Sequence

from asc_pipeline.datasets.splits.targets import MultiLabelTrainingSet
from asc_pipeline.models.metrics.detection import DetectionSamples
from asc_pipeline.models.postprocessing.events import decode_events
from asc_pipeline.models.postprocessing.thresholds import ClassThresholds
from asc_pipeline.models.postprocessing.timeline import Timeline
from asc_pipeline.models.problem_types import detection_samples, recipe_adaptation
from asc_pipeline.models.problem_types.base import DetectionProblemType
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.predictions import Prediction
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.schemas.scores import DetectionScores


class EventDetection(DetectionProblemType):
    """Sound event detection, scored by mean average precision over one-second intervals."""

    task = "events"
    is_timed = True
    head = "detector"
    metric_abbreviation = "mAP"
    sample_unit = "seconds"
    unused_settings = ("svm.*", "branches.*.network.deviations")

    def adapt_recipe(self, recipe: Recipe) -> Recipe:
        """Use the detector's settings, and keep the time axis of the deep features."""
        recipe_adaptation.check_task(recipe, self.task)
        return recipe_adaptation.adapt_to_detector(recipe, self.task, use_time_steps=True)

    def build_targets(self, clips: Sequence[Clip]) -> MultiLabelTrainingSet:
        """Return a training set with each clip's events."""
        return MultiLabelTrainingSet.from_clips(clips)

    def decode_predictions(
        self, clip: Clip, timeline: Timeline, thresholds: ClassThresholds, *, per_segment: bool
    ) -> list[Prediction]:
        """Return a prediction for each event and each flagged time range, in time order."""
        return decode_events(clip, timeline, thresholds)

    def build_samples(
        self, clip: Clip, timeline: Timeline, thresholds: ClassThresholds
    ) -> DetectionSamples:
        """Return a row for each annotated second of the clip."""
        return detection_samples.build_second_samples(clip, timeline, thresholds)

    def compute_metrics(
        self,
        clips: Sequence[Clip],
        timelines: Sequence[Timeline],
        thresholds: ClassThresholds,
        breakdown_columns: Sequence[str],
    ) -> DetectionScores:
        """Score the events of each clip, second by second."""
        return detection_samples.score_timelines(
            self.build_samples, clips, timelines, thresholds, breakdown_columns
        )
