"""The task `tags`: any number of labels for each clip."""

from collections.abc import Sequence

from asc_pipeline.datasets.splits.targets import MultiLabelTrainingSet
from asc_pipeline.models.metrics.detection import DetectionSamples
from asc_pipeline.models.postprocessing.tags import create_tag_prediction, pool_by_maximum
from asc_pipeline.models.postprocessing.thresholds import ClassThresholds
from asc_pipeline.models.postprocessing.timeline import Timeline
from asc_pipeline.models.problem_types import detection_samples, recipe_adaptation
from asc_pipeline.models.problem_types.base import DetectionProblemType
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.predictions import Prediction
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.schemas.scores import DetectionScores


class Tagging(DetectionProblemType):
    """Multi-label classification, scored by mean average precision over clips."""

    task = "tags"
    is_timed = False
    head = "detector"
    metric_abbreviation = "mAP"
    sample_unit = "clips"
    unused_settings = ("svm.*", "detection.step")

    def adapt_recipe(self, recipe: Recipe) -> Recipe:
        """Replace the settings of the SVM and its PCA with the detector's."""
        recipe_adaptation.check_task(recipe, self.task)
        recipe_adaptation.check_no_time_steps(recipe, self.task)
        return recipe_adaptation.adapt_to_detector(recipe, self.task, use_time_steps=False)

    def build_targets(self, clips: Sequence[Clip]) -> MultiLabelTrainingSet:
        """Return a training set with each clip's tags."""
        return MultiLabelTrainingSet.from_clips(clips)

    def decode_predictions(
        self, clip: Clip, timeline: Timeline, thresholds: ClassThresholds, *, per_segment: bool
    ) -> list[Prediction]:
        """Predict each class that reaches its threshold in any segment, or in each segment."""
        if per_segment:
            return [
                create_tag_prediction(clip, time_range, decision, thresholds)
                for time_range, decision in timeline.iterate_rows()
            ]
        decision = pool_by_maximum(timeline)
        return [create_tag_prediction(clip, (clip.start, clip.end), decision, thresholds)]

    def build_samples(
        self, clip: Clip, timeline: Timeline, thresholds: ClassThresholds
    ) -> DetectionSamples:
        """Return one row for the clip."""
        return detection_samples.build_clip_sample(clip, timeline, thresholds)

    def compute_metrics(
        self,
        clips: Sequence[Clip],
        timelines: Sequence[Timeline],
        thresholds: ClassThresholds,
        breakdown_columns: Sequence[str],
    ) -> DetectionScores:
        """Score the tags of each clip."""
        return detection_samples.score_timelines(
            self.build_samples, clips, timelines, thresholds, breakdown_columns
        )
