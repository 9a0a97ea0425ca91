"""Tests of `TorchExtractor` with every encoder, and on several devices."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from asc_pipeline.errors import AscError
from asc_pipeline.models.backbones.extractor import TorchExtractor
from asc_pipeline.models.backbones.network import Network
from asc_pipeline.schemas.networks import (
    ConvNextConfig,
    LevelsConfig,
    NetworkConfig,
    ResNetConfig,
    VggConfig,
    WhisperConfig,
    XceptionConfig,
)


def build_network(backbone, shape=(1, 143, 143), class_count=15):
    return Network(
        NetworkConfig(network=backbone, shape=shape, classes=tuple(map(str, range(class_count))))
    )


@pytest.mark.parametrize(
    "backbone",
    [
        VggConfig(width=0.25),
        ResNetConfig(depth=18, stages=(1, 4)),
        XceptionConfig(width=0.125),
        ConvNextConfig(),
        WhisperConfig(size=384, layers=1),
    ],
)
def test_extractor_matches_unfolded_network(backbone):
    torch.manual_seed(0)
    network, patches = build_network(backbone, (1, 80, 64)), torch.randn(6, 1, 80, 64).half()
    with torch.no_grad():
        network.train()(3 * patches + 1)  # Moves batch normalisation off its starting values.
        expected = network.eval()(patches).numpy()
    actual = TorchExtractor(network.config, network.export_arrays(), "cpu")(patches.numpy())
    assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)


def test_extractor_with_overridden_levels_matches_dedicated_extractor():
    quiet, loud = (
        NetworkConfig(network=ResNetConfig(depth=18, stages=(1,)), shape=(1, 32, 32), levels=levels)
        for levels in (LevelsConfig(mean=-60, deviation=10), LevelsConfig(mean=0, deviation=30))
    )
    arrays, patches = (
        Network(quiet, heads=False).export_arrays(),
        np.ones((2, 1, 32, 32), np.float16),
    )
    first = TorchExtractor(quiet, arrays)
    assert np.array_equal(first(patches, loud.levels), TorchExtractor(loud, arrays)(patches))
    assert np.array_equal(first(patches), TorchExtractor(quiet, arrays)(patches))


def create_spied_extractor(device, monkeypatch, observe_call):
    """Numbered CPUs stand in for accelerators."""
    network, forward = (
        build_network(ResNetConfig(depth=18, stages=(1,)), (1, 32, 32)),
        Network.forward,
    )
    extractor = TorchExtractor(network.config, network.export_arrays(), device)
    monkeypatch.setattr(
        Network, "forward", lambda self, x: observe_call(self, x) or forward(self, x)
    )
    return extractor


def test_extractor_uses_every_accelerator_with_one_caller_each(monkeypatch):
    active_encoders, used_encoders = [], set()

    def observe_call(network, patches):
        assert network.encoder not in active_encoders
        active_encoders.append(network.encoder)
        time.sleep(0.02)
        used_encoders.add(network.encoder)
        active_encoders.remove(network.encoder)

    extractor = create_spied_extractor("cpu:0,cpu:1", monkeypatch, observe_call)
    with ThreadPoolExecutor(8) as pool:
        first, *rest = pool.map(extractor, [np.ones((2, 1, 32, 32), np.float16)] * 16)
    assert len(used_encoders) == 2 and all(np.array_equal(first, other) for other in rest)


def test_extractor_out_of_memory_reduces_batch_size(monkeypatch):
    def observe_call(network, patches):
        if len(patches) > max_batch_size:
            raise torch.OutOfMemoryError

    max_batch_size, patches = (
        99,
        np.random.default_rng(0).normal(size=(20, 1, 32, 32)).astype(np.float16),
    )
    extractor = create_spied_extractor("cpu", monkeypatch, observe_call)
    expected, max_batch_size = extractor(patches), 3
    np.testing.assert_allclose(extractor(patches), expected, rtol=0.02, atol=0.01)
    max_batch_size = 0
    with pytest.raises(AscError, match="too little memory"):
        extractor(patches)
