"""Tests of the augmentation of training batches."""

import torch

from asc_pipeline.models.training.augmentation import apply_mixup


def test_apply_mixup_blends_patches_and_targets_with_same_weight():
    patches, targets = apply_mixup(torch.tensor([[10.0], [20.0]]), torch.eye(2), 0.75)
    assert patches.tolist() == [[12.5], [17.5]]
    assert targets.tolist() == [[0.75, 0.25], [0.25, 0.75]]
