"""Tests of the cache of filter matrices."""

import numpy as np

from asc_pipeline.audio.transforms.filters import cache_filters
from tests.file_corruption import flip_bit


def test_cache_filters_recomputes_only_corrupt_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("ASC_CACHE", str(tmp_path))
    calls = []

    def build_ramp(size):
        calls.append(size)
        return np.arange(size)

    assert [cache_filters(build_ramp)(3).tolist() for _ in "12"] == [[0, 1, 2]] * 2 and calls == [3]
    flip_bit(next(tmp_path.glob("filters/*")))
    assert cache_filters(build_ramp)(3).tolist() == [0, 1, 2] and calls == [3, 3]
