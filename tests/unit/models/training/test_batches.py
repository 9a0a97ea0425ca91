"""Tests of the order of training batches."""

import numpy as np

from asc_pipeline.models.training.batches import build_epoch_batches
from asc_pipeline.schemas.networks import TrainingConfig


def test_build_epoch_batches_with_short_epochs_uses_patches_equally_often():
    config = TrainingConfig(batch_size=4, patches_per_epoch=8)
    batches = [batch for epoch in range(5) for batch in build_epoch_batches(20, config, 0, epoch)]
    assert np.bincount(np.concatenate(batches)).tolist() == [2] * 20
