"""Tests of the Xception encoder."""

from torch import nn

from asc_pipeline.models.backbones.network import Network
from asc_pipeline.models.backbones.xception import SqueezeExcite, XceptionBlock
from asc_pipeline.schemas.networks import (
    NetworkConfig,
    XceptionConfig,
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


def test_xception_adds_recalibration_and_three_scales_to_chollet():
    network = build_network(XceptionConfig(), (3, 128, 431), 10)
    encoder = network.encoder
    blocks = [module for module in encoder.modules() if isinstance(module, XceptionBlock)]
    units = [module for module in encoder.modules() if isinstance(module, SqueezeExcite)]
    assert len(blocks) == len(units) == 12
    # Xception has 22,855,952 parameters with its 1,000-class output layer.
    assert count_parameters(encoder) - sum(map(count_parameters, units)) == 22_855_952 - 2049 * 1000
    assert [type(module) for module in blocks[0].path[-2:]] == [SqueezeExcite, nn.MaxPool2d]
    scales = record_output_shapes(network, [blocks[2], blocks[10], encoder.exit])
    assert scales == [(728, 8, 27), (728, 8, 27), (2048, 4, 14)]
    assert network.head.in_features == 728 + 728 + 2048
