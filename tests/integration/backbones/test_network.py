"""Tests of full-size networks against reference values."""

import json

import numpy as np
import pytest
import torch

from asc_pipeline.errors import InputError
from asc_pipeline.models.backbones.network import Network, convert_pretrained_weights
from asc_pipeline.schemas.networks import (
    ConvNextConfig,
    LevelsConfig,
    NetworkConfig,
    ResNetConfig,
    VggConfig,
    WhisperConfig,
    XceptionConfig,
)
from tests import reference_encoders


def build_network(backbone, shape=(1, 143, 143), class_count=15):
    return Network(
        NetworkConfig(network=backbone, shape=shape, classes=tuple(map(str, range(class_count))))
    )


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_network_with_too_small_patches_raises():
    with pytest.raises(InputError, match=r"cannot take patches of \(1, 16, 16\)"):
        build_network(VggConfig(), (1, 16, 16))


@pytest.mark.parametrize(
    "backbone",
    [
        ConvNextConfig(),
        WhisperConfig(size=384, layers=2),
        ResNetConfig(depth=50, stages=(1, 2, 3, 4)),
    ],
)
def test_encoder_matches_transformers_reference(backbone):
    expected, patches = (
        json.loads(reference_encoders.REFERENCE_PATH.read_text())[backbone.kind],
        reference_encoders.generate_patches(backbone.kind),
    )
    published = {
        name: reference_encoders.generate_tensor(name, shape)
        for name, shape in expected["shapes"].items()
    }
    config = NetworkConfig(
        network=backbone, shape=patches.shape[1:], levels=LevelsConfig(mean=0, deviation=1)
    )
    network = Network(config, heads=False)
    network.load_arrays(convert_pretrained_weights(backbone, patches.shape[1], published))
    with torch.no_grad():
        actual = network.eval()(patches)[0, :: reference_encoders.FEATURE_STRIDE]
    np.testing.assert_allclose(actual, expected["features"], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "backbone",
    [
        VggConfig(),
        ResNetConfig(),
        ResNetConfig(depth=18, stages=(1, 2)),
        XceptionConfig(),
        ConvNextConfig(),
        WhisperConfig(size=384, layers=2),
    ],
)
def test_estimate_size_matches_network(backbone):
    network = build_network(backbone, (1, 80 if backbone.kind == "whisper" else 143, 143))
    actual = (count_parameters(network.encoder), network.head.in_features)
    assert backbone.estimate_size(15) == pytest.approx(actual, rel=0.05)
