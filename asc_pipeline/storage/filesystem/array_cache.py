"""A local disk cache of arrays that are slow to compute."""

import io
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.errors import StorageError
from asc_pipeline.schemas.keys import compute_digest, digest_bytes
from asc_pipeline.schemas.settings import load_settings
from asc_pipeline.storage.filesystem import objects

CACHE_VERSION = 1

ArrayFunction = Callable[..., NDArray[Any]]


def load_or_compute_array(directory_name: str, key: str, compute: ArrayFunction) -> NDArray[Any]:
    """Return the cached array for `key` if its checksum is valid, or else cache `compute()`."""
    path = (load_settings().cache / directory_name / key).as_posix()
    with suppress(StorageError):
        content = objects.read_bytes(path) or b""
        if digest_bytes(content[32:]).encode() == content[:32]:
            return np.load(io.BytesIO(content[32:]))
    array, file = compute(), io.BytesIO()
    np.save(file, array)
    with suppress(StorageError):  # The cache may be read-only.
        objects.write_bytes(path, digest_bytes(file.getvalue()).encode() + file.getvalue())
    return array


def cache_on_disk(directory_name: str, library: str) -> Callable[[ArrayFunction], ArrayFunction]:
    """Cache a function of JSON values in memory and on disk, per version of `library`."""

    def add_cache(compute: ArrayFunction) -> ArrayFunction:
        @cache
        def load_array(*values: Any) -> NDArray[Any]:
            key = compute_digest(
                [compute.__name__, CACHE_VERSION, _get_library_version(library), values]
            )
            return load_or_compute_array(directory_name, key, lambda: compute(*values))

        return load_array

    return add_cache


_get_library_version = cache(version)
