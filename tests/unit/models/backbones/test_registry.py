"""Tests of the registry of encoders."""

from typing import get_args

from asc_pipeline.models.backbones.registry import ENCODERS
from asc_pipeline.schemas.networks import BackboneConfig, WaveformEncoderConfig


def test_encoders_cover_every_settings_class_that_takes_patches():
    expected = {
        config_class.model_fields["kind"].default
        for config_class in get_args(BackboneConfig)
        if not issubclass(config_class, WaveformEncoderConfig)
    }
    assert set(ENCODERS) == expected
