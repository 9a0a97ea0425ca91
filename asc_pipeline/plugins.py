"""Lookup, hashing and import of the code that a recipe names by import path."""

import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from asc_pipeline.errors import InputError
from asc_pipeline.schemas.base import Plugin
from asc_pipeline.schemas.keys import digest_bytes


class SourceFile(NamedTuple):
    """A plugin's source text, and the file name for tracebacks."""

    text: str
    filename: str


SOURCES: dict[str, SourceFile] = {}  # By digest


def find_source_file(target: str) -> Path:
    """Return the file that defines `module:name` or `file.py:name`."""
    location = target.rpartition(":")[0]
    if location.endswith(".py"):
        origin: str | None = location
    else:
        try:
            module_spec = importlib.util.find_spec(location)
        except ModuleNotFoundError:
            module_spec = None
        origin = module_spec.origin if module_spec else None
    if not origin or not Path(origin).is_file():
        raise InputError(f"Cannot find {location}. Install it, or name its file as `file.py:name`.")
    return Path(origin)


def digest_plugin_source(target: str) -> str:
    """Register the current source of `target` for `load_plugin`, and return its digest."""
    path = find_source_file(target)
    return register_source(importlib.util.decode_source(path.read_bytes()), str(path))


def register_source(source: str, filename: str) -> str:
    """Make `source` loadable by its digest, and return that digest."""
    digest = digest_bytes(source.encode())
    SOURCES.setdefault(digest, SourceFile(source, filename))
    return digest


def load_plugin(plugin: Plugin) -> Any:
    """Return the object that `plugin` names, from the source with the digest `plugin.source`."""
    location, _, name = plugin.target.rpartition(":")
    if plugin.source not in SOURCES and digest_plugin_source(plugin.target) != plugin.source:
        raise InputError(f"{location} differs between this machine and the one that began the run.")
    module = _import_module(location, plugin.source)
    if not hasattr(module, name):
        raise InputError(f"{location} defines no {name}.")
    return getattr(module, name)


@cache
def _import_module(location: str, digest: str) -> ModuleType:
    # Python's own caches, of modules and of bytecode, would both serve an edited file's old code.
    text, filename = SOURCES[digest]
    module = ModuleType(f"asc_plugin_{digest}")
    module.__file__ = filename
    if not location.endswith(".py"):
        module.__package__ = (
            location if filename.endswith("__init__.py") else location.rpartition(".")[0]
        )
    sys.modules[module.__name__] = module
    try:
        exec(compile(text, filename, "exec"), module.__dict__)
    except Exception as error:
        raise InputError(f"Importing {location} failed: {error!r}") from error
    return module
