"""Steps that train a network, find its super-classes, and train it again with them."""

import threading
import time
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from asc_pipeline.datasets.splits.training_sets import Example, TrainingSet
from asc_pipeline.errors import AscError
from asc_pipeline.execution.interrupts import defer_interrupts
from asc_pipeline.execution.jobs import JobContext
from asc_pipeline.extraction.cached_step import CachedStep, StepOutput
from asc_pipeline.extraction.patch_tables import PatchTable
from asc_pipeline.schemas.networks import (
    BackboneConfig,
    LabelExpansionConfig,
    LevelsConfig,
    NetworkConfig,
    ObjectiveName,
    TrainingConfig,
)
from asc_pipeline.schemas.records import Artifact
from asc_pipeline.schemas.spectrograms import DecibelConfig
from asc_pipeline.storage.artifacts import CheckpointRepository, load_arrays
from asc_pipeline.storage.reader import FeatureReader
from asc_pipeline.storage.store import Store

if TYPE_CHECKING:
    import torch

    from asc_pipeline.models.training.batches import PatchDataset
    from asc_pipeline.models.training.objectives import Objective
    from asc_pipeline.models.training.trainer import Trainer

MIN_CHECKPOINT_INTERVAL_SECONDS = 10
MAX_CHECKPOINT_TIME_FRACTION = 0.02  # Of the training's time. Slow saves lengthen the interval.

_initialization_lock = threading.Lock()  # Initial weights come from the global generator.


@dataclass(frozen=True)
class TrainNetworkStep(CachedStep):
    """Trains one network on one fold, with checkpoints from which it resumes."""

    stage, runs_network = "train", True

    patches: PatchTable
    training_set: TrainingSet
    network: BackboneConfig
    levels: LevelsConfig | None
    config: TrainingConfig
    seed: int
    model_index: int  # The index among the branch's voting networks
    start: Artifact | None = None
    expansion: LabelExpansionConfig | None = None
    superclasses: tuple[int, ...] = ()
    # Not in the key: the digest of the training set already differs between problem types.
    objective: ObjectiveName = field(kw_only=True)

    def get_key_inputs(self) -> list[Any]:
        """Return the values that determine the trained weights."""
        start = self.start.blob.digest if self.start else None
        config = self.config.model_copy(update={"models": 1})  # More voters do not change this one.
        network = [self.network, self.levels, start, self.expansion, self.superclasses]
        inputs = [
            self.patches.key,
            self.training_set.digest,
            *network,
            config,
            self.seed,
            self.model_index,
        ]
        # Usually there are no additional units, so a training stored in format 1 keeps its key.
        return inputs + sorted(
            self.training_set.select_additional_validation_units(self.config.validation, self.seed)
        )

    def with_label_expansion(
        self, basic: Artifact, config: LabelExpansionConfig | None, superclasses: tuple[int, ...]
    ) -> TrainNetworkStep:
        """Return the second training, which starts from this one's result, `basic`."""
        return replace(self, start=basic, expansion=config, superclasses=superclasses)

    def run(self, store: Store, context: JobContext) -> Artifact:
        """Run the step, and delete its checkpoints once the result is stored."""
        artifact = super().run(store, context)
        CheckpointRepository(store.url, self.key).clear()
        return artifact

    def compute(self, store: Store, context: JobContext) -> StepOutput:
        """Train on a free device, and return the best weights and the training's history."""
        from asc_pipeline.models import devices

        with devices.acquire_device(devices.choose_devices(context.device)) as device:
            try:
                return self._run_training(self._create_trainer(store, device), store, context)
            except RuntimeError as error:
                if not devices.is_out_of_memory(error):
                    raise
                raise AscError(
                    f"{device} ran out of memory at a batch of {self.config.batch_size}. Try --set "
                    f"training.batch_size={max(2, self.config.batch_size // 2)}."
                ) from error

    def _run_training(self, trainer: Trainer, store: Store, context: JobContext) -> StepOutput:
        from asc_pipeline.models.training.trainer import TrainingProgress

        checkpoints = CheckpointRepository(store.url, self.key)
        if checkpoint := checkpoints.load():
            trainer.restore_state(
                checkpoint[0], TrainingProgress.model_validate_json(checkpoint[1])
            )

        def save_checkpoint() -> float:
            """Save a checkpoint, and return the time at which the next one is due."""
            start_time = time.monotonic()
            arrays, progress = trainer.export_state()
            checkpoints.save(arrays, progress.model_dump_json())
            interval = (time.monotonic() - start_time) / MAX_CHECKPOINT_TIME_FRACTION
            return start_time + max(MIN_CHECKPOINT_INTERVAL_SECONDS, interval)

        next_checkpoint_time = time.monotonic() + MIN_CHECKPOINT_INTERVAL_SECONDS
        with defer_interrupts() as interrupts:
            for fraction in trainer.iterate_steps():
                if interrupts or time.monotonic() > next_checkpoint_time:
                    next_checkpoint_time = save_checkpoint()
                if interrupts:
                    raise KeyboardInterrupt
                try:
                    context.report_progress(fraction)
                except CancelledError:
                    save_checkpoint()
                    raise
        facts = trainer.progress.model_dump(include={"history", "kept", "confusion"})
        return trainer.best_weights, facts | {
            "classes": self.training_set.classes,
            "superclasses": self.superclasses,
        }

    def _create_trainer(self, store: Store, device: torch.device) -> Trainer:
        import torch

        from asc_pipeline.models.backbones.network import Network
        from asc_pipeline.models.training.trainer import Trainer

        validation_units = self.training_set.select_validation_units(
            self.config.validation, self.seed
        )
        training = self._load_dataset(
            store, [item for item in self.training_set.items if item.unit not in validation_units]
        )
        validation = [item for item in self.training_set.items if item.unit in validation_units]
        network_config = NetworkConfig(
            network=self.network,
            shape=training.read_patches(np.arange(1)).shape[1:],
            levels=self.levels,
            classes=self.training_set.classes,
            superclasses=self.superclasses,
        )
        seed = (self.seed * 16 + self.model_index) * 2 + bool(self.expansion)
        with _initialization_lock:
            torch.default_generator.manual_seed(seed)
            network = Network(network_config)
        if not self.levels:
            network.mean, network.deviation = training.compute_statistics()
        if self.start:
            network.load_arrays(load_arrays(store.url, self.start.blob))
        if self.expansion:
            network.initialize_super_head()
        return Trainer(
            network,
            training,
            self._load_dataset(store, validation) if validation else None,
            spec=self.expansion.scale_schedule(self.config) if self.expansion else self.config,
            objective=self._create_objective(device),
            seed=seed,
            device=device,
        )

    def _create_objective(self, device: torch.device) -> Objective:
        from asc_pipeline.models.training import objectives

        if self.expansion:
            return objectives.LabelExpansionObjective(self.expansion, self.superclasses, device)
        return objectives.create_objective(self.objective, self.config.head_penalty)

    def _load_dataset(self, store: Store, items: list[Example]) -> PatchDataset:
        from asc_pipeline.models.training.batches import PatchDataset

        rows = store.get_table(self.patches.key).locate_clips(item.key for item in items)
        patch_seconds = self.patches.spectrogram.compute_patch_seconds(self.patches.audio)
        labels: list[Any] = []
        for item, row in zip(items, rows, strict=True):
            starts = [
                segment.start + offset for segment in row.segments for offset in segment.patches
            ]
            time_ranges = [(start, start + patch_seconds) for start in starts]
            labels += self.training_set.build_patch_targets(item, time_ranges)
        augments_devices = self.config.recorders and isinstance(
            self.patches.spectrogram, DecibelConfig
        )
        row_frequencies = (
            np.array(self.patches.create_patcher().get_frequencies()) if augments_devices else None
        )
        return PatchDataset(FeatureReader(rows).read, np.array(labels), row_frequencies)


@dataclass(frozen=True)
class FindSuperclassesStep(CachedStep):
    """Clusters the classes that the `basic` network confuses on its validation patches."""

    stage = "superclasses"

    basic: Artifact
    count: int | None
    seed: int

    def get_key_inputs(self) -> list[Any]:
        """Return the values that determine the super-classes."""
        return [self.basic.blob.digest, self.count, self.seed]

    def compute(self, store: Store, context: JobContext) -> StepOutput:
        """Return no arrays, and each class's super-class index."""
        from asc_pipeline.models.training.superclasses import find_superclasses

        confusion = self.basic.metadata["confusion"] or [[0]]
        return {}, {"superclasses": find_superclasses(confusion, count=self.count, seed=self.seed)}
