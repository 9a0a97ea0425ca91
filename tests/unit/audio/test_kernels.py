"""Tests of the selection of the FFT's backend."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from asc_pipeline.audio.kernels import compute_rfft, convert_to_float16, select_kernels

FRAMES = np.random.default_rng(0).normal(size=(4, 64)).astype(np.float32)


def test_pytorch_kernels_match_numpy():
    with select_kernels(use_pytorch=True):
        spectra, rounded = compute_rfft(FRAMES), convert_to_float16(FRAMES)
    np.testing.assert_allclose(spectra, compute_rfft(FRAMES), atol=1e-6)
    np.testing.assert_array_equal(rounded, convert_to_float16(FRAMES))


def test_select_kernels_applies_only_to_its_block_and_thread(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)  # Makes its import fail.
    with select_kernels(use_pytorch=True), ThreadPoolExecutor(1) as pool:
        pool.submit(compute_rfft, FRAMES).result()
        with pytest.raises(ImportError):
            compute_rfft(FRAMES)
    compute_rfft(FRAMES)
