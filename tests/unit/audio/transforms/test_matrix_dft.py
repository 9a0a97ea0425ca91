"""Tests of power spectra by matrix products."""

import numpy as np
import pytest

from asc_pipeline.audio.transforms.matrix_dft import compute_power_spectra, prefers_matrix_dft


def generate_noise(channels, samples):
    return np.random.default_rng(0).normal(0, 0.1, (channels, samples)).astype(np.float32)


@pytest.mark.parametrize("length", [106, 706, 1018])
def test_compute_power_spectra_matches_fft(length):
    frames = generate_noise(5, length) + 0.3
    expected = abs(np.fft.rfft(frames.astype(float), norm="forward"))
    assert prefers_matrix_dft(length)
    np.testing.assert_allclose(compute_power_spectra(frames) ** 0.5, expected, atol=1e-6)
