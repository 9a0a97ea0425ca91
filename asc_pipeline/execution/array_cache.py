"""A bounded in-memory cache of arrays, which the steps of one session share."""

import threading
from collections.abc import Hashable
from typing import Any

from numpy.typing import NDArray

MAX_CACHE_BYTES = 400_000_000  # The pooled features of 10,000 segments of the recipe `fast`.


class ArrayCache:
    """Read-only arrays by key, up to `max_bytes` in total.

    Nothing is evicted: every fold scans the same keys in order, so an LRU policy would discard
    each array just before its next use.
    """

    def __init__(self, max_bytes: int = MAX_CACHE_BYTES) -> None:
        self.max_bytes = max_bytes
        self._arrays: dict[Hashable, NDArray[Any]] = {}
        self._used_bytes = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type[ArrayCache], tuple[int]]:
        """Serialise as an empty cache, so that no array is sent to a cluster's worker."""
        return ArrayCache, (self.max_bytes,)

    def get_array(self, key: Hashable) -> NDArray[Any] | None:
        """Return the array cached under `key`, or None."""
        return self._arrays.get(key)

    def add_array(self, key: Hashable, array: NDArray[Any]) -> None:
        """Make `array` read-only, and cache it under `key` if it fits within `max_bytes`."""
        array.flags.writeable = False
        with self._lock:
            if key not in self._arrays and self._used_bytes + array.nbytes <= self.max_bytes:
                self._arrays[key] = array
                self._used_bytes += array.nbytes
