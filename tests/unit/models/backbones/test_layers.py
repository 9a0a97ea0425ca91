"""Tests of the layers that encoders share."""

import pytest
import torch

from asc_pipeline.models.backbones.layers import Dropout


def test_dropout_zeroes_expected_fraction_and_preserves_mean():
    torch.manual_seed(0)
    result = Dropout(0.3)(torch.ones(8, 16, 50, 51).contiguous(memory_format=torch.channels_last))
    assert float((result == 0).float().mean()) == pytest.approx(0.3, abs=0.005)
    assert float(result.mean()) == pytest.approx(1, abs=0.01)
