"""The training loop. It can stop after any step, and resume from its exported state."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor

from asc_pipeline.errors import AscError
from asc_pipeline.models.backbones.network import Network
from asc_pipeline.models.devices import autocast, seed_device
from asc_pipeline.models.training.augmentation import augment_batch
from asc_pipeline.models.training.batches import PatchDataset, build_epoch_batches, split_indices
from asc_pipeline.models.training.cuda_graph import GradientFunction, capture_cuda_graph
from asc_pipeline.models.training.objectives import (
    Objective,
    ValidationScore,
)
from asc_pipeline.models.training.schedules import compute_learning_rate, create_optimizer
from asc_pipeline.schemas.networks import EpochMetrics, TrainingConfig

Arrays = dict[str, NDArray[Any]]


class TrainingProgress(BaseModel):
    """The position of a training. Checkpoints and artifacts store these field names."""

    step: int = 0  # Completed steps of the current epoch
    loss: float = 0  # Summed over those steps
    history: list[EpochMetrics] = []
    kept: int = 0  # The index of the best epoch so far
    confusion: list[list[int]] = []  # That epoch's, on the validation patches


class Trainer:
    """Minimises `objective` on `training`, and selects the best epoch on `validation`.

    Attributes:
        progress: The current step, and the metrics of the completed epochs.
        best_weights: The network's arrays after the epoch `progress.kept`.
    """

    def __init__(
        self,
        network: Network,
        training: PatchDataset,
        validation: PatchDataset | None,
        *,
        spec: TrainingConfig,
        objective: Objective,
        seed: int,
        device: torch.device,
    ) -> None:
        self.network = network.move_to_device(device)
        self.training = training.preload_to_device(device)
        self.validation = validation and validation.preload_to_device(device)
        self.config = spec
        self.objective = objective
        self.seed = seed
        self.device = device
        self.optimizer = create_optimizer(network, self.config)
        self.progress = TrainingProgress()
        self.best_weights: Arrays = {}
        # The sum stays on the device, because reading each step's loss would synchronise it.
        self._loss_sum = torch.zeros((), device=device)
        self._replay_graph: GradientFunction | None = None

    def iterate_steps(self) -> Iterator[float]:
        """Train to the end, and yield the completed fraction of `max_epochs` after every step."""
        progress, patch_count = self.progress, len(self.training.labels)
        while not self._is_finished():
            epoch = len(progress.history)
            batches = build_epoch_batches(patch_count, self.config, self.seed, epoch)
            remaining_batches = batches[progress.step :]
            self.network.train()
            for patches, labels in self.training.iterate_batches(remaining_batches, self.device):
                self.run_step(patches, labels, epoch, len(batches))
                progress.step += 1
                yield (epoch + progress.step / len(batches)) / self.config.max_epochs
            self._finish_epoch()

    def export_state(self) -> tuple[Arrays, TrainingProgress]:
        """Return the weights, best weights and optimizer moments, and a copy of `progress`."""
        arrays = {f"network/{name}": array for name, array in self.network.export_arrays().items()}
        arrays |= {f"best/{name}": array for name, array in self.best_weights.items()}
        for index, moments in self.optimizer.state_dict()["state"].items():
            for name, moment in moments.items():
                arrays[f"optimizer/{index}/{name}"] = np.array(moment.cpu().numpy(), order="C")
        return arrays, self.progress.model_copy(update={"loss": float(self._loss_sum)}, deep=True)

    def restore_state(self, arrays: Mapping[str, NDArray[Any]], progress: TrainingProgress) -> None:
        """Resume from the result of `export_state`."""
        self.network.load_arrays(_select_by_prefix(arrays, "network/"))
        self.best_weights = _select_by_prefix(arrays, "best/")
        self.progress = progress
        self._loss_sum.fill_(progress.loss)
        for index, parameter in enumerate(self.network.parameters()):
            for name, array in _select_by_prefix(arrays, f"optimizer/{index}/").items():
                moment = torch.tensor(array, device=self.device)
                if moment.shape == parameter.shape:  # Fused steps need the parameter's layout.
                    moment = torch.empty_like(parameter).copy_(moment).detach()
                self.optimizer.state[parameter][name] = moment

    def _is_finished(self) -> bool:
        epoch_count = len(self.progress.history)
        epochs_since_best = epoch_count - 1 - self.progress.kept
        stops_early = epochs_since_best >= (self.config.patience or math.inf)
        return stops_early or epoch_count >= self.config.max_epochs

    def run_step(self, patches: Tensor, labels: Tensor, epoch: int, step_count: int) -> None:
        """Update the weights from one batch of an epoch that has `step_count` batches."""
        # A seed per step makes a resumed training draw what an uninterrupted one would.
        rng = np.random.default_rng([self.seed, epoch, self.progress.step, 1])
        device_seed = int(rng.integers(2**63))
        targets = self.objective.build_targets(labels, len(self.network.config.classes))
        patches, targets = augment_batch(
            patches, targets, self.config, rng, self.training.row_frequencies
        )
        # A custom network may branch on its input, which a CUDA graph cannot.
        can_capture = self.device.type == "cuda" and self.network.config.network.kind != "custom"
        if can_capture and not self._replay_graph:
            self._replay_graph = capture_cuda_graph(
                self._compute_gradients, self.network, patches, targets
            )
        seed_device(self.device, device_seed)
        self._loss_sum += (self._replay_graph or self._compute_gradients)(patches, targets)
        learning_rate = compute_learning_rate(self.config, epoch + self.progress.step / step_count)
        for parameter_group in self.optimizer.param_groups:
            parameter_group["lr"] = learning_rate
        self.optimizer.step()

    def _compute_gradients(self, patches: Tensor, targets: Tensor) -> Tensor:
        """Set the network's gradients to this batch's, and return its loss."""
        with autocast(self.device):
            features = self.network(patches).float()
        loss = self.objective.compute_loss(features, targets, self.network)
        self.network.zero_grad()
        loss.backward()
        return loss.detach()

    def _finish_epoch(self) -> None:
        """Record the epoch's metrics, and its weights if they are the best so far."""
        progress = self.progress
        mean_loss = float(self._loss_sum) / progress.step
        score = self._score_dataset(self.validation) if self.validation else ValidationScore(0, [])
        if not math.isfinite(mean_loss + score.loss):
            raise AscError(
                f"Training diverged at a learning rate of {self.config.learning_rate:g}. "
                "Lower training.learning_rate."
            )
        accuracy = np.trace(score.confusion) / np.sum(score.confusion) if score.confusion else None
        metrics = EpochMetrics(
            loss=mean_loss,
            validation_loss=score.loss if self.validation else None,
            validation_accuracy=accuracy,
        )
        progress.history.append(metrics)
        compares_epochs = self.config.patience and self.validation and self.best_weights
        if not compares_epochs or _is_improvement(metrics, progress.history[progress.kept]):
            progress.kept = len(progress.history) - 1
            progress.confusion = score.confusion
            self.best_weights = self.network.export_arrays()
        progress.step = 0
        self._loss_sum.zero_()

    @torch.no_grad()
    def _score_dataset(self, dataset: PatchDataset) -> ValidationScore:
        self.network.eval()
        batches = split_indices(np.arange(len(dataset.labels)), self.config.batch_size)
        batch_logits = []
        for patches, _ in dataset.iterate_batches(batches, self.device):
            with autocast(self.device):
                features = self.network(patches)
            batch_logits.append(self.network.head(features.float()))
        logits = torch.cat(batch_logits).cpu()
        return self.objective.score_logits(logits, torch.from_numpy(dataset.labels))


def _is_improvement(metrics: EpochMetrics, best_metrics: EpochMetrics) -> bool:
    """Return whether the validation accuracy is higher, or is equal with a lower loss."""
    rank, best_rank = (
        (epoch.validation_accuracy or 0, -(epoch.validation_loss or 0))
        for epoch in (metrics, best_metrics)
    )
    return rank > best_rank


def _select_by_prefix(arrays: Mapping[str, NDArray[Any]], prefix: str) -> Arrays:
    """Return the arrays whose names start with `prefix`, with the prefix removed."""
    return {
        name.removeprefix(prefix): array
        for name, array in arrays.items()
        if name.startswith(prefix)
    }
