"""Tests of the conversion of networks to ONNX graphs."""

import numpy as np
import onnx
import pytest
import torch
from torch.nn.functional import gelu

from asc_pipeline.models.backbones.network import Network
from asc_pipeline.models.backbones.onnx_graph import export_network_graph
from asc_pipeline.models.backbones.onnx_runtime import create_onnx_session
from asc_pipeline.models.backbones.quantization import quantize_network
from asc_pipeline.models.backbones.registry import ENCODERS
from asc_pipeline.schemas.networks import (
    CustomNetworkConfig,
    LevelsConfig,
    NetworkConfig,
    ResNetConfig,
)

PATCHES = np.random.default_rng(0).normal(-30, 20, (2, 1, 32, 33)).astype(np.float16)
PLAIN_LEVELS = LevelsConfig(mean=-30, deviation=20)
RELATIVE_LEVELS = LevelsConfig(mean=-10, deviation=20, floor=-40, relative_to=(2, 20))
WHITENED_LEVELS = LevelsConfig(mean=0, deviation=10, floor=-40, relative_to=(1, 9), whiten=True)


def build_network(levels, seed=0):
    torch.manual_seed(seed)
    backbone = ResNetConfig(depth=18, stages=(1,), bands=(2,), deviations=(1,))
    config = NetworkConfig(network=backbone, shape=PATCHES.shape[1:], levels=levels)
    network = Network(config, heads=False)
    if not levels:
        network.mean.normal_(-30, 5)
        network.deviation.uniform_(10, 30)
    with torch.no_grad():
        network.train()(torch.from_numpy(PATCHES))  # Updates batch normalisation's statistics.
    return network.eval()


@pytest.mark.parametrize(
    ("seed", "levels"), list(enumerate([None, PLAIN_LEVELS, RELATIVE_LEVELS, WHITENED_LEVELS]))
)
def test_export_network_graph_matches_pytorch_for_any_weights_and_levels(seed, levels):
    network = build_network(levels, seed)
    graph = export_network_graph(network.config, network.export_arrays())
    onnx.checker.check_model(graph)
    (features,) = create_onnx_session(graph).run(["features"], {"patch": PATCHES[:1]})
    expected = network(torch.from_numpy(PATCHES[:1])).detach()
    np.testing.assert_allclose(features, expected, rtol=1e-4, atol=1e-4)


def test_export_network_graph_omits_source_paths():
    network = build_network(PLAIN_LEVELS)
    assert b"resnet.py" not in export_network_graph(network.config, network.export_arrays())


def test_quantize_network_keeps_only_resnet_stem_convolution_in_floats():
    network = build_network(PLAIN_LEVELS)
    quantized = quantize_network(network.config, network.export_arrays(), PATCHES)
    nodes = onnx.load_from_string(quantized).graph.node
    dequantized_names = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    is_quantized = [node.input[1] in dequantized_names for node in nodes if node.op_type == "Conv"]
    assert is_quantized == [False] + [True] * 4


class GeluEncoder(torch.nn.Module):
    def forward(self, x):
        return torch.cat([gelu(x), gelu(x, approximate="tanh")], 1)


def test_export_network_graph_matches_both_forms_of_gelu(monkeypatch):
    monkeypatch.setitem(ENCODERS, "custom", lambda *_: GeluEncoder())
    backbone = CustomNetworkConfig(target=f"{__file__}:GeluEncoder")
    config = NetworkConfig(network=backbone, shape=PATCHES.shape[1:], levels=PLAIN_LEVELS)
    session = create_onnx_session(export_network_graph(config, {}))
    (features,) = session.run(["features"], {"patch": PATCHES[:1]})
    expected = Network(config, heads=False)(torch.from_numpy(PATCHES[:1]))
    np.testing.assert_allclose(features, expected, atol=1e-5)
