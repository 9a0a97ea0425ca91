"""Layers that the encoders share."""

import torch
from torch import Tensor, nn


class ConvNorm(nn.Sequential):
    """A convolution followed by batch normalisation."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        *,
        stride: int = 1,
        padding: int = 0,
    ) -> None:
        super().__init__(
            nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False),
            nn.BatchNorm2d(out_channels),
        )


class Dropout(nn.Module):
    """Dropout whose mask takes 16 random bits per value, which is several times faster on a CPU."""

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.probability = probability

    def forward(self, x: Tensor) -> Tensor:
        """In training mode, zero each value with `probability`, and rescale the others."""
        if not self.training or x.device.type != "cpu":
            return nn.functional.dropout(x, self.probability, self.training)
        random_words = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        random_values = random_words.view(torch.int16).as_strided(
            x.shape, torch.empty_like(x).stride()
        )
        is_kept = random_values >= round(self.probability * 65_536) - 32_768
        return x * is_kept.to(x.dtype).div_(1 - self.probability)


@torch.no_grad()
def fold_batch_norm(module: nn.Module) -> None:
    """Fold each `ConvNorm`'s normalisation into its convolution, in place, for inference.

    Normalising by fixed statistics is affine, so it equals a change of the weights and the bias.
    """
    for child in module.modules():
        if isinstance(child, ConvNorm) and len(child) == 2:
            conv, norm = child
            assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
            assert norm.running_mean is not None and norm.running_var is not None
            gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
            conv.weight.mul_(gain[:, None, None, None])  # In place, since a copy is much slower.
            conv.bias = nn.Parameter(norm.bias - norm.running_mean * gain)
            del child[1]


def average_bands(feature_maps: Tensor, band_count: int) -> Tensor:
    """Average (patch, channel, frequency, time) in bands, to (patch, band, time, channel)."""
    row_count, frame_count, channel_count = (int(feature_maps.shape[axis]) for axis in (2, 3, 1))
    band, row = _create_index_grid(band_count, row_count, feature_maps.device)
    weights = ((row + 1) * band_count > band * row_count) & (
        row * band_count < (band + 1) * row_count
    )
    means = _compute_weighted_means(
        weights,
        feature_maps.permute(0, 2, 3, 1).reshape(-1, row_count, frame_count * channel_count),
    )
    return means.reshape(-1, band_count, frame_count, channel_count)


def average_steps(sequences: Tensor, step_count: int = 1) -> Tensor:
    """Average (patch, band, time, channel) in equal steps, to (patch, step, band × channel)."""
    frame_count = int(sequences.shape[2])
    step, frame = _create_index_grid(step_count, frame_count, sequences.device)
    overlap_ends = torch.minimum((step + 1) * frame_count, (frame + 1) * step_count)
    weights = (overlap_ends - torch.maximum(step * frame_count, frame * step_count)).relu()
    return _compute_weighted_means(weights, sequences).transpose(1, 2).flatten(2)


def compute_time_deviation(sequences: Tensor) -> Tensor:
    """Return the standard deviation over time, shaped as by `average_steps` with one step."""
    uniform_weights = torch.ones(1, int(sequences.shape[2]), device=sequences.device)
    centred = sequences - _compute_weighted_means(uniform_weights, sequences)
    return (average_steps(centred * centred) + 1e-12).sqrt()


def _create_index_grid(
    output_count: int, input_count: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return a column of output indices and a row of input indices.

    They are created on `device`, since a CUDA graph cannot capture a copy from the CPU.
    """
    column, row = (
        torch.arange(count, dtype=torch.float32, device=device)
        for count in (output_count, input_count)
    )
    return column[:, None], row


def _compute_weighted_means(weights: Tensor, x: Tensor) -> Tensor:
    """Average `x` along its second-last axis, once per row of `weights`, in float32.

    This is a matrix product because ONNX Runtime's ReduceMean is much slower on that axis.
    """
    with torch.autocast(x.device.type, enabled=False):
        return (weights.float() / weights.float().sum(1, keepdim=True)) @ x.float()
