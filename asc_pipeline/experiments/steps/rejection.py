"""The step that fits the flags `silent` and `unfamiliar` to a fold's training clips."""

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from asc_pipeline.datasets.splits.training_sets import Example, sample_by_digest
from asc_pipeline.execution.jobs import JobContext
from asc_pipeline.experiments.steps.fusion import require_finite_features
from asc_pipeline.experiments.steps.pooled_features import iterate_pooled_features
from asc_pipeline.experiments.steps.training_features import (
    SegmentIndex,
    TrainingFeatures,
    select_segments,
)
from asc_pipeline.extraction.cached_step import CachedStep, StepOutput
from asc_pipeline.models.heads.array_namespace import Mask
from asc_pipeline.models.heads.rejection import REJECTION_POOLING, SILENT, flag_by_statistics
from asc_pipeline.models.heads.serialization import serialize_head
from asc_pipeline.schemas.recipe import FlagsConfig
from asc_pipeline.storage.reader import FeatureReader
from asc_pipeline.storage.store import Store
from asc_pipeline.storage.tables import ClipLocation

MAX_REFERENCE_COUNT = 3_000  # The segments that a model stores, to measure distances to.
MIN_CLASS_REFERENCE_COUNT = 10  # Added to those, so that a rare class is not unfamiliar.

type SegmentId = tuple[str, float]  # A clip's key, and a segment's start in seconds.


@dataclass(frozen=True)
class FitRejectionModelStep(CachedStep):
    """Fits a `RejectionModel`.

    Attributes:
        branches: The deep features of each network.
        statistics_table: The key of the table of signal statistics.
        validation_fraction: The fraction that trained networks held out; None if all are frozen.
        overlap_keys: The keys of clips that an exported network trained on.
    """

    stage = "flags"

    branches: tuple[TrainingFeatures, ...]
    statistics_table: str
    config: FlagsConfig
    seed: int
    validation_fraction: float | None
    overlap_keys: frozenset[str]

    def get_key_inputs(self) -> list[Any]:
        """Return the tables, the training set and the settings."""
        return [
            [[branch.table, *branch.get_augmentation_inputs()] for branch in self.branches],
            self.statistics_table,
            self.branches[0].training_set.digest,
            self.config,
            self.seed,
            self.validation_fraction,
            sorted(self.overlap_keys),
        ]

    def compute(self, store: Store, context: JobContext) -> StepOutput:
        """Fit to a sample of the training segments that are not silent."""
        from asc_pipeline.models.heads.rejection_estimator import RejectionEstimator

        enabled_flags, silent_segments = self._flag_training_segments(store)
        locations = [branch.locate_clips(store) for branch in self.branches]
        indices = self._sample_segments(locations[0], silent_segments)
        branch_vectors = []
        for branch, branch_locations in zip(self.branches, locations, strict=True):
            segments = select_segments(branch_locations, indices)
            pooled = iterate_pooled_features(
                segments, REJECTION_POOLING, branch.timing, context.array_cache
            )
            branch_vectors.append(np.concatenate(list(pooled)))
        estimator = RejectionEstimator(
            unfamiliar_fraction=self.config.unfamiliar,
            branch_widths=[vectors.shape[1] for vectors in branch_vectors],
            enabled_flags=enabled_flags,
        )
        features = require_finite_features(np.hstack(branch_vectors))
        del branch_vectors

        examples = self.branches[0].examples
        clip_indices = np.array([index.clip_index for index in indices])
        row_examples = [examples[clip_index] for clip_index in clip_indices]
        estimator.fit(
            features,
            groups=np.unique([example.unit for example in row_examples], return_inverse=True)[1],
            is_held_out=self._find_held_out_examples(row_examples),
            is_original=clip_indices < self.branches[0].original_count,
        )
        has_threshold = bool(np.isfinite(estimator.offset_))
        return serialize_head(estimator.rejection_model_), {"unfamiliar": has_threshold}

    def _flag_training_segments(self, store: Store) -> tuple[Mask, set[SegmentId]]:
        """Return the enabled flags, and the training segments that they mark as silent."""
        from asc_pipeline.models.heads.rejection_estimator import find_enabled_flags

        training_set = self.branches[0].training_set
        locations = store.get_table(self.statistics_table).locate_clips(training_set.keys)
        segments = [(clip.key, segment) for clip in locations for segment in clip.segments]
        durations = np.array([segment.end - segment.start for _, segment in segments])
        statistics = FeatureReader(locations).read(np.arange(len(segments)))
        codes = flag_by_statistics(statistics, durations)
        segment_counts = [len(clip.segments) for clip in locations]
        labels = np.repeat(training_set.encode_labels(training_set.items), segment_counts)
        enabled_flags = find_enabled_flags(codes, labels)
        silent_segments = {
            (clip_key, segment.start)
            for (clip_key, segment), code in zip(segments, codes, strict=True)
            if code == SILENT and enabled_flags[SILENT]
        }
        return enabled_flags, silent_segments

    def _sample_segments(
        self, locations: Sequence[ClipLocation], silent_segments: Set[SegmentId]
    ) -> list[SegmentIndex]:
        """Return a stable sample of the segments that are not silent, with some of each class."""
        branch, candidates = self.branches[0], {}
        for name, index in branch.index_segments(locations).items():
            clip = locations[index.clip_index]
            if (clip.key, clip.segments[index.segment_index].start) not in silent_segments:
                candidates[name] = index
        selected_names = set(sample_by_digest(candidates, MAX_REFERENCE_COUNT))
        if len(selected_names) < len(candidates):
            labels = branch.training_set.encode_labels(branch.examples)
            names_by_class = defaultdict(list)
            for name, index in candidates.items():
                names_by_class[labels[index.clip_index]].append(name)
            for names in names_by_class.values():
                selected_names.update(sample_by_digest(names, MIN_CLASS_REFERENCE_COUNT))
        return sorted(candidates[name] for name in selected_names)

    def _find_held_out_examples(self, examples: Sequence[Example]) -> Mask:
        """Return a mask of the `examples` that no network trained on."""
        is_new = np.array([example.key not in self.overlap_keys for example in examples])
        fraction, training_set = self.validation_fraction, self.branches[0].training_set
        if fraction is None:
            return is_new
        groups = training_set.select_validation_units(fraction, self.seed) if fraction else set()
        return is_new & [example.unit in groups for example in examples]
