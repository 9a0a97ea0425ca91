"""The signal processing that makes a model robust to a change of recorder."""

import numpy as np
import pytest
import soxr
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from asc_pipeline.audio.device_augmentation import generate_variants
from asc_pipeline.audio.signal_statistics import compute_signal_statistics
from asc_pipeline.audio.transforms.patches import Patcher
from asc_pipeline.experiments.recipes.loading import load_recipe
from asc_pipeline.models.backbones.level_normalization import normalize_levels
from asc_pipeline.models.heads.rejection import flag_by_statistics
from asc_pipeline.models.training.augmentation import apply_mixstyle
from asc_pipeline.schemas.predictions import FLAGS
from asc_pipeline.schemas.spectrograms import STRESS_VARIANTS
from tests.scenes import generate_tone

SAMPLE_RATE = 44_100


@settings(max_examples=5)
@given(st.floats(-50, 10))
def test_normalize_levels_of_default_recipe_is_gain_invariant(gain_db):
    recipe = load_recipe()
    samples = generate_tone("low", 0, 2, SAMPLE_RATE).astype(np.float32)[None]
    for branch in recipe.branches.values():
        patcher = Patcher(recipe.spectrograms[branch.spectrogram], SAMPLE_RATE)
        original_input, scaled_input = (
            normalize_levels(torch.from_numpy(patcher(samples * gain).values), branch.levels)
            for gain in (1, np.float32(10 ** (gain_db / 20)))
        )
        assert (original_input - scaled_input).abs().max() < 0.02


@pytest.mark.parametrize(("source_rate", "seconds"), [(44_100, 10), (16_000, 5), (8_000, 2)])
def test_flag_by_statistics_flags_silence_and_noise_but_not_a_faint_call(source_rate, seconds):
    times = np.arange(source_rate * seconds) / source_rate
    noise = np.random.default_rng(0).normal(size=len(times))
    call = np.sin(0.4 * np.pi * source_rate * times) * (times % 1 < 0.1)
    signals_and_flags = [
        (np.zeros_like(noise), "silent"),
        (np.full_like(noise, 0.1), "silent"),
        (noise.round() / 2**15, "silent"),
        (noise / 10, "unfamiliar"),
        ((noise + 2 * call) / 2**13, None),
    ]
    statistics = []
    for signal, _ in signals_and_flags:
        resampled = soxr.resample(signal, source_rate, SAMPLE_RATE) if np.ptp(signal) else signal
        statistics.append(
            compute_signal_statistics(resampled.astype(np.float32)[None], SAMPLE_RATE)
        )

    flag_codes = flag_by_statistics(np.array(statistics), np.full(5, seconds))

    assert [FLAGS[code] for code in flag_codes] == [flag for _, flag in signals_and_flags]


def test_generate_variants_applies_each_stress_condition():
    samples = np.random.default_rng(0).normal(0, 0.1, (1, SAMPLE_RATE)).astype(np.float32)
    quieter, band_limited, equalised = generate_variants(
        samples, SAMPLE_RATE, STRESS_VARIANTS, seed=0
    )
    assert [quieter.std(), equalised.std()] == pytest.approx([0.01, 0.1], rel=0.02)
    assert abs(np.fft.rfft(band_limited[0] * np.hanning(SAMPLE_RATE)))[8_100:].max() < 0.01


def test_apply_mixstyle_transfers_mean_spectrum_of_adjacent_patch():
    patches = torch.randn(2, 1, 4, 50) * 3 + torch.tensor([0.0, 20]).view(2, 1, 1, 1)
    mixed_patches = apply_mixstyle(patches, torch.tensor([0.0, 1]))
    assert torch.allclose(mixed_patches[0].mean(-1), patches[1].mean(-1), atol=1e-3)
    assert torch.allclose(mixed_patches[1], patches[1], atol=1e-3)
