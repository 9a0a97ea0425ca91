"""Tests of the training loop on the CPU."""

from functools import cache
from itertools import islice

import numpy as np
import pytest
import torch

from asc_pipeline.models.backbones.network import Network
from asc_pipeline.models.training.batches import PatchDataset
from asc_pipeline.models.training.objectives import SingleLabelObjective
from asc_pipeline.models.training.trainer import Trainer
from asc_pipeline.schemas.networks import NetworkConfig, TrainingConfig, VggConfig

LABELS = np.arange(32) % 2
PATCHES = np.random.default_rng(0).normal(LABELS[:, None, None, None], 1, (32, 1, 48, 48))
NETWORK = NetworkConfig(network=VggConfig(width=0.125), shape=(1, 48, 48), classes=("a", "b"))


def create_trainer(config, labels=LABELS, validation_labels=LABELS):
    read_patches = PATCHES.astype(np.float16).__getitem__
    torch.manual_seed(0)
    return Trainer(
        Network(NETWORK),
        PatchDataset(read_patches, labels),
        PatchDataset(read_patches, validation_labels),
        spec=config,
        objective=SingleLabelObjective(config.head_penalty),
        seed=0,
        device=torch.device("cpu"),
    )


@cache
def train_uninterrupted(optimizer):
    trainer = create_trainer(
        TrainingConfig(
            optimizer=optimizer, batch_size=8, max_epochs=3, mixup=0.4, learning_rate=0.01
        )
    )
    list(trainer.iterate_steps())
    return trainer


@pytest.mark.parametrize("optimizer", ["adam", "nesterov"])
@pytest.mark.parametrize("stop_step", [4, 6])
def test_resume_matches_uninterrupted_training(optimizer, stop_step):
    expected = train_uninterrupted(optimizer)
    interrupted, resumed = create_trainer(expected.config), create_trainer(expected.config)
    list(islice(interrupted.iterate_steps(), stop_step))
    resumed.restore_state(*interrupted.export_state())
    assert len(list(resumed.iterate_steps())) == 12 - stop_step
    assert resumed.progress.history == expected.progress.history
    np.testing.assert_equal(resumed.best_weights, expected.best_weights)


def test_training_on_one_hot_probabilities_matches_class_indices():
    expected = train_uninterrupted("adam")
    probabilities = np.eye(2, dtype=np.float32)[LABELS]
    trainer = create_trainer(expected.config, probabilities, probabilities)
    list(trainer.iterate_steps())
    np.testing.assert_equal(trainer.network.export_arrays(), expected.network.export_arrays())
    assert trainer.progress.confusion == expected.progress.confusion


def test_early_stopping_keeps_best_epoch():
    config = TrainingConfig(batch_size=8, max_epochs=60, patience=3, learning_rate=0.01)
    trainer = create_trainer(config, validation_labels=1 - LABELS)
    list(trainer.iterate_steps())
    accuracies = [epoch.validation_accuracy for epoch in trainer.progress.history]
    best_epoch = trainer.progress.kept
    assert len(accuracies) == best_epoch + 4 < 60
    assert accuracies[best_epoch] == max(accuracies)
    last_weights = trainer.network.export_arrays()
    assert not np.array_equal(trainer.best_weights["head.weight"], last_weights["head.weight"])
