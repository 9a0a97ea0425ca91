"""Training objectives. Equation numbers are those of Zheng et al. (2018).

On CUDA, `compute_loss` is captured in a graph. It must not copy a tensor from the CPU, read a
tensor's value, or branch on one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot

from asc_pipeline.schemas.networks import LabelExpansionConfig, ObjectiveName


class OutputLayers(Protocol):
    """The layers of a network that map deep features to logits."""

    head: nn.Linear  # The paper's W, for classes
    super_head: nn.Linear  # The paper's U, for super-classes. Only label expansion has one.


class ValidationScore(NamedTuple):
    """A network's score on the validation patches."""

    loss: float
    confusion: list[list[int]]  # (actual class, predicted class); empty if classes can overlap


class Objective(Protocol):
    """What a training minimises, and how its epochs are scored."""

    def build_targets(self, labels: Tensor, class_count: int) -> Tensor:
        """Convert a batch's `labels` to (patch, class) floats, which mixup can blend."""

    def compute_loss(self, features: Tensor, targets: Tensor, layers: OutputLayers) -> Tensor:
        """Return the scalar loss of (patch, feature) `features`, including its penalties."""

    def score_logits(self, logits: Tensor, labels: Tensor) -> ValidationScore:
        """Score (patch, class) `logits` against `labels`, without penalties, on the CPU."""


class _SoftmaxObjective:
    """The base of objectives whose classes are mutually exclusive.

    Labels are integer class indices, (patch,), or soft targets: probabilities, (patch, class).
    """

    def build_targets(self, labels: Tensor, class_count: int) -> Tensor:
        """Return each patch's class probabilities."""
        return (labels if labels.is_floating_point() else one_hot(labels, class_count)).float()

    def score_logits(self, logits: Tensor, labels: Tensor) -> ValidationScore:
        """Return the cross-entropy and confusion matrix. A soft target counts as its top class."""
        class_count = logits.shape[1]
        actual_classes = self.build_targets(labels, class_count).argmax(1)
        confusion = np.zeros((class_count, class_count), int)
        np.add.at(confusion, (actual_classes.numpy(), logits.argmax(1).numpy()), 1)
        return ValidationScore(float(cross_entropy(logits, labels)), confusion.tolist())


@dataclass(frozen=True)
class SingleLabelObjective(_SoftmaxObjective):
    """Softmax cross-entropy, with weight decay on the output layer."""

    head_penalty: float  # The paper's α

    def compute_loss(self, features: Tensor, targets: Tensor, layers: OutputLayers) -> Tensor:
        """Return Eq. 1: the cross-entropy + α‖W‖²."""
        class_error = cross_entropy(layers.head(features), targets)
        return class_error + self.head_penalty * _compute_squared_norm(layers.head.weight)


class LabelExpansionObjective(_SoftmaxObjective):
    """Joint training on classes and on the super-classes that group them.

    Args:
        config: The paper's γ, α and β.
        superclasses: The paper's s(j): the super-class index of each class j.
        device: The device of the training.
    """

    def __init__(
        self, config: LabelExpansionConfig, superclasses: Sequence[int], device: torch.device
    ) -> None:
        self.config = config
        self.superclasses = torch.tensor(superclasses, device=device).long()

    def compute_loss(self, features: Tensor, targets: Tensor, layers: OutputLayers) -> Tensor:
        """Return Eq. 6: γ·error(W) + (1 − γ)·error(U) + α·Σ‖w_j − u_s(j)‖² + β·(‖W‖² + ‖U‖²)."""
        gamma, alpha, beta = self.config.gamma, self.config.alpha, self.config.beta
        w, u, s = layers.head.weight, layers.super_head.weight, self.superclasses
        super_targets = targets @ one_hot(s, len(u)).to(targets.dtype)

        class_error = cross_entropy(layers.head(features), targets)
        superclass_error = cross_entropy(layers.super_head(features), super_targets)
        error = gamma * class_error + (1 - gamma) * superclass_error  # Eq. 4, per patch
        relation = _compute_squared_norm(w - u[s])  # Eq. 5
        weight_decay = _compute_squared_norm(w) + _compute_squared_norm(u)
        return error + alpha * relation + beta * weight_decay  # Eq. 6


@dataclass(frozen=True)
class MultiLabelObjective:
    """Binary cross-entropy for tags and events, with weight decay on the output layer.

    Labels are (patch, class) presence from 0 to 1. A NaN is unknown, and adds no loss.
    """

    head_penalty: float

    def build_targets(self, labels: Tensor, class_count: int) -> Tensor:
        """Return `labels`, which are already targets."""
        return labels

    def compute_loss(self, features: Tensor, targets: Tensor, layers: OutputLayers) -> Tensor:
        """Return the binary cross-entropy + `head_penalty`·‖W‖²."""
        penalty = self.head_penalty * _compute_squared_norm(layers.head.weight)
        return _compute_presence_error(layers.head(features), targets) + penalty

    def score_logits(self, logits: Tensor, labels: Tensor) -> ValidationScore:
        """Return the binary cross-entropy, and no confusion matrix."""
        return ValidationScore(float(_compute_presence_error(logits, labels)), [])


def create_objective(name: ObjectiveName, head_penalty: float) -> Objective:
    """Create the objective of a network's first training, which precedes any label expansion."""
    match name:
        case "single-label":
            return SingleLabelObjective(head_penalty)
        case "multi-label":
            return MultiLabelObjective(head_penalty)


def _compute_squared_norm(weights: Tensor) -> Tensor:
    return weights.square().sum()


def _compute_presence_error(logits: Tensor, targets: Tensor) -> Tensor:
    """Sum the binary cross-entropy over classes, and average it over patches with a known one."""
    is_known = ~targets.isnan()
    errors = binary_cross_entropy_with_logits(logits, targets.nan_to_num(), reduction="none")
    return (errors * is_known).sum() / is_known.any(1).sum().clamp(min=1)
