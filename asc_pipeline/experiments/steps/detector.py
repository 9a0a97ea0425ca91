"""The step that fits the head for tags or events, in place of the SVM."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from asc_pipeline.datasets.splits.targets import MultiLabelTrainingSet, compute_class_targets
from asc_pipeline.datasets.splits.training_sets import sample_by_digest
from asc_pipeline.execution.jobs import JobContext
from asc_pipeline.experiments.steps.fusion import FitFusionHeadStep
from asc_pipeline.experiments.steps.training_features import SegmentIndex, select_segments
from asc_pipeline.extraction.cached_step import StepOutput
from asc_pipeline.models.heads.array_namespace import Float32Array
from asc_pipeline.models.heads.calibration_sets import NO_INNER_FOLD, TrainingSegment
from asc_pipeline.models.heads.projection import Projection
from asc_pipeline.models.heads.serialization import serialize_head
from asc_pipeline.models.heads.windows import compute_window_spans
from asc_pipeline.storage.store import Store
from asc_pipeline.storage.tables import ClipLocation

BLOCK_SEGMENT_COUNT = 64
MIN_CLASS_LANDMARK_COUNT = 10
TRAINING_PROGRESS_FRACTION = 0.7  # Calibration takes the remainder.

type BranchLocations = Sequence[Sequence[ClipLocation]]  # For each branch, the same clips.


@dataclass(frozen=True)
class FitDetectorStep(FitFusionHeadStep):
    """Fits and calibrates a `Detector`. `penalty` is the factor on the default ridge penalty."""

    version = 5

    penalty: float = 1

    @property
    def training_set(self) -> MultiLabelTrainingSet:
        """The fold's training clips, with their tags or events."""
        training_set = self.first_branch.training_set
        assert isinstance(training_set, MultiLabelTrainingSet)
        return training_set

    def get_key_inputs(self) -> list[Any]:
        """Return the shared inputs and `penalty`. The SVM's settings have no effect."""
        return [*self._build_key_inputs([]), "detector", self.penalty]

    def compute(self, store: Store, context: JobContext) -> StepOutput:
        """Stream the segments twice: once to fit, and once to calibrate."""
        from asc_pipeline.models.heads.detector_estimator import (
            MAX_LANDMARK_COUNT,
            DetectorEstimator,
        )

        projections = self._load_projections(store)
        locations = [features.locate_clips(store) for features, _ in self.branches]
        landmarks = None
        if not self.pooling.step:
            indices = self._sample_landmarks(locations[0], MAX_LANDMARK_COUNT)
            sampled_locations = [select_segments(branch, indices) for branch in locations]
            vectors = list(self._iterate_projected_vectors(sampled_locations, projections, context))
            landmarks = np.concatenate(vectors[:: self.pooling.orders])
            del vectors
        original_locations = [branch[: self.first_branch.original_count] for branch in locations]
        estimator = DetectorEstimator(penalty=self.penalty, branch_count=len(self.branches))
        estimator.fit_segments(
            self._iterate_segments(locations, projections, context, for_calibration=False),
            self._iterate_segments(original_locations, projections, context, for_calibration=True),
            landmarks=landmarks,
        )
        classes = self.training_set.classes
        metadata = {"classes": classes, "calibrated": estimator.calibration_count_}
        return serialize_head(estimator.detector_), metadata

    def _iterate_segments(
        self,
        locations: BranchLocations,
        projections: Sequence[Projection],
        context: JobContext,
        *,
        for_calibration: bool,
    ) -> Iterator[TrainingSegment]:
        """Yield the segments at `locations`, which are a prefix of the examples', with targets."""
        training_set, examples = self.training_set, self.first_branch.examples
        inner_fold_by_group = {
            group: inner_fold
            for inner_fold, groups in enumerate(self._select_holdout_groups())
            for group in groups
        }
        vectors = self._iterate_projected_vectors(locations, projections, context)
        for clip_index, (example, location) in enumerate(zip(examples, locations[0], strict=False)):
            completed_fraction = 1 if for_calibration else clip_index / len(examples)
            context.report_progress(TRAINING_PROGRESS_FRACTION * completed_fraction)
            clip = training_set.clips[example.key]
            segment_spans = [
                compute_window_spans(segment, self.pooling.step) for segment in location.segments
            ]
            targets = compute_class_targets(
                clip, np.concatenate(segment_spans), training_set.classes
            )
            is_original = clip_index < self.first_branch.original_count
            clip_weight = np.float32(1 if is_original else self.augmentation_weight)
            weights = clip_weight * np.isfinite(targets).any(1)
            inner_fold = inner_fold_by_group.get(example.unit, NO_INNER_FOLD)
            is_skipped = for_calibration and example.key in self.training_only_keys

            windows = slice(0, 0)
            for spans in segment_spans:
                windows = slice(windows.stop, windows.stop + len(spans))
                for features in islice(vectors, self.pooling.orders):
                    if is_skipped:  # Its vectors must still be consumed.
                        continue
                    yield TrainingSegment(
                        features=features,
                        targets=targets[windows],
                        weights=weights[windows],
                        inner_fold=NO_INNER_FOLD
                        if example.key in self.overlap_keys
                        else inner_fold,
                        clip_index=clip_index,
                        group=example.unit,
                        time_ranges=spans + (clip.start or 0),
                    )

    def _iterate_projected_vectors(
        self, locations: BranchLocations, projections: Sequence[Projection], context: JobContext
    ) -> Iterator[Float32Array]:
        """Yield each segment's (window, component), with the branches concatenated."""
        streams = [
            self._iterate_branch_vectors(index, locations[index], projection, context)
            for index, projection in enumerate(projections)
        ]
        while (blocks := [list(islice(stream, BLOCK_SEGMENT_COUNT)) for stream in streams])[0]:
            projected_blocks = [
                projection.project_features(np.concatenate(block))
                for projection, block in zip(projections, blocks, strict=True)
            ]
            segment_starts = np.cumsum([len(vectors) for vectors in blocks[0]])[:-1]
            yield from np.split(np.hstack(projected_blocks), segment_starts)

    def _sample_landmarks(
        self, locations: Sequence[ClipLocation], target_count: int
    ) -> list[SegmentIndex]:
        """Return a stable sample: some segments of each class, then originals, then augmented.

        It exceeds `target_count` only to hold three segments of each class.
        """
        examples, original_count = self.first_branch.examples, self.first_branch.original_count
        segment_indices = self.first_branch.index_segments(locations)
        original_names = [
            name for name, index in segment_indices.items() if index.clip_index < original_count
        ]
        names_by_class = defaultdict(list)
        for name in original_names:
            example = examples[segment_indices[name].clip_index]
            for label in self.training_set.clips[example.key].classes:
                names_by_class[label].append(name)
        max_count = max(target_count, 3 * len(names_by_class))
        class_quota = min(MIN_CLASS_LANDMARK_COUNT, max_count // max(1, len(names_by_class)))
        ranked_names = [
            name
            for names in names_by_class.values()
            for name in sample_by_digest(names, class_quota)
        ]
        ranked_names += sample_by_digest(original_names, target_count)
        ranked_names += sample_by_digest(segment_indices, target_count)
        selected_names = islice(dict.fromkeys(ranked_names), max_count)
        return sorted(segment_indices[name] for name in selected_names)
