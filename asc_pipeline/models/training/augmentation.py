"""Augmentation of a training batch of (patch, channel, frequency, time)."""

import numpy as np
import torch
from torch import Tensor

from asc_pipeline.audio.device_augmentation import FrequencyCurve, sample_device_response
from asc_pipeline.models.devices import copy_to_device
from asc_pipeline.schemas.networks import TrainingConfig

MIXSTYLE_ALPHA = 0.3


def augment_batch(
    patches: Tensor,
    targets: Tensor,
    config: TrainingConfig,
    rng: np.random.Generator,
    row_frequencies: FrequencyCurve | None = None,
) -> tuple[Tensor, Tensor]:
    """Apply the augmentations that `config` enables, and return the patches and targets.

    Device responses are applied only where `row_frequencies` gives each row's frequency in Hz.
    """
    if config.recorders and row_frequencies is not None:
        patches = apply_device_responses(patches, row_frequencies, config.recorders, rng)
    if config.mixstyle and rng.random() < config.mixstyle:
        weights = rng.beta(MIXSTYLE_ALPHA, MIXSTYLE_ALPHA, len(patches)).astype(np.float32)
        patches = apply_mixstyle(patches.float(), copy_to_device(weights, patches.device))
    if config.roll:
        patches = patches.roll(int(rng.integers(patches.shape[3])), 3)
    if config.mixup:
        return apply_mixup(patches.float(), targets, rng.beta(config.mixup, config.mixup))
    return patches, targets


def apply_device_responses(
    patches: Tensor, row_frequencies: FrequencyCurve, probability: float, rng: np.random.Generator
) -> Tensor:
    """Add a random recording device's response and gain to each patch in dB, with `probability`."""
    responses_db = np.zeros((len(patches), len(row_frequencies)), np.float32)
    for response_db in responses_db:
        if rng.random() < probability:
            response_db[:] = sample_device_response(row_frequencies, rng)
    return patches.float() + copy_to_device(responses_db, patches.device)[:, None, :, None]


def apply_mixstyle(patches: Tensor, weights: Tensor) -> Tensor:
    """Apply Freq-MixStyle (Schmid et al., 2022).

    Each row's mean and standard deviation are blended with those of the previous patch in the
    batch. `weights`, (patch,), are the weights of each patch's original statistics.
    """
    variance, mean = torch.var_mean(patches, 3, keepdim=True)
    deviation = (variance + 1e-2).sqrt()
    weights = weights.view(-1, 1, 1, 1)
    blended_deviation = deviation.roll(1, 0).lerp(deviation, weights)
    blended_mean = mean.roll(1, 0).lerp(mean, weights)
    return (patches - mean) / deviation * blended_deviation + blended_mean


def apply_mixup(patches: Tensor, targets: Tensor, weight: float) -> tuple[Tensor, Tensor]:
    """Blend each example, at `weight`, with the previous one in the batch (Zhang et al., 2018)."""
    return patches.roll(1, 0).lerp(patches, weight), targets.roll(1, 0).lerp(targets, weight)
