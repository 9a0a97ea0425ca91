"""The VGG-like network of Zheng et al. (2018), Table I, up to its output layer."""

from functools import partial

from torch import nn

from asc_pipeline.models.backbones.layers import ConvNorm, Dropout
from asc_pipeline.schemas.networks import VggConfig


def build_vgg(config: VggConfig, channel_count: int, class_count: int) -> nn.Module:
    """Build Table I's layers. The comments give their names and output sizes for 143 × 143 patches.

    A layer's index in the sequence is part of its stored tensor names.
    """
    c32, c64, c128, c512 = (round(count * config.width) for count in (32, 64, 128, 512))
    relu = partial(nn.ReLU, inplace=True)
    return nn.Sequential(
        ConvNorm(channel_count, c32, 5, stride=2, padding=2), relu(),  # Conv1   72 × 72
        ConvNorm(c32, c32, 3, padding=1),                              # Conv2   72 × 72
        _build_pooling(dropout=0.3),                                   # Pool1   36 × 36

        ConvNorm(c32, c64, 3, padding=1), relu(),                      # Conv3   36 × 36
        ConvNorm(c64, c64, 3, padding=1),                              # Conv4   36 × 36
        _build_pooling(dropout=0.3),                                   # Pool2   18 × 18

        ConvNorm(c64, c128, 3, padding=1), relu(),                     # Conv5   18 × 18
        ConvNorm(c128, c128, 3, padding=1), relu(),                    # Conv6   18 × 18
        ConvNorm(c128, c128, 3, padding=1), relu(),                    # Conv7   18 × 18
        ConvNorm(c128, c128, 3, padding=1),                            # Conv8   18 × 18
        _build_pooling(dropout=0.3),                                   # Pool3    9 × 9

        ConvNorm(c128, c512, 3), relu(), Dropout(0.5),                 # Conv9    7 × 7
        ConvNorm(c512, c512, 1), relu(), Dropout(0.5),                 # Conv10   7 × 7
        ConvNorm(c512, class_count, 1), relu(),                        # Conv11   7 × 7
        nn.Flatten(),                                                  # 49 features per class
    )  # fmt: skip


def _build_pooling(*, dropout: float) -> nn.Module:
    """Build 2 × 2 max pooling, the preceding convolution's ReLU, and dropout.

    Table I pools after ReLU. The two commute, and in this order ReLU has a quarter of the values.
    """
    return nn.Sequential(nn.MaxPool2d(2), nn.ReLU(inplace=True), Dropout(dropout))
