"""Tests of the ResNet encoders."""

import pytest

from asc_pipeline.models.backbones.network import Network
from asc_pipeline.schemas.networks import (
    NetworkConfig,
    ResNetConfig,
)


def build_network(backbone, shape=(1, 143, 143), class_count=15):
    return Network(
        NetworkConfig(network=backbone, shape=shape, classes=tuple(map(str, range(class_count))))
    )


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("depth", "count", "features"), [(18, 11_689_512, 512), (50, 25_557_032, 2048)]
)
def test_resnet_has_imagenet_parameter_count(depth, count, features):
    network = build_network(ResNetConfig(depth=depth), (3, 64, 64), 1000)
    assert (count_parameters(network), network.head.in_features) == (count, features)
