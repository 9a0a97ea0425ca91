"""Estimate how many bytes a planned graph will write, without importing PyTorch."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from asc_pipeline.errors import FileChangedError, UnreadableAudioError
from asc_pipeline.execution.jobs import Job, JobContext
from asc_pipeline.experiments.context import ExperimentContext
from asc_pipeline.experiments.references import (
    AugmentedFeaturesRef,
    FeaturesRef,
    ProjectionRef,
    Reference,
)
from asc_pipeline.experiments.steps.training import TrainNetworkStep
from asc_pipeline.experiments.steps.weights import LoadPretrainedStep
from asc_pipeline.extraction.embedders import NetworkEmbedder
from asc_pipeline.extraction.materialization import find_pending_clips
from asc_pipeline.extraction.patch_tables import PatchTable
from asc_pipeline.extraction.session import Session
from asc_pipeline.extraction.stream import open_audio_file
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.spectrograms import WaveformConfig

SAMPLED_CLIP_COUNT = 12  # About how many files' headers are read
DEFAULT_ROW_COUNT = 128  # Of a spectrogram whose settings do not determine its height
DEFAULT_VARIANT_COUNT = 3  # Per clip, if the recipe has a stress test and no augmentation
KEPT_COMPONENT_FRACTION = 0.75  # Of the largest possible rank, in a typical PCA
FLOAT16_BYTES, FLOAT32_BYTES = 2, 4


class _ClipShape(NamedTuple):
    seconds: float
    channel_count: int


def estimate_stored_bytes(
    session: Session, context: ExperimentContext, references: Sequence[Reference]
) -> int:
    """Return the approximate size of the results that the store lacks, among `references`."""
    pending_references = [reference for reference in references if not reference.reused]
    if not pending_references:
        return 0
    job = Job(partial(_read_clip_shapes, _sample_clips(context, pending_references)))
    (clip_shapes,) = session.executor.run("Measuring a few clips", [job], "disk")
    estimator = _SizeEstimator(context, clip_shapes)

    bytes_by_key: dict[str, float] = {}  # A result that several folds share counts once.
    for table in context.patch_tables.values():
        pending_clips = find_pending_clips(context.resolved_dataset, [table], session.store)
        clip_count = sum(bool(missing_tables) for _, missing_tables in pending_clips)
        bytes_by_key[table.key] = clip_count * estimator.estimate_patch_bytes(table)
    for reference in pending_references:
        bytes_by_key |= estimator.estimate_reference_bytes(reference)
    return round(sum(bytes_by_key.values()))


class _SizeEstimator:
    """Estimates the sizes of results from the shapes of a sample of the clips."""

    def __init__(self, context: ExperimentContext, clip_shapes: Sequence[_ClipShape]) -> None:
        self.context = context
        self.clip_shapes = clip_shapes
        self.class_count = len(context.dataset.classes)

    def estimate_patch_bytes(self, table: PatchTable) -> float:
        """Return the mean size of one clip's patches."""
        spectrogram = table.spectrogram
        assert not isinstance(spectrogram, WaveformConfig)  # Waveforms are never stored.
        row_count = spectrogram.height or spectrogram.row_count or DEFAULT_ROW_COUNT
        value_count = spectrogram.patch_channels * row_count * spectrogram.width
        return self._estimate_patch_count(table) * value_count * FLOAT16_BYTES

    def estimate_reference_bytes(self, reference: Reference) -> dict[str, float]:
        """Return the size of each result that `reference` adds, by key. Small ones are omitted."""
        recipe, clip_count = self.context.recipe, len(reference.computed_keys)
        if isinstance(reference, FeaturesRef):
            value_count = clip_count * self._estimate_value_count(reference.embedder)
            return {reference.embedder.key: value_count * FLOAT16_BYTES}
        if isinstance(reference, AugmentedFeaturesRef):
            variant_count = recipe.robustness.copies if recipe.robustness else DEFAULT_VARIANT_COUNT
            sample_count = clip_count * variant_count
            embedders = [features.embedder for features in reference.features]
            return {
                reference.title + embedder.key: sample_count * self._estimate_value_count(embedder)
                for embedder in embedders
            }
        if isinstance(reference, ProjectionRef):
            return {reference.step_result.step.key: self._estimate_projection_bytes(reference)}
        step = reference.step_result.step if reference.step_result else None
        if isinstance(step, TrainNetworkStep | LoadPretrainedStep):
            parameter_count = step.network.estimate_size(self.class_count).parameters
            return {step.key: parameter_count * FLOAT32_BYTES}
        return {}

    def _estimate_projection_bytes(self, projection: ProjectionRef) -> float:
        pca, pooling = self.context.recipe.pca, self.context.recipe.pooling
        if not pca:
            return 0
        embedder = projection.features.embedder
        patch_count = self._estimate_patch_count(embedder.patch_table)
        vector_count = {"mean": 1, "mean-max": 2}.get(pooling.method, patch_count)
        column_count = vector_count * embedder.network.estimate_size(self.class_count).features
        row_count = len(self.context.fold_plan.folds[projection.fold].train) * pooling.orders
        if row_count >= pca.from_rows:
            component_count = KEPT_COMPONENT_FRACTION * min(column_count, row_count)
        else:
            component_count = 2  # No PCA is fitted, and only the mean and the scale are stored.
        component_count = min(component_count, pca.components or component_count)
        return column_count * component_count * FLOAT32_BYTES

    def _estimate_value_count(self, embedder: NetworkEmbedder) -> float:
        """Return the mean number of values in one clip's deep features."""
        feature_count = embedder.network.estimate_size(self.class_count).features
        return self._estimate_patch_count(embedder.patch_table) * feature_count

    def _estimate_patch_count(self, table: PatchTable) -> float:
        """Return the mean number of patches in one clip."""
        patch_counts = [
            table.spectrogram.estimate_patch_count(table.audio, shape.seconds, shape.channel_count)
            for shape in self.clip_shapes
        ]
        return sum(patch_counts) / max(1, len(patch_counts))


def _sample_clips(context: ExperimentContext, references: Sequence[Reference]) -> list[Clip]:
    """Return clips at evenly spaced quantiles of file size, among those that need new rows."""
    pending_keys = set().union(*(reference.computed_keys for reference in references))
    pending_clips = [clip for clip in context.dataset.clips if clip.key in pending_keys]
    sorted_clips = sorted(pending_clips or context.dataset.clips, key=lambda clip: clip.file.size)
    stride = max(1, len(sorted_clips) // SAMPLED_CLIP_COUNT)
    return sorted_clips[stride // 2 :: stride]


def _read_clip_shapes(clips: list[Clip], job_context: JobContext) -> list[_ClipShape]:
    """Return the shape of each readable clip, from its file's header."""
    clip_shapes = []
    for clip in clips:
        try:
            with open_audio_file(clip.file) as audio_file:
                seconds = (clip.end or audio_file.seconds) - (clip.start or 0)
                clip_shapes.append(_ClipShape(seconds, audio_file.channel_count))
        except UnreadableAudioError, FileChangedError:
            continue
    return clip_shapes
