"""Tests of the training objectives against values that are computed by hand."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from asc_pipeline.models.training.objectives import LabelExpansionObjective, create_objective
from asc_pipeline.schemas.networks import LabelExpansionConfig


def build_linear(*weights):
    layer = nn.Linear(1, len(weights), bias=False).requires_grad_(False)
    layer.weight.copy_(torch.tensor(weights)[:, None])
    return layer


# With a feature of ln 2, the classes' odds are 1 : 2 : 4 and the super-classes' are 2 : 8.
FEATURES = torch.full((2, 1), math.log(2))
LAYERS = SimpleNamespace(head=build_linear(0, 1, 2), super_head=build_linear(1, 3))
TARGETS = torch.eye(3)[[0, 2]]
CLASS_ERROR = -(math.log(1 / 7) + math.log(4 / 7)) / 2
SOFT_LABELS = torch.tensor([[0.75, 0.25, 0], [0, 0, 1]])
SOFT_ERROR = -(0.75 * math.log(1 / 7) + 0.25 * math.log(2 / 7) + math.log(4 / 7)) / 2


def test_single_label_loss_matches_equation_1():
    loss = create_objective("single-label", 0.1).compute_loss(FEATURES, TARGETS, LAYERS)
    assert loss == pytest.approx(CLASS_ERROR + 0.1 * 5)


def test_single_label_loss_of_soft_targets_is_softmax_cross_entropy():
    objective = create_objective("single-label", 0)
    targets = objective.build_targets(SOFT_LABELS, 3)
    assert objective.compute_loss(FEATURES, targets, LAYERS) == pytest.approx(SOFT_ERROR)


def test_single_label_score_counts_soft_target_as_its_top_class():
    score = create_objective("single-label", 0.1).score_logits(LAYERS.head(FEATURES), SOFT_LABELS)
    assert score.loss == pytest.approx(SOFT_ERROR)
    assert score.confusion == [[0, 0, 1], [0, 0, 0], [0, 0, 1]]


def test_label_expansion_loss_matches_equation_6():
    config = LabelExpansionConfig(alpha=0.1, beta=0.01)
    objective = LabelExpansionObjective(config, [0, 0, 1], torch.device("cpu"))
    superclass_error = -(math.log(2 / 10) + math.log(8 / 10)) / 2
    relation, squared_norm = (0 - 1) ** 2 + (1 - 1) ** 2 + (2 - 3) ** 2, 5 + 10
    expected = 0.6 * CLASS_ERROR + 0.4 * superclass_error + 0.1 * relation + 0.01 * squared_norm
    assert objective.compute_loss(FEATURES, TARGETS, LAYERS) == pytest.approx(expected)


def test_multi_label_loss_ignores_unknown_targets():
    targets = torch.tensor([[1, 0, math.nan], [math.nan] * 3])
    loss = create_objective("multi-label", 0.1).compute_loss(FEATURES, targets, LAYERS)
    assert loss == pytest.approx(-math.log(1 / 2) - math.log(1 / 3) + 0.1 * 5)
