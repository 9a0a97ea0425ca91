"""Imports librosa safely where several processes start together."""

from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from typing import Any

from asc_pipeline.schemas.settings import load_settings


@cache
def import_librosa(module_name: str) -> Any:
    """Import the submodule `module_name`, and return librosa.

    The first import on a machine compiles kernels into Numba's cache. Concurrent writers can
    corrupt that cache and crash every later process, so the import holds a file lock.
    """
    from filelock import FileLock

    with ExitStack() as stack:
        with suppress(OSError):  # The cache may be read-only.
            stack.enter_context(FileLock(load_settings().cache / "librosa.lock"))
        import_module(f"librosa.{module_name}")
    return import_module("librosa")
