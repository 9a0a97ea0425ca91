"""The steps that fit a projection to each network's deep features, and an SVM to each fusion."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from asc_pipeline.errors import AscError
from asc_pipeline.execution.jobs import JobContext
from asc_pipeline.experiments.steps.training_features import (
    TrainingFeatures,
    iterate_training_vectors,
)
from asc_pipeline.extraction.cached_step import CachedStep, StepOutput
from asc_pipeline.models.heads.array_namespace import Float32Array
from asc_pipeline.models.heads.projection import Projection
from asc_pipeline.models.heads.serialization import deserialize_head, serialize_head
from asc_pipeline.models.heads.windows import compute_window_spans
from asc_pipeline.schemas.recipe import PcaConfig, PoolingConfig, SvmConfig
from asc_pipeline.schemas.records import Artifact
from asc_pipeline.storage.artifacts import load_arrays
from asc_pipeline.storage.store import Store
from asc_pipeline.storage.tables import ClipLocation

INNER_FOLD_COUNT = 5
BLOCK_ROW_COUNT = 1024


@dataclass(frozen=True)
class FitPcaStep(CachedStep):
    """Fits one branch's `Projection`. Without a `config`, it has no PCA."""

    stage = "pca"

    features: TrainingFeatures
    pooling: PoolingConfig
    config: PcaConfig | None
    seed: int
    branch_weight: float

    def get_key_inputs(self) -> list[Any]:
        """Return the features, the training audio and the settings. Labels have no effect."""
        return [
            self.features.table,
            self.features.training_set.audio_digest,
            self.pooling,
            self.config,
            self.seed,
            float(self.branch_weight),
            *self.features.get_augmentation_inputs(),
        ]

    def compute(self, store: Store, context: JobContext) -> StepOutput:
        """Fit to an even sample of at most `MAX_ROW_COUNT` training vectors."""
        from asc_pipeline.models.heads.projection_estimator import (
            MAX_ROW_COUNT,
            ProjectionEstimator,
        )

        locations = self.features.locate_clips(store)
        original_clips = locations[: self.features.original_count]
        patch_count = int(
            np.median(
                [len(segment.patches) for clip in original_clips for segment in clip.segments]
            )
        )
        row_count = self._count_rows(locations)
        stride = -(-row_count // MAX_ROW_COUNT)
        if len(locations) > MAX_ROW_COUNT * stride // 2:  # Clips have few rows, so skip clips.
            locations, stride = locations[::stride], 1
        segment_vectors = iterate_training_vectors(
            locations,
            self.pooling,
            self.features.timing,
            patch_count=patch_count,
            seed=self.seed,
            cache=context.array_cache,
        )
        rows: Iterable[Float32Array] = islice(chain.from_iterable(segment_vectors), 0, None, stride)
        if stride > 1:
            rows = map(np.copy, rows)  # A view would keep all of its clip's rows in memory.

        config = self.config
        estimator = ProjectionEstimator(
            variance=config.variance if config and row_count >= config.from_rows else None,
            max_components=config.components if config else None,
            standardize=self.pooling.standardise,
            branch_weight=self.branch_weight,
            patch_count=patch_count,
        )
        estimator.fit(require_finite_features(np.array(list(islice(rows, MAX_ROW_COUNT)))))
        return serialize_head(estimator.projection_), {}

    def _count_rows(self, locations: Sequence[ClipLocation]) -> int:
        step = self.pooling.step
        window_count = sum(
            len(compute_window_spans(segment, step)) if step else 1
            for clip in locations
            for segment in clip.segments
        )
        return window_count * self.pooling.orders


@dataclass(frozen=True)
class FitFusionHeadStep(CachedStep):
    """The inputs of a head on concatenated projections: an SVM or a detector.

    Attributes:
        branches: Each branch's deep features and the artifact of its projection.
        validation_fraction: The fraction that trained networks held out; None if all are frozen.
        overlap_keys: The keys of clips that an exported network trained on.
        augmentation_weight: The weight of an augmented sample, relative to an original.
        frozen_branches: Whether each branch is frozen; empty if all are, or none.
        training_only_keys: The keys of clips that train the head but never calibrate it.
    """

    stage = "svm"

    branches: tuple[tuple[TrainingFeatures, Artifact], ...]
    pooling: PoolingConfig
    svm_config: SvmConfig
    seed: int
    validation_fraction: float | None
    overlap_keys: frozenset[str]
    augmentation_weight: float = 1
    frozen_branches: tuple[bool, ...] = ()
    training_only_keys: frozenset[str] = frozenset()

    @property
    def first_branch(self) -> TrainingFeatures:
        """The first branch's features. All branches have the same clips and segments."""
        return self.branches[0][0]

    def _build_key_inputs(self, head_settings: Sequence[Any]) -> list[Any]:
        """Return the key inputs. Optional ones are appended only if set, to keep older keys."""
        key_inputs = [
            [(features.table, projection.blob.digest) for features, projection in self.branches],
            self.first_branch.training_set.digest,
            self.pooling,
            *head_settings,
            self.seed,
            self.validation_fraction,
            sorted(self.overlap_keys),
        ]
        if self.first_branch.augmented:
            key_inputs.append(self.augmentation_weight)
            key_inputs += [features.get_augmentation_inputs() for features, _ in self.branches]
        key_inputs += self.frozen_branches
        if self.training_only_keys:
            key_inputs.append(sorted(self.training_only_keys))
        return key_inputs

    def _select_holdout_groups(self) -> list[set[str]]:
        """Return the sets of groups to calibrate on.

        Margins of groups that a network trained on are optimistic, so those are never used.
        """
        training_set = self.first_branch.training_set
        if self.validation_fraction is None:
            return training_set.create_inner_folds(INNER_FOLD_COUNT, self.seed)
        return [training_set.select_validation_units(self.validation_fraction, self.seed)]

    def _load_projections(self, store: Store) -> list[Projection]:
        return [
            deserialize_head(Projection, load_arrays(store.url, artifact.blob))
            for _, artifact in self.branches
        ]

    def _iterate_branch_vectors(
        self,
        branch_index: int,
        locations: Sequence[ClipLocation],
        projection: Projection,
        context: JobContext,
    ) -> Iterator[Float32Array]:
        """Yield each segment's (window, feature), pooled as `projection` expects."""
        return iterate_training_vectors(
            locations,
            self.pooling,
            self.branches[branch_index][0].timing,
            patch_count=int(projection.patch_count[0]),
            seed=self.seed,
            cache=context.array_cache,
        )


@dataclass(frozen=True)
class FitSvmStep(FitFusionHeadStep):
    """Fits and calibrates a `LinearSvm`."""

    version = 4

    def get_key_inputs(self) -> list[Any]:
        """Return the shared inputs and the SVM's settings."""
        return self._build_key_inputs([self.svm_config])

    def compute(self, store: Store, context: JobContext) -> StepOutput:
        """Fit to all rows in memory, and calibrate on held-out groups."""
        from asc_pipeline.models.heads.svm_estimator import FrozenHoldouts, Holdout, SvmEstimator

        training_set, examples = self.first_branch.training_set, self.first_branch.examples
        locations = self.first_branch.locate_clips(store)
        row_counts = [len(clip.segments) * self.pooling.orders for clip in locations]
        is_original = np.arange(len(examples)) < self.first_branch.original_count
        excluded_keys = self.overlap_keys | self.training_only_keys
        may_calibrate = is_original & [example.key not in excluded_keys for example in examples]

        def build_holdout(groups: set[str]) -> Holdout:
            is_held_out = np.array([example.unit in groups for example in examples])
            return Holdout(
                is_training=np.repeat(~is_held_out, row_counts),
                is_held_out=np.repeat(is_held_out & may_calibrate, row_counts),
            )

        projections = self._load_projections(store)
        frozen_holdouts = None
        if self.frozen_branches:
            widths = [projection.output_width for projection in projections]
            inner_folds = training_set.create_inner_folds(INNER_FOLD_COUNT, self.seed)
            frozen_holdouts = FrozenHoldouts(
                np.repeat(self.frozen_branches, widths), list(map(build_holdout, inner_folds))
            )
        estimator = SvmEstimator(**self.svm_config.model_dump()).fit(
            self._build_feature_matrix(store, projections, sum(row_counts), context),
            np.repeat(training_set.encode_labels(examples), row_counts),
            np.repeat(np.where(is_original, 1, self.augmentation_weight), row_counts),
            holdouts=list(map(build_holdout, self._select_holdout_groups())),
            frozen_holdouts=frozen_holdouts,
        )
        metadata = {"classes": training_set.classes, "calibrated": estimator.calibration_count_}
        return serialize_head(estimator.svm_), metadata

    def _build_feature_matrix(
        self, store: Store, projections: Sequence[Projection], row_count: int, context: JobContext
    ) -> Float32Array:
        """Return (row, component): every branch's projection, filled in a block at a time."""
        column_edges = np.cumsum([0, *(projection.output_width for projection in projections)])
        matrix = np.empty((row_count, column_edges[-1]), np.float32)
        for index, projection in enumerate(projections):
            locations = self.branches[index][0].locate_clips(store)
            vectors = self._iterate_branch_vectors(index, locations, projection, context)
            columns = slice(column_edges[index], column_edges[index + 1])
            branch_context = context.for_part(index, 2 * len(projections))
            for start in range(0, row_count, BLOCK_ROW_COUNT):
                branch_context.report_progress(start / row_count)
                block = np.concatenate(list(islice(vectors, BLOCK_ROW_COUNT)))
                projected = require_finite_features(projection.project_features(block))
                matrix[start : start + BLOCK_ROW_COUNT, columns] = projected
        return matrix


def require_finite_features[F: np.ndarray[Any, Any]](features: F) -> F:
    """Return `features`, or raise `AscError` where scikit-learn would raise `ValueError`."""
    if not np.isfinite(features).all():
        raise AscError(
            "The classifier cannot be fitted: the deep features contain NaN or infinity. "
            "Check the network's weights, or lower training.learning_rate."
        )
    return features
