"""Sharing and eviction of loaded networks."""

import weakref

from asc_pipeline.execution.resource_cache import MAX_RETAINED_COUNT, ResourceCache


class Network:
    """A resource that can be weakly referenced."""


def test_get_or_load_evicts_only_old_unused_resources():
    cache = ResourceCache()
    network_in_use = cache.get_or_load("in use", Network)
    references = [
        weakref.ref(cache.get_or_load(str(index), Network))
        for index in range(MAX_RETAINED_COUNT + 1)
    ]
    assert cache.get_or_load("in use", Network) is network_in_use
    assert references[0]() is None
    assert cache.get_or_load("1", Network) is references[1]()


def test_releasing_cache_releases_resources():
    reference = weakref.ref(ResourceCache().get_or_load("key", Network))
    assert reference() is None
