"""Scoped limits on the thread counts of PyTorch and BLAS.

Those counts belong to the process, so this module records the active limits for the process. When
the last limit ends, the original counts are restored.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any


class ThreadLimits:
    """The active limits on a process-wide thread count. They may end in any order."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.active_counts: dict[Any, int] = {}  # By caller, in order of entry
        self.original_counts: dict[str, int] = {}  # By library, from before the first limit

    def get_count(self, library: str) -> int:
        """Return the newest active limit, or the original count of `library` if there is none."""
        return next(reversed(self.active_counts.values()), self.original_counts[library])


_blas_limits, _torch_limits = ThreadLimits(), ThreadLimits()
_blas_libraries: dict[str, Any] = {}  # threadpoolctl's controllers, by path


@contextmanager
def limit_torch_threads(thread_count: int) -> Iterator[None]:
    """Let PyTorch and BLAS use `thread_count` threads, whatever the environment says."""
    import torch

    limits, caller = _torch_limits, (threading.get_ident(), object())
    with limits.lock:
        previous_count = torch.get_num_threads()
        if not limits.active_counts:
            limits.original_counts["torch"] = previous_count
        elif all(thread_id != caller[0] for thread_id, _ in limits.active_counts):
            previous_count = limits.original_counts["torch"]  # A new thread inherits the limit.
        limits.active_counts[caller] = thread_count
        torch.set_num_threads(thread_count)
    try:
        with limit_blas_threads(thread_count):
            yield
    finally:
        with limits.lock:
            del limits.active_counts[caller]
            # This sets both the calling thread's count and the default for new threads.
            torch.set_num_threads(previous_count)
            if (default_count := limits.get_count("torch")) != previous_count:
                setter_thread = threading.Thread(
                    target=torch.set_num_threads, args=(default_count,)
                )
                setter_thread.start()
                setter_thread.join()


@contextmanager
def limit_blas_threads(thread_count: int) -> Iterator[None]:
    """Limit the loaded BLAS libraries to `thread_count` threads, without importing PyTorch.

    The last of any overlapping calls restores the original counts.
    """
    limits, caller = _blas_limits, object()
    libraries = _find_blas_libraries(len(sys.modules))
    with limits.lock:
        limits.active_counts[caller] = thread_count
        for library in libraries:
            limits.original_counts.setdefault(library.filepath, library.num_threads)
            _blas_libraries[library.filepath] = library
            library.set_num_threads(thread_count)
    try:
        yield
    finally:
        with limits.lock:
            del limits.active_counts[caller]
            for library_path in limits.original_counts:
                _blas_libraries[library_path].set_num_threads(limits.get_count(library_path))
            if not limits.active_counts:
                limits.original_counts.clear()
                _blas_libraries.clear()


@lru_cache(maxsize=1)
def _find_blas_libraries(module_count: int) -> list[Any]:
    """Return the controllers of the loaded BLAS libraries.

    The scan is slow, and only an import loads a library, so `module_count` is its cache key.
    """
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
