"""The encoder of each `network.kind` that takes patches.

To add one, write its module in this package, add its settings class to `BackboneConfig` in
`schemas/networks.py`, and add one entry to `ENCODERS`.
"""

from collections.abc import Callable
from typing import Any

from torch import nn

from asc_pipeline import plugins
from asc_pipeline.models.backbones.convnext import ConvNext
from asc_pipeline.models.backbones.resnet import ResNet
from asc_pipeline.models.backbones.vgg import build_vgg
from asc_pipeline.models.backbones.whisper import Whisper
from asc_pipeline.models.backbones.xception import Xception
from asc_pipeline.schemas.networks import BackboneConfig, CustomNetworkConfig

# Takes the settings, the patches' channel count and the class count. The module maps (patch,
# channel, frequency, time) to deep features. If published weights have other tensor names, it
# also has a method `convert_tensor_name`.
EncoderFactory = Callable[[Any, int, int], nn.Module]


def _build_custom_encoder(
    config: CustomNetworkConfig, channel_count: int, class_count: int
) -> nn.Module:
    return plugins.load_plugin(config)(**config.options)


ENCODERS: dict[str, EncoderFactory] = {
    "vgg": build_vgg,
    "resnet": ResNet,
    "xception": Xception,
    "convnext": ConvNext,
    "whisper": Whisper,
    "custom": _build_custom_encoder,
}


def build_encoder(config: BackboneConfig, channel_count: int, class_count: int) -> nn.Module:
    """Build the encoder that `config` describes, with random weights."""
    return ENCODERS[config.kind](config, channel_count, class_count)
