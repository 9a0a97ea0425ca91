"""Scoped settings of glibc's allocator. With any other C library, these functions do nothing."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # Parameters of mallopt(3)
_libc: Any = ctypes.CDLL(None) if platform.system() == "Linux" else None
HAS_GLIBC = hasattr(_libc, "gnu_get_libc_version")


class AllocatorSettings(NamedTuple):
    """Values for mallopt(3), in bytes."""

    mmap_threshold: int
    trim_threshold: int
    top_pad: int


RETAINING_SETTINGS = AllocatorSettings(2**30, 2**31 - 1, 2**26)
# glibc cannot report its settings or resume adjusting them, so these are the upper limits of its
# own adjustment, which a process that frees large arrays reaches. Such a process also keeps up to
# 64 MiB of freed memory. The padding does the same, so that consecutive calls do not fault it in.
DEFAULT_SETTINGS = AllocatorSettings(2**25, 2**26, 2**26)
DASK_WORKER_SETTINGS = AllocatorSettings(2**17, 2**16, 2**17)

# The allocator belongs to the process, so overlapping scopes are counted for the process.
_scope_lock = threading.Lock()
_scope_count = 0


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Stop glibc from returning each large temporary to the kernel, only to fault it in again.

    The last of any overlapping blocks restores the environment's settings, or else the defaults.
    """
    global _scope_count
    with _scope_lock:
        _scope_count += 1
        _apply_settings(RETAINING_SETTINGS)
    try:
        yield
    finally:
        with _scope_lock:
            _scope_count -= 1
            if not _scope_count:
                _apply_settings(_read_original_settings())


def release_freed_memory() -> None:
    """Return freed memory to the kernel, and apply the thresholds that Dask gives its workers."""
    _apply_settings(DASK_WORKER_SETTINGS)
    if HAS_GLIBC:
        _libc.malloc_trim(0)


def _read_original_settings() -> AllocatorSettings:
    """Return `DEFAULT_SETTINGS`, overridden by variables such as `MALLOC_TRIM_THRESHOLD_`."""
    overrides = {
        name: int(value)
        for name in AllocatorSettings._fields
        if (value := os.environ.get(f"MALLOC_{name.upper()}_", "")).isdecimal()
    }
    return DEFAULT_SETTINGS._replace(**overrides)


def _apply_settings(settings: AllocatorSettings) -> None:
    if HAS_GLIBC:
        mallopt = _libc.mallopt
        mallopt(M_MMAP_THRESHOLD, settings.mmap_threshold)
        mallopt(M_TRIM_THRESHOLD, settings.trim_threshold)
        mallopt(M_TOP_PAD, settings.top_pad)
