"""A branch's network: input scaling, an encoder and the output layers."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from asc_pipeline.errors import InputError
from asc_pipeline.models.backbones.layers import fold_batch_norm
from asc_pipeline.models.backbones.level_normalization import normalize_levels
from asc_pipeline.models.backbones.registry import build_encoder
from asc_pipeline.models.devices import get_memory_format
from asc_pipeline.schemas.networks import BackboneConfig, NetworkConfig


class Network(nn.Module):
    """Maps patches to deep features. The names of its modules and buffers are stored.

    Attributes:
        mean, deviation: The training patches' statistics, (channel, frequency, 1). They exist
            only if the settings have no `levels`.
        encoder: The layers up to the deep features.
        head: The output layer for classes, W in Zheng et al. (2018). It needs `heads=True`.
        super_head: The output layer for super-classes, U. It also needs `superclasses`.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, config: NetworkConfig, *, heads: bool = True) -> None:
        super().__init__()
        self.config, self.levels = config, config.levels
        channel_count, row_count, _ = config.shape
        if not config.levels:
            self.register_buffer("mean", torch.zeros(channel_count, row_count, 1))
            self.register_buffer("deviation", torch.ones(channel_count, row_count, 1))
        class_count = len(config.classes)
        self.encoder = build_encoder(config.network, channel_count, class_count)
        if heads:
            feature_count = self.count_features()
            self.head = nn.Linear(feature_count, class_count)
            if config.superclasses:
                self.super_head = nn.Linear(feature_count, max(config.superclasses) + 1)

    def forward(self, patches: Tensor) -> Tensor:
        """Map (patch, channel, frequency, time) to (patch, feature)."""
        x = self.scale_patches(patches)
        return self.encoder(x.contiguous(memory_format=get_memory_format(x.device))).flatten(1)

    def scale_patches(self, patches: Tensor) -> Tensor:
        """Scale `patches` by `levels`, or else standardise them, in float32."""
        if self.levels:
            return normalize_levels(patches, self.levels)
        return (patches.float() - self.mean) / self.deviation

    def move_to_device(self, device: torch.device) -> Self:
        """Move the network to `device`, in the memory format that suits that device."""
        return self.to(device, memory_format=get_memory_format(device))  # type: ignore[call-overload]

    def count_features(self) -> int:
        """Return the number of deep features per patch. This leaves the network in eval mode.

        Raises:
            InputError: The encoder cannot take patches of the configured shape.
        """
        try:
            with torch.no_grad():
                return self.eval()(torch.zeros(1, *self.config.shape)).shape[1]
        except RuntimeError as error:
            raise InputError(
                f"The {self.config.network.kind} network cannot take patches of "
                f"{self.config.shape} (channel, frequency, time). Change the spectrogram's "
                f"height or width. PyTorch reported: {error}"
            ) from error

    @torch.no_grad()
    def initialize_super_head(self) -> None:
        """Set each super-class's weights to the mean of its classes', which minimises Eq. 5."""
        membership = nn.functional.one_hot(torch.tensor(self.config.superclasses)).T.float()
        membership /= membership.sum(1, keepdim=True)
        self.super_head.weight.copy_(membership @ self.head.weight)
        self.super_head.bias.copy_(membership @ self.head.bias)

    def export_arrays(self) -> dict[str, NDArray[Any]]:
        """Return a C-ordered copy of every parameter and buffer, by tensor name."""
        state = self.state_dict()
        return {name: np.array(tensor.cpu().numpy(), order="C") for name, tensor in state.items()}

    def load_arrays(self, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Load `arrays`. Tensors that it lacks, such as a new `super_head`, keep their values."""
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        self.load_state_dict(self.state_dict() | tensors)
        return self


def load_inference_network(config: NetworkConfig, arrays: Mapping[str, NDArray[Any]]) -> Network:
    """Build a network in eval mode, with batch normalisation folded and no output layers."""
    encoder_arrays = {
        name: array
        for name, array in arrays.items()
        if not name.startswith(("head.", "super_head."))
    }
    network = Network(config, heads=False).load_arrays(encoder_arrays).eval()
    fold_batch_norm(network)
    return network


def convert_pretrained_weights(
    config: BackboneConfig, channel_count: int, published_tensors: Mapping[str, Tensor]
) -> dict[str, NDArray[Any]]:
    """Convert weights under their published names to the arrays of a `Network`'s encoder.

    Raises:
        InputError: A tensor is missing, or has another shape than the encoder's.
    """
    encoder = build_encoder(config, channel_count, 1)
    convert_name = getattr(encoder, "convert_tensor_name", str)
    tensors = {convert_name(name): tensor for name, tensor in published_tensors.items()}
    arrays = {}
    for name, expected in encoder.state_dict().items():
        tensor = tensors.get(name)
        if (
            tensor is not None
            and expected.ndim == 4
            and (tensor.shape[1], expected.shape[1]) == (3, 1)
        ):
            tensor = tensor.sum(1, keepdim=True)  # Equivalent to the input of a grey RGB image
        if tensor is None or tensor.shape != expected.shape:
            actual = "no such tensor" if tensor is None else tuple(tensor.shape)
            raise InputError(
                f"The weights do not fit this {config.kind} network: expected {name} with shape "
                f"{tuple(expected.shape)}, got {actual}."
            )
        arrays[f"encoder.{name}"] = tensor.to(expected.dtype).numpy()
    return arrays
