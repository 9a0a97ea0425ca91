"""ConvNeXt-T (Liu et al., 2022), with features from all four stages. Names follow timm's."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from asc_pipeline.models.backbones.layers import average_bands, average_steps
from asc_pipeline.schemas import networks as settings

STAGES = ((96, 3), (192, 3), (384, 9), (768, 3))  # Each stage's channel count and block count


class ChannelNorm(nn.LayerNorm):
    """Layer normalisation over the channel axis."""

    def forward(self, input: Tensor) -> Tensor:
        """Normalise (patch, channel, frequency, time)."""
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConvNextBlock(nn.Module):
    """A depthwise convolution and a pointwise MLP, with layer scale and a residual connection."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.conv_dw = nn.Conv2d(channel_count, channel_count, 7, padding=3, groups=channel_count)
        self.norm = nn.LayerNorm(channel_count, eps=1e-6)
        self.mlp = nn.Sequential(
            OrderedDict(
                fc1=nn.Linear(channel_count, 4 * channel_count),
                act=nn.GELU(),
                fc2=nn.Linear(4 * channel_count, channel_count),
            )
        )
        self.gamma = nn.Parameter(torch.full((channel_count,), 1e-6))

    def forward(self, x: Tensor) -> Tensor:
        """Transform (patch, channel, frequency, time), preserving its shape."""
        residual = self.mlp(self.norm(self.conv_dw(x).permute(0, 2, 3, 1))) * self.gamma
        return x + residual.permute(0, 3, 1, 2)


class ConvNext(nn.Module):
    """The encoder. Its features are each stage's means in frequency bands."""

    def __init__(
        self, config: settings.ConvNextConfig, channel_count: int, class_count: int
    ) -> None:
        super().__init__()
        self.bands, self.steps = config.bands, config.steps
        self.stem = nn.Sequential(nn.Conv2d(channel_count, 96, 4, 4), ChannelNorm(96, eps=1e-6))
        self.stages = nn.ModuleList()
        for index, (width, block_count) in enumerate(STAGES):
            downsample = nn.Sequential()
            if index:
                downsample.extend(
                    [ChannelNorm(width // 2, eps=1e-6), nn.Conv2d(width // 2, width, 2, 2)]
                )
            blocks = nn.Sequential(*(ConvNextBlock(width) for _ in range(block_count)))
            self.stages.append(nn.Sequential(OrderedDict(downsample=downsample, blocks=blocks)))

    def forward(self, x: Tensor) -> Tensor:
        """Map (patch, channel, frequency, time) to (patch, feature)."""
        x, pooled_features = self.stem(x), []
        for stage, band_count in zip(self.stages, self.bands, strict=True):
            x = stage(x)
            pooled_features.append(average_steps(average_bands(x, band_count), self.steps or 1))
        return torch.cat(pooled_features, 2).flatten(1)
