"""Tests of the session's array cache."""

import copy

import numpy as np

from asc_pipeline.execution.array_cache import ArrayCache


def test_add_array_beyond_max_bytes_keeps_the_earlier_arrays():
    cache, first_array = ArrayCache(max_bytes=100), np.zeros(10)
    cache.add_array("first", first_array)
    cache.add_array("second", np.zeros(10))
    assert cache.get_array("first") is first_array
    assert cache.get_array("second") is None
    assert not first_array.flags.writeable


def test_serialized_cache_is_empty():
    cache = ArrayCache()
    cache.add_array("key", np.zeros(10))
    assert copy.deepcopy(cache).get_array("key") is None
