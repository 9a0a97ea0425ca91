"""Lei and Wang's (2019) Xception: squeeze-and-excitation in each block, and three scales fused."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from asc_pipeline.models.backbones.layers import ConvNorm
from asc_pipeline.schemas import networks as settings


def build_separable_convolution(in_channels: int, out_channels: int) -> nn.Module:
    """Build a depthwise 3 × 3 convolution, a pointwise one and batch normalisation."""
    depthwise = nn.Conv2d(in_channels, in_channels, 3, padding=1, groups=in_channels, bias=False)
    return nn.Sequential(depthwise, ConvNorm(in_channels, out_channels, 1))


class SqueezeExcite(nn.Module):
    """Squeeze-and-excitation, with a bottleneck of 1 / `reduction` of the channels."""

    def __init__(self, channel_count: int, reduction: int) -> None:
        super().__init__()
        hidden_size = max(1, channel_count // reduction)
        self.gate = nn.Sequential(
            nn.Linear(channel_count, hidden_size),
            nn.ReLU(),
            nn.Linear(hidden_size, channel_count),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        """Scale each channel by a gate that is computed from all the channels' means."""
        return x * self.gate(x.mean((2, 3)))[:, :, None, None]


class XceptionBlock(nn.Module):
    """Separable convolutions through `channel_counts`, recalibration and optional pooling."""

    def __init__(self, channel_counts: list[int], reduction: int, *, pool: bool) -> None:
        super().__init__()
        self.path = nn.Sequential()
        for index, (in_channels, out_channels) in enumerate(pairwise(channel_counts)):
            self.path.extend(
                [nn.ReLU(inplace=index > 0), build_separable_convolution(in_channels, out_channels)]
            )
        self.path.append(SqueezeExcite(channel_counts[-1], reduction))
        if pool:
            self.path.append(nn.MaxPool2d(3, 2, 1))
        self.shortcut = (
            ConvNorm(channel_counts[0], channel_counts[-1], 1, stride=2) if pool else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        """Add the convolutions' output to the shortcut's."""
        return self.path(x) + self.shortcut(x)


class Xception(nn.Module):
    """The encoder. Its features are the global maxima of the entry, middle and exit flows."""

    def __init__(
        self, config: settings.XceptionConfig, channel_count: int, class_count: int
    ) -> None:
        super().__init__()
        c32, c64, c128, c256, c728, c1024, c1536, c2048 = (
            round(count * config.width) for count in (32, 64, 128, 256, 728, 1024, 1536, 2048)
        )
        self.entry = nn.Sequential(
            ConvNorm(channel_count, c32, 3, stride=2),
            nn.ReLU(inplace=True),
            ConvNorm(c32, c64, 3),
            nn.ReLU(inplace=True),
            XceptionBlock([c64, c128, c128], config.reduction, pool=True),  # Blocks 1 to 3
            XceptionBlock([c128, c256, c256], config.reduction, pool=True),
            XceptionBlock([c256, c728, c728], config.reduction, pool=True),
        )
        self.middle = nn.Sequential(  # Blocks 4 to 11
            *(XceptionBlock([c728] * 4, config.reduction, pool=False) for _ in range(8))
        )
        self.exit = nn.Sequential(
            XceptionBlock([c728, c728, c1024], config.reduction, pool=True),  # Block 12
            build_separable_convolution(c1024, c1536),
            nn.ReLU(inplace=True),
            build_separable_convolution(c1536, c2048),
            nn.ReLU(inplace=True),
        )
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        """Map (patch, channel, frequency, time) to (patch, feature)."""
        scale_features = []
        for flow in (self.entry, self.middle, self.exit):
            x = flow(x)
            scale_features.append(nn.functional.adaptive_max_pool2d(x, 1).flatten(1))
        return self.dropout(torch.cat(scale_features, 1))
