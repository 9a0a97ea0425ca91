"""Tests of the VGG-like encoder."""

from torch import nn

from asc_pipeline.models.backbones.layers import Dropout
from asc_pipeline.models.backbones.network import Network
from asc_pipeline.schemas.networks import (
    NetworkConfig,
    VggConfig,
)


def build_network(backbone, shape=(1, 143, 143), class_count=15):
    return Network(
        NetworkConfig(network=backbone, shape=shape, classes=tuple(map(str, range(class_count))))
    )


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def record_output_shapes(network, modules):
    shapes = []
    for module in modules:
        module.register_forward_hook(lambda _, __, output: shapes.append(tuple(output.shape[1:])))
    network.count_features()
    return shapes


def test_vgg_matches_table_1():
    network = build_network(VggConfig())
    convolutions = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
    channels, kernels = [32, 32, 64, 64, *[128] * 4, 512, 512, 15], [5, *[3] * 8, 1, 1]
    sides = [72, 72, 36, 36, *[18] * 4, 7, 7, 7]
    assert record_output_shapes(network, convolutions) == list(
        zip(channels, sides, sides, strict=True)
    )
    layers = zip([1, *channels], channels, kernels, strict=False)
    assert count_parameters(network.encoder) == sum(
        inputs * outputs * kernel * kernel + 2 * outputs for inputs, outputs, kernel in layers
    )
    assert network.head.in_features == 49 * 15
    assert [module.probability for module in network.modules() if isinstance(module, Dropout)] == [
        0.3
    ] * 3 + [0.5] * 2
