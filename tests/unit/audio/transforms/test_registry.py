"""Tests of the registry of spectrograms."""

from typing import get_args

from asc_pipeline.audio.transforms.registry import TRANSFORMS
from asc_pipeline.schemas.spectrograms import SpectrogramConfig


def test_transforms_cover_every_settings_class():
    assert set(TRANSFORMS) == set(get_args(get_args(SpectrogramConfig)[0]))
