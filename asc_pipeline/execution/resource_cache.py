"""A cache of objects that are slow to load and large in memory, such as networks."""

import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

MAX_RETAINED_COUNT = 5


class ResourceCache:
    """Shares loaded objects between jobs. Thread-safe.

    An executor, a model or a cluster worker owns one. An object stays cached while any job refers
    to it, and the `MAX_RETAINED_COUNT` newest stay until the cache itself is released.
    """

    def __init__(self) -> None:
        self._resources: WeakValueDictionary[str, Any] = WeakValueDictionary()
        self._retained: deque[object] = deque(maxlen=MAX_RETAINED_COUNT)
        self._load_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def get_or_load[T](self, key: str, load_resource: Callable[[], T]) -> T:
        """Return the object cached under `key`. Concurrent callers share one `load_resource`."""
        with self._load_locks[key]:
            resource: T | None = self._resources.get(key)
            if resource is None:
                resource = self._resources[key] = load_resource()
                self._retained.append(resource)
            return resource


def get_worker_cache() -> ResourceCache:
    """Return the cache of the Dask worker that runs this thread, or elsewhere a new cache."""
    if not (distributed := sys.modules.get("distributed")):
        return ResourceCache()
    try:
        worker = distributed.get_worker()
    except ValueError:
        return ResourceCache()
    cache: ResourceCache = vars(worker).setdefault("asc_pipeline_cache", ResourceCache())
    return cache
