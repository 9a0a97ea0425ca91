"""Whisper's encoder (Radford et al., 2022), with features averaged over time at every layer."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear, pad, scaled_dot_product_attention

from asc_pipeline.models.backbones.layers import average_steps, compute_time_deviation
from asc_pipeline.schemas import networks as settings

HEAD_SIZE = 64


class TransformerLayer(nn.Module):
    """Self-attention and an MLP, each with pre-normalisation and a residual connection."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.self_attn_layer_norm, self.final_layer_norm = (
            nn.LayerNorm(hidden_size),
            nn.LayerNorm(hidden_size),
        )
        self.q_proj, self.v_proj, self.out_proj = (
            nn.Linear(hidden_size, hidden_size) for _ in range(3)
        )
        self.k_proj = nn.Linear(hidden_size, hidden_size, bias=False)
        self.fc1, self.fc2 = (
            nn.Linear(hidden_size, 4 * hidden_size),
            nn.Linear(4 * hidden_size, hidden_size),
        )

    def forward(self, x: Tensor) -> Tensor:
        """Transform (patch, time, feature), preserving its shape."""
        normalized = self.self_attn_layer_norm(x)
        query, key, value = (
            project(normalized).unflatten(2, (-1, HEAD_SIZE)).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        if query.dtype == torch.bfloat16 and query.is_cpu:  # There the fused kernel is slower.
            attended = (query * HEAD_SIZE**-0.5 @ key.transpose(2, 3)).softmax(3) @ value
        else:
            attended = scaled_dot_product_attention(query, key, value)
        x = x + self.out_proj(attended.transpose(1, 2).flatten(2))
        return x + self.fc2(gelu(self.fc1(self.final_layer_norm(x))))


class Whisper(nn.Module):
    """The encoder's first `config.layers` layers, for patches of 80 mel bands."""

    def __init__(
        self, config: settings.WhisperConfig, channel_count: int, class_count: int
    ) -> None:
        super().__init__()
        self.deviations, self.steps = config.deviations, config.steps
        self.conv1 = nn.Conv1d(80, config.size, 3, padding=1)
        self.conv2 = nn.Conv1d(config.size, config.size, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding(1500, config.size)
        self.layers = nn.ModuleList(TransformerLayer(config.size) for _ in range(config.layers))

    def forward(self, x: Tensor) -> Tensor:
        """Map (patch, channel, frequency, time) to (patch, feature)."""
        frames = x.mean(1).transpose(1, 2)
        x = _apply_convolution(_apply_convolution(frames, self.conv1), self.conv2)
        # Patches are shorter than the 30 s that Whisper pads to, and use the first positions.
        x = x + self.embed_positions.weight[: int(x.shape[1])]
        pooled_features = []
        for layer in self.layers:
            x = layer(x)
            pooled_features.append(average_steps(x[:, None], self.steps or 1))
            if self.deviations and not self.steps:
                pooled_features.append(compute_time_deviation(x[:, None]))
        return torch.cat(pooled_features, 2).flatten(1)

    @staticmethod
    def convert_tensor_name(name: str) -> str:
        """Convert a tensor's name in the published checkpoint to its name in this module."""
        return name.removeprefix("model.encoder.").replace("self_attn.", "")


def _apply_convolution(x: Tensor, conv: nn.Conv1d) -> Tensor:
    """Apply `conv` and GELU to (patch, time, feature).

    The convolution is written as a product with the stacked taps, which can be quantised.
    """
    frame_count, padded = int(x.shape[1]), pad(x, (0, 0, 1, 1))
    taps = [padded[:, offset : offset + frame_count : conv.stride[0]] for offset in range(3)]
    weight = conv.weight.transpose(1, 2).reshape(conv.out_channels, 3 * conv.in_channels)
    return gelu(linear(torch.cat(taps, 2), weight, conv.bias))
