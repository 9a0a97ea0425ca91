"""Selection of devices and precision, and exclusive access to accelerators."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from numpy.typing import NDArray

from asc_pipeline.errors import InputError

_device_released = threading.Condition()
_acquired_devices: set[torch.device] = set()


def choose_devices(name: str | None = None) -> list[torch.device]:
    """Return the devices in `name`, such as `cuda:0,cuda:2`. By default, all GPUs or the CPU."""
    if name is None:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        name = accelerator.type if accelerator else "cpu"
    if name == "cuda" and torch.cuda.device_count():
        return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    try:
        devices = [torch.device(device_name.strip()) for device_name in name.split(",")]
        for device in devices:
            torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"device={name!r} is not available on this machine. Use --device cpu."
        ) from error
    return devices


@contextmanager
def acquire_device(devices: Sequence[torch.device]) -> Iterator[torch.device]:
    """Wait until one of `devices` is free, and reserve it for the block. The CPU is shared.

    Concurrent calls from several threads would crash MPS, and multiply CUDA's memory use.
    """
    if devices[0] == torch.device("cpu"):
        yield devices[0]
        return
    with _device_released:
        free_devices = _device_released.wait_for(
            lambda: [device for device in devices if device not in _acquired_devices]
        )
        _acquired_devices.add(free_devices[0])
    try:
        yield free_devices[0]
    finally:
        with _device_released:
            _acquired_devices.remove(free_devices[0])
            _device_released.notify_all()


def autocast(device: torch.device) -> torch.autocast:
    """Enable bfloat16 if `device` supports it natively. Emulation is slower than float32."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16)


def get_memory_format(device: torch.device) -> torch.memory_format:
    """Return channels-last, which is faster, except on MPS.

    There it breaks the backward pass of batch normalisation.
    """
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def copy_to_device(values: NDArray[Any] | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy `values` to `device`. On CUDA, this does not wait for queued kernels."""
    return torch.as_tensor(values).to(device, non_blocking=device.type == "cuda")


def seed_device(device: torch.device, seed: int) -> None:
    """Seed one device's generator. `torch.manual_seed` would affect trainings on other GPUs."""
    if device.type == "cuda":
        torch.cuda.default_generators[device.index or 0].manual_seed(seed)
    elif device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether `error` reports exhausted memory. MPS raises a plain `RuntimeError`."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
