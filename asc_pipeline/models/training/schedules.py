"""Optimizers and learning rate schedules."""

import math

import torch
from torch import nn

from asc_pipeline.schemas.networks import TrainingConfig

WARM_UP_FRACTION = 0.2  # The fraction of a one-cycle schedule in which the rate rises.


def create_optimizer(network: nn.Module, config: TrainingConfig) -> torch.optim.Optimizer:
    """Create the fused optimizer that `config.optimizer` names."""
    parameters, learning_rate, weight_decay = (
        network.parameters(),
        config.learning_rate,
        config.weight_decay,
    )
    if config.optimizer in ("sgd", "nesterov"):
        nesterov = config.optimizer == "nesterov"
        return torch.optim.SGD(
            parameters,
            learning_rate,
            config.momentum,
            weight_decay=weight_decay,
            nesterov=nesterov,
            fused=True,
        )
    optimizer_class = torch.optim.AdamW if config.optimizer == "adamw" else torch.optim.Adam
    return optimizer_class(
        parameters, learning_rate, (config.momentum, 0.999), weight_decay=weight_decay, fused=True
    )


def compute_learning_rate(config: TrainingConfig, epoch: float) -> float:
    """Return the learning rate after `epoch` epochs, which may be fractional."""
    if config.schedule == "restarts":  # Cosine annealing, whose peak halves at each restart.
        cycle, progress = divmod(epoch / config.restart_epochs, 1)
        return config.learning_rate * 0.5**cycle * _compute_cosine_decay(progress)
    if config.schedule == "one-cycle":
        progress = epoch / config.max_epochs
        if progress < WARM_UP_FRACTION:
            return config.learning_rate * (0.04 + 0.96 * progress / WARM_UP_FRACTION)
        return config.learning_rate * _compute_cosine_decay(
            (progress - WARM_UP_FRACTION) / (1 - WARM_UP_FRACTION)
        )
    return config.learning_rate


def _compute_cosine_decay(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2
