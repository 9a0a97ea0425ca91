"""Computes deep features with a trained or pretrained network, on PyTorch."""

import math
from collections.abc import Mapping
from copy import copy, deepcopy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from asc_pipeline.errors import AscError
from asc_pipeline.models import devices
from asc_pipeline.models.backbones.network import Network, load_inference_network
from asc_pipeline.schemas.networks import LevelsConfig, NetworkConfig

# Input values per batch. On a CPU, small batches keep the activations in its cache.
CPU_BATCH_VALUE_COUNT, ACCELERATOR_BATCH_VALUE_COUNT = 200_000, 8_000_000


class TorchExtractor:
    """Computes deep features for both training and prediction, so that the two agree.

    It is thread-safe. Each call runs on a free accelerator, or on the CPU.
    """

    def __init__(
        self,
        config: NetworkConfig,
        arrays: Mapping[str, NDArray[Any]],
        device: str | None = None,
    ) -> None:
        self.devices = devices.choose_devices(device)
        network = load_inference_network(config, arrays)
        replicas = [network, *(deepcopy(network) for _ in self.devices[1:])]
        self._networks = {
            device: replica.move_to_device(device)
            for device, replica in zip(self.devices, replicas, strict=True)
        }
        on_cpu = self.devices[0].type == "cpu"
        self.batch_value_count = CPU_BATCH_VALUE_COUNT if on_cpu else ACCELERATOR_BATCH_VALUE_COUNT

    def __call__(
        self, patches: NDArray[np.floating], levels: LevelsConfig | None = None
    ) -> NDArray[np.float16]:
        """Map (patch, channel, frequency, time) to (patch, feature).

        `levels` override the network's, so that several branches can share its weights.
        """
        inputs = torch.from_numpy(patches)
        if self.devices[0].type == "cuda":
            inputs = inputs.pin_memory()  # This overlaps with another thread's use of the device.
        with devices.acquire_device(self.devices) as device:
            network = copy(self._networks[device])
            network.levels = levels or network.levels
            features = self._compute_in_batches(network, inputs, device)
        if not features.isfinite().all():
            raise AscError(
                "A network's features are not finite. If its training diverged, lower "
                "training.learning_rate."
            )
        max_value = torch.finfo(torch.float16).max
        return features.clamp(-max_value, max_value).half().numpy()

    def _compute_in_batches(
        self, network: Network, patches: torch.Tensor, device: torch.device
    ) -> torch.Tensor:
        """Run `network`, permanently halving the batch size whenever `device` is out of memory."""
        while True:
            batch_size = max(1, self.batch_value_count // math.prod(patches.shape[1:]))
            try:
                with torch.no_grad(), devices.autocast(device):
                    batch_features = [
                        network(devices.copy_to_device(batch, device))
                        for batch in patches.split(batch_size)
                    ]
                    return torch.cat(batch_features).float().cpu()
            except RuntimeError as error:
                if not devices.is_out_of_memory(error):
                    raise
                if batch_size == 1:
                    raise AscError(f"{device} has too little memory. Try --device cpu.") from error
                self.batch_value_count //= 2
