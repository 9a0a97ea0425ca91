"""Tests of the selection of devices."""

import pytest
import torch

from asc_pipeline.errors import InputError
from asc_pipeline.models.devices import choose_devices, get_memory_format


def test_choose_devices_with_missing_device_raises():
    with pytest.raises(InputError, match="cuda:99"):
        choose_devices("cuda:99")


def test_get_memory_format_on_mps_is_contiguous():
    assert (
        get_memory_format(torch.device("mps"))
        == torch.contiguous_format
        != get_memory_format(torch.device("cuda"))
    )
