"""Batches of labelled patches: shuffled, prefetched and copied to the device."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from asc_pipeline.audio.device_augmentation import FrequencyCurve
from asc_pipeline.models.devices import copy_to_device
from asc_pipeline.prefetch import map_with_prefetch
from asc_pipeline.schemas.networks import TrainingConfig

PREFETCH_BATCH_COUNT = 3
MAX_PRELOAD_FRACTION = 0.3  # Of a GPU's free memory
PRELOAD_BLOCK_BYTES = 1 << 24
MAX_STATISTICS_PATCH_COUNT = 4096

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class PatchDataset:
    """Labelled patches.

    Attributes:
        read_patches: Maps patch indices to (patch, channel, frequency, time).
        labels: One entry per patch, in the form that the training's `Objective` documents.
        row_frequencies: Each row's frequency in Hz, if the patches are spectra in dB.
        preloaded_patches: All the patches, if they are on a GPU.
    """

    read_patches: Callable[[Indices], NDArray[np.float16]]
    labels: NDArray[Any]
    row_frequencies: FrequencyCurve | None = None
    preloaded_patches: Tensor | None = None

    def preload_to_device(self, device: torch.device) -> PatchDataset:
        """Copy all patches to a CUDA `device`, if they leave it enough memory to train."""
        if device.type != "cuda":
            return self
        patch_count, patch = len(self.labels), self.read_patches(np.arange(1))[0]
        torch.cuda.empty_cache()
        free_bytes = torch.cuda.mem_get_info(device)[0]
        if patch_count * patch.nbytes > MAX_PRELOAD_FRACTION * free_bytes:
            return self
        preloaded = torch.empty((patch_count, *patch.shape), dtype=torch.float16, device=device)
        blocks = split_indices(np.arange(patch_count), max(1, PRELOAD_BLOCK_BYTES // patch.nbytes))
        for block, (patches, _) in zip(blocks, self.iterate_batches(blocks, device), strict=True):
            preloaded[block[0] : block[-1] + 1] = patches
        return replace(self, preloaded_patches=preloaded)

    def iterate_batches(
        self, batches: Iterable[Indices], device: torch.device
    ) -> Iterator[list[Tensor]]:
        """Yield each batch's patches and labels on `device`, while threads read the next few."""
        if self.preloaded_patches is not None:
            for indices in batches:
                patches = self.preloaded_patches[copy_to_device(indices, device)]
                yield [patches, copy_to_device(self.labels[indices], device)]
            return

        def read_batch(indices: Indices) -> list[Tensor]:
            arrays = self.read_patches(indices), self.labels[indices]
            tensors = [torch.from_numpy(array) for array in arrays]
            return [tensor.pin_memory() for tensor in tensors] if device.type == "cuda" else tensors

        thread_count = 1 if device.type == "cpu" else PREFETCH_BATCH_COUNT
        for tensors in map_with_prefetch(
            read_batch, batches, threads=thread_count, ahead=PREFETCH_BATCH_COUNT
        ):
            yield [copy_to_device(tensor, device) for tensor in tensors]

    def compute_statistics(self) -> tuple[Tensor, Tensor]:
        """Return each row's mean and standard deviation, (channel, frequency, 1).

        They are estimated from evenly spaced patches.
        """
        sample_size = min(len(self.labels), MAX_STATISTICS_PATCH_COUNT)
        indices = np.linspace(0, len(self.labels) - 1, sample_size).astype(np.int64)
        patch_means, patch_variances = [], []
        for patches, _ in self.iterate_batches(split_indices(indices, 64), torch.device("cpu")):
            variance, mean = torch.var_mean(patches.float(), 3, correction=0, keepdim=True)
            patch_means.append(mean)
            patch_variances.append(variance)
        variance_of_means, mean = torch.var_mean(torch.cat(patch_means), 0, correction=0)
        deviation = (torch.cat(patch_variances).mean(0) + variance_of_means).sqrt()
        # A row that is constant in training must not amplify its values at inference.
        return mean, deviation.clamp(min=0.01 * float(deviation.mean()) + 1e-3)


def split_indices(indices: Indices, batch_size: int) -> list[Indices]:
    """Split `indices` into consecutive batches. The last may be smaller."""
    return [indices[start : start + batch_size] for start in range(0, len(indices), batch_size)]


def build_epoch_batches(
    patch_count: int, config: TrainingConfig, seed: int, epoch: int
) -> list[Indices]:
    """Return the patch indices of each batch of `epoch`.

    Epochs consume one stream of permutations, so that short epochs use all patches equally often.
    """
    epoch_size = config.patches_per_epoch or patch_count
    first_pass, offset = divmod(epoch * epoch_size, patch_count)
    last_pass = first_pass + (offset + epoch_size - 1) // patch_count
    permutations = [
        np.random.default_rng([seed, pass_index]).permutation(patch_count)
        for pass_index in range(first_pass, last_pass + 1)
    ]
    indices = np.concatenate(permutations)[offset : offset + epoch_size]
    # A small last batch would give batch normalisation poor statistics.
    full_batch_count = max(1, epoch_size // config.batch_size)
    return split_indices(indices, config.batch_size)[:full_batch_count]
