"""Tests of training and deep features on a CUDA device. They are skipped without one."""

from itertools import islice

import numpy as np
import pytest
import torch

from asc_pipeline.models.backbones.extractor import TorchExtractor
from asc_pipeline.models.backbones.network import Network
from asc_pipeline.models.training import batches
from asc_pipeline.models.training import trainer as trainer_module
from asc_pipeline.models.training.objectives import LabelExpansionObjective, create_objective
from asc_pipeline.schemas.networks import (
    LabelExpansionConfig,
    NetworkConfig,
    ResNetConfig,
    TrainingConfig,
    VggConfig,
    XceptionConfig,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA device")

LABELS = np.arange(32) % 4
PATCHES = np.random.default_rng(0).normal(LABELS[:, None, None, None], 1, (32, 1, 64, 64))
PATCHES = PATCHES.astype(np.float16)
BACKBONES = [VggConfig(width=0.25), ResNetConfig(depth=18), XceptionConfig(width=0.125)]
TRAINING = TrainingConfig(batch_size=8, max_epochs=3, mixup=0.4, mixstyle=0.5, learning_rate=0.001)
DEVICE = torch.device("cuda", 0)


def create_trainer(backbone, objective_name="single-label"):
    torch.manual_seed(0)
    if objective_name == "label-expansion":
        superclasses = (0, 0, 1, 1)
        objective = LabelExpansionObjective(LabelExpansionConfig(), superclasses, DEVICE)
    else:
        superclasses = ()
        objective = create_objective(objective_name, TRAINING.head_penalty)
    config = NetworkConfig(
        network=backbone, shape=(1, 64, 64), classes=tuple("abcd"), superclasses=superclasses
    )
    labels = np.eye(4, dtype=np.float32)[LABELS] if objective_name == "multi-label" else LABELS
    dataset = batches.PatchDataset(PATCHES.__getitem__, labels)
    return trainer_module.Trainer(
        Network(config), dataset, dataset, spec=TRAINING, objective=objective, seed=0, device=DEVICE
    )


def finish_training(trainer):
    list(trainer.iterate_steps())
    return trainer.best_weights


@pytest.mark.parametrize("backbone", BACKBONES, ids=lambda backbone: backbone.kind)
@pytest.mark.parametrize("objective_name", ["single-label", "label-expansion", "multi-label"])
def test_cuda_graph_and_preloading_match_eager_training(backbone, objective_name, monkeypatch):
    trainer = create_trainer(backbone, objective_name)
    assert trainer.training.preloaded_patches is not None
    expected = finish_training(trainer)
    monkeypatch.setattr(batches, "MAX_PRELOAD_FRACTION", 0)
    np.testing.assert_equal(finish_training(create_trainer(backbone, objective_name)), expected)
    monkeypatch.setattr(trainer_module, "capture_cuda_graph", lambda function, *_: function)
    np.testing.assert_equal(finish_training(create_trainer(backbone, objective_name)), expected)


def test_resume_matches_uninterrupted_training():
    interrupted, resumed = create_trainer(BACKBONES[0]), create_trainer(BACKBONES[0])
    list(islice(interrupted.iterate_steps(), 6))
    resumed.restore_state(*interrupted.export_state())
    np.testing.assert_equal(finish_training(resumed), finish_training(create_trainer(BACKBONES[0])))


@pytest.mark.parametrize("backbone", BACKBONES, ids=lambda backbone: backbone.kind)
def test_extractor_on_cuda_matches_cpu(backbone):
    trainer = create_trainer(backbone)
    weights = finish_training(trainer)
    gpu_features, cpu_features = (
        TorchExtractor(trainer.network.config, weights, device)(PATCHES).astype(float)
        for device in ("cuda", "cpu")
    )
    assert np.linalg.norm(gpu_features - cpu_features) < 0.03 * np.linalg.norm(cpu_features)
