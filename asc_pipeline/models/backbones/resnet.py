"""ResNet-18 and ResNet-50 (He et al., 2016), with features from any of the four stages."""

import re

import torch
from torch import Tensor, nn

from asc_pipeline.models.backbones.layers import (
    ConvNorm,
    average_bands,
    average_steps,
    compute_time_deviation,
)
from asc_pipeline.schemas import networks as settings

BLOCK_COUNTS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}  # Of each stage, by depth


class ResidualBlock(nn.Module):
    """A basic block of two convolutions, or a bottleneck block of three."""

    def __init__(self, in_channels: int, width: int, stride: int, *, bottleneck: bool) -> None:
        super().__init__()
        self.out_channels = 4 * width if bottleneck else width
        self.path = nn.ModuleList(
            [
                ConvNorm(in_channels, width, 1),
                ConvNorm(width, width, 3, stride=stride, padding=1),
                ConvNorm(width, self.out_channels, 1),
            ]
            if bottleneck
            else [
                ConvNorm(in_channels, width, 3, stride=stride, padding=1),
                ConvNorm(width, width, 3, padding=1),
            ]
        )
        preserves_shape = stride == 1 and in_channels == self.out_channels
        self.downsample = (
            nn.Identity()
            if preserves_shape
            else ConvNorm(in_channels, self.out_channels, 1, stride=stride)
        )

    def forward(self, x: Tensor) -> Tensor:
        """Add the convolutions' output to the shortcut's, and apply ReLU."""
        residual = self.path[0](x)
        for layer in self.path[1:]:
            residual = layer(residual.relu_())
        return residual.add_(self.downsample(x)).relu_()


class ResNet(nn.Module):
    """The encoder, up to the last stage in `config.stages`.

    Its features are those stages' means, and standard deviations over time, in frequency bands.
    """

    def __init__(self, config: settings.ResNetConfig, channel_count: int, class_count: int) -> None:
        super().__init__()
        self.stage_bands, self.steps = config.get_stage_bands(), config.steps
        self.stem = ConvNorm(channel_count, 64, 7, stride=2, padding=3)
        self.stages = nn.ModuleList()
        in_channels = 64
        for stage, block_count in enumerate(BLOCK_COUNTS[config.depth][: max(config.stages)]):
            blocks = []
            for block_index in range(block_count):
                stride = 2 if stage and not block_index else 1
                blocks.append(
                    ResidualBlock(in_channels, 64 << stage, stride, bottleneck=config.depth == 50)
                )
                in_channels = blocks[-1].out_channels
            self.stages.append(nn.Sequential(*blocks))

    def forward(self, x: Tensor) -> Tensor:
        """Map (patch, channel, frequency, time) to (patch, feature)."""
        # ReLU commutes with max pooling, and after it has a quarter of the values.
        x = nn.functional.max_pool2d(self.stem(x), 3, 2, 1).relu_()
        pooled_features = []
        for stage_number, stage in enumerate(self.stages, 1):
            x = stage(x)
            mean_band_count, deviation_band_count = self.stage_bands.get(stage_number, (0, 0))
            if mean_band_count:
                pooled_features.append(
                    average_steps(average_bands(x, mean_band_count), self.steps or 1)
                )
            if deviation_band_count and not self.steps:
                pooled_features.append(
                    compute_time_deviation(average_bands(x, deviation_band_count))
                )
        return torch.cat(pooled_features, 2).flatten(1)

    @staticmethod
    def convert_tensor_name(name: str) -> str:
        """Convert a tensor's name in torchvision and timm to its name in this module."""
        name = re.sub(r"^conv1\.", "stem.0.", re.sub(r"^bn1\.", "stem.1.", name))
        name = re.sub(r"^layer(\d)", lambda match: f"stages.{int(match[1]) - 1}", name)
        return re.sub(
            r"(conv|bn)(\d)",
            lambda match: f"path.{int(match[2]) - 1}.{int(match[1] == 'bn')}",
            name,
        )
