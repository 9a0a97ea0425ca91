"""The task `classes`: exactly one label for each clip."""

from collections.abc import Sequence

import numpy as np

from asc_pipeline.datasets.splits.training_sets import TrainingSet
from asc_pipeline.models.heads.rejection import decide_clip
from asc_pipeline.models.postprocessing.classes import create_class_prediction
from asc_pipeline.models.postprocessing.thresholds import ClassThresholds
from asc_pipeline.models.postprocessing.timeline import Timeline
from asc_pipeline.models.problem_types import recipe_adaptation
from asc_pipeline.models.problem_types.base import ProblemType
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.predictions import Prediction
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.schemas.scores import Scores


class Classification(ProblemType):
    """Single-label classification, scored by accuracy."""

    task = "classes"
    is_multi_label = False
    is_timed = False
    head = "svm"
    metric_abbreviation = "Accuracy"
    sample_unit = "clips"
    unused_settings = ("detection.*",)

    def adapt_recipe(self, recipe: Recipe) -> Recipe:
        """Validate `recipe` and return it unchanged: recipes are written for this task."""
        recipe_adaptation.check_task(recipe, self.task)
        recipe_adaptation.check_no_time_steps(recipe, self.task)
        return recipe

    def build_targets(self, clips: Sequence[Clip]) -> TrainingSet:
        """Return a training set with one label for each clip."""
        return TrainingSet.from_clips(clips)

    def decode_predictions(
        self, clip: Clip, timeline: Timeline, thresholds: ClassThresholds, *, per_segment: bool
    ) -> list[Prediction]:
        """Predict the most probable class of the clip, or of each segment."""
        if per_segment:
            return [
                create_class_prediction(clip, time_range, decision, thresholds)
                for time_range, decision in timeline.iterate_rows()
            ]
        decision = decide_clip(timeline.probabilities, timeline.flag_codes)
        return [create_class_prediction(clip, (clip.start, clip.end), decision, thresholds)]

    def compute_metrics(
        self,
        clips: Sequence[Clip],
        timelines: Sequence[Timeline],
        thresholds: ClassThresholds,
        breakdown_columns: Sequence[str],
    ) -> Scores:
        """Score each clip's most probable class, whatever its threshold."""
        # Imported here because it imports scikit-learn, which prediction does not need.
        from asc_pipeline.models.metrics.classification import score_clips

        unknown_classes = sorted({clip.label or "" for clip in clips} - set(thresholds.classes))
        decisions = [decide_clip(each.probabilities, each.flag_codes) for each in timelines]
        probabilities, flag_codes = map(np.array, zip(*decisions, strict=True))
        return score_clips(
            clips,
            np.pad(probabilities, ((0, 0), (0, len(unknown_classes)))),
            flag_codes,
            [*thresholds.classes, *unknown_classes],
            breakdown_columns,
        )
