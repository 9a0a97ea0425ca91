"""Classify a fold's test clips. Their labels are not an input, so relabelling reuses the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.execution.jobs import JobContext
from asc_pipeline.extraction.cached_step import CachedStep, StepOutput
from asc_pipeline.extraction.embedders import NetworkEmbedder, SignalStatisticsEmbedder
from asc_pipeline.extraction.gated_segments import GatedSegmentClassifier
from asc_pipeline.extraction.patch_tables import PatchTable
from asc_pipeline.extraction.stored_classification import classify_rows
from asc_pipeline.models.heads.classifier import Classifier
from asc_pipeline.models.heads.rejection import FlagCodes, decide_clip
from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.schemas.base import Task
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.networks import NetworkConfig
from asc_pipeline.schemas.recipe import EnsembleMember, PoolingConfig, System
from asc_pipeline.schemas.records import Artifact, ModelMember, ModelParts
from asc_pipeline.schemas.spectrograms import VariantsConfig, WaveformConfig
from asc_pipeline.storage.artifacts import Arrays, load_arrays
from asc_pipeline.storage.store import Store

FLAG_CODES_ARRAY_NAME = (
    "flags"  # The name of the flag code array. A system's name always has a slash.
)


@dataclass(frozen=True)
class FoldModels:
    """The models that were fitted to one fold's training set.

    Attributes:
        classes: The classes of the training set.
        pooling: How patch features are pooled.
        spectrograms: Each branch's spectrogram name, or None for a waveform encoder.
        networks: Each member's weights and training metadata.
        embedders: Each member's table of deep features.
        projections: Each member's PCA.
        svms: The SVM or detector, by system name.
        statistics_embedder: The table of signal statistics.
        flags: The rejection model, which is fitted to the headline system's networks.
        task: The name of the problem type.
    """

    classes: tuple[str, ...]
    pooling: PoolingConfig
    spectrogram_names: Mapping[str, str | None]
    networks: Mapping[EnsembleMember, Artifact]
    embedders: Mapping[EnsembleMember, NetworkEmbedder]
    projections: Mapping[EnsembleMember, Artifact]
    heads: Mapping[str, Artifact]
    statistics_embedder: SignalStatisticsEmbedder
    rejection_model: Artifact | None = None
    task: Task = "classes"

    def build_model_parts(self, system: System, store: Store) -> ModelParts:
        """Return the parts from which a `Classifier` for `system` is built."""
        svm, members = self.heads.get(system.name), {}
        for member in system.members:
            embedder = self.embedders[member]
            members[member.name] = ModelMember(
                spectrogram=self.spectrogram_names[member.branch],
                network_config=NetworkConfig(
                    network=embedder.network,
                    shape=_get_patch_shape(embedder.patch_table, store),
                    levels=embedder.levels,
                    classes=embedder.classes,
                    superclasses=self.networks[member].metadata.get("superclasses", ()),
                ),
                network=embedder.weights,
                projection=self.projections[member].blob if svm else None,
                patch_seconds=embedder.timing.patch_seconds,
            )
        return ModelParts(
            rule=system.rule,
            classes=self.classes,
            members=members,
            pooling=self.pooling,
            svm=svm.blob if svm else None,
            flags=self.rejection_model.blob if self.rejection_model else None,
            task=self.task,
        )

    def with_variants(self, variants: VariantsConfig) -> FoldModels:
        """Return the same models, reading the tables of `variants` of the audio."""
        embedders = {
            member: embedder.with_variants(variants) for member, embedder in self.embedders.items()
        }
        return replace(
            self,
            embedders=embedders,
            statistics_embedder=SignalStatisticsEmbedder.from_audio_config(
                self.statistics_embedder.patch_table.audio, variants
            ),
        )


def _get_patch_shape(patch_table: PatchTable, store: Store) -> tuple[int, ...]:
    """Return the (channel, frequency, time) shape of a patch. Waveforms are not stored."""
    spectrogram = patch_table.spectrogram
    if isinstance(spectrogram, WaveformConfig):
        return 1, 1, round((spectrogram.seconds or 0) * (spectrogram.sample_rate or 0))
    stored_table = store.get_table(PatchTable(patch_table.audio, spectrogram).key)
    return next(iter(stored_table.locations.values())).shard.shape[1:]


@dataclass(frozen=True)
class ScoreFoldStep(CachedStep):
    """Classify a fold's test clips with each system.

    The output has an array for each system, shape (clip, class), and `FLAG_CODES`, shape (clip,).
    If the tables hold variants of the audio, each clip has a row for each variant. For tags and
    events, the scores have a row for each window and the flag codes one for each segment.

    Attributes:
        fold_models: The fold's fitted models.
        systems: The systems to score.
        clip_keys: The test clips, in the order of the output.
        clips: The clips of `clip_keys`, if segments with digital silence are to be decoded again.
    """

    stage, version = "score", 3

    fold_models: FoldModels
    systems: list[System]
    clip_keys: list[str]
    clips: Sequence[Clip] = ()

    def get_key_inputs(self) -> list[Any]:
        """Return the models' digests, the pooling, the systems and the clip keys."""
        models = self.fold_models
        key_inputs: list[Any] = [
            {member.name: embedder.key for member, embedder in models.embedders.items()},
            {member.name: pca.blob.digest for member, pca in models.projections.items()},
            {name: svm.blob.digest for name, svm in models.heads.items()},
            models.pooling,
            self.systems,
            self.clip_keys,
        ]
        if models.rejection_model:
            key_inputs += [models.rejection_model.blob.digest, models.statistics_embedder.key]
        return key_inputs

    def compute(self, store: Store, context: JobContext) -> StepOutput:
        """Classify the stored deep features, and pool single-label scores over each clip."""
        models = self.fold_models
        load_blob = cache(partial(load_arrays, store.url))  # Systems share projections.
        classifiers = [
            Classifier(models.build_model_parts(system, store), load_blob)
            for system in self.systems
        ]
        embedders = {member.name: embedder for member, embedder in models.embedders.items()}
        feature_locations = {
            member_name: store.get_table(embedder.key).locate_clips(self.clip_keys)
            for member_name, embedder in embedders.items()
        }
        statistics_locations = None
        if models.rejection_model:
            statistics_table = store.get_table(models.statistics_embedder.key)
            statistics_locations = statistics_table.locate_clips(self.clip_keys)
        gated_classifier = GatedSegmentClassifier(
            embedders, models.statistics_embedder, context.device
        )
        system_scores, flag_codes = classify_rows(
            classifiers,
            feature_locations,
            statistics_locations,
            context,
            (gated_classifier, self.clips) if self.clips else None,
        )

        if get_problem_type(models.task).is_multi_label:
            system_names = (system.name for system in self.systems)
            arrays: Arrays = dict(zip(system_names, system_scores, strict=True))
            return arrays | {FLAG_CODES_ARRAY_NAME: flag_codes}, {}
        clip_locations = next(iter(feature_locations.values()))
        segment_counts = [len(location.segments) for location in clip_locations]
        return self._pool_segments(system_scores, flag_codes, segment_counts), {}

    def _pool_segments(
        self,
        system_scores: Sequence[NDArray[np.floating]],
        flag_codes: FlagCodes,
        segment_counts: Sequence[int],
    ) -> Arrays:
        """Reduce rows of segments to one row for each clip and variant."""
        variants = self.fold_models.statistics_embedder.patch_table.variants
        variant_count = variants.count if variants else 1
        # A clip's rows interleave its variants.
        row_slices = [
            slice(start + variant_index, stop, variant_count)
            for start, stop in pairwise(np.cumsum([0, *segment_counts]))
            for variant_index in range(variant_count)
        ]
        arrays: Arrays = {}
        for system, scores in zip(self.systems, system_scores, strict=True):
            decisions = [decide_clip(scores[rows], flag_codes[rows]) for rows in row_slices]
            if system.rule == "patch":  # These scores are patch counts.
                clip_scores = [scores[rows].sum(axis=0) for rows in row_slices]
            else:
                clip_scores = [decision.scores for decision in decisions]
            arrays[system.name] = np.array(clip_scores, np.float32)
        # A clip's flag is the same for every system.
        return arrays | {
            FLAG_CODES_ARRAY_NAME: np.array([decision.flag_code for decision in decisions], np.int8)
        }
