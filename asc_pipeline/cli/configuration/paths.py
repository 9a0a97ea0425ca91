"""Resolve the relative paths in `asc.toml` against the file's directory."""

import os
import re
from pathlib import Path

from asc_pipeline.cli.configuration.keys import ConfigKey
from asc_pipeline.storage.filesystem import urls

# A parameter is a path if its metavar starts with one of these, or if it has one of these names.
PATH_METAVAR_PATTERN = re.compile(r"(URL|FILE|DIR|PATH|AUDIO|DATA|X\.zarr)\b")
PATH_KEYS = frozenset({"audio", "data", "directory", "labels", "out", "predictions"})


def resolve_paths(key: ConfigKey, value: object, base_url: str) -> object:
    """Return `value` with its relative paths resolved against the directory `base_url`.

    Names of runs and recipes, absolute paths and URLs are returned unchanged.
    """
    if isinstance(value, list):
        return [resolve_paths(key, item, base_url) for item in value]
    if not isinstance(value, str):
        return value
    if key.accepts_table:  # The type of an assigned value is unknown, so a path needs a prefix.
        name, _, assigned_value = value.partition("=")
        is_relative = assigned_value.startswith(("./", "../"))
        return f"{name}={_join_path(base_url, assigned_value)}" if is_relative else value
    return _join_path(base_url, value) if _is_path(key, value, base_url) else value


def _is_path(key: ConfigKey, value: str, base_url: str) -> bool:
    if key.item_type is Path or key.name in PATH_KEYS or PATH_METAVAR_PATTERN.match(key.metavar):
        return True
    has_directory = "/" in value or os.sep in value or value == "."
    if key.name == "recipe" or (key.name == "name" and not key.is_option):
        return has_directory or urls.get_suffix(value) in (".yaml", ".yml", ".json")
    if key.name == "model" or not key.is_option:  # A run's name, or a file or directory
        return has_directory or (key.name != "alias" and Path(base_url, value).is_file())
    return False


def _join_path(base_url: str, path: str) -> str:
    if not urls.is_local(path):
        return path
    is_in_home = path.startswith(("~/", f"~{os.sep}"))
    url = (
        urls.normalize_url(path)
        if is_in_home
        else urls.join_url(base_url, path.replace(os.sep, "/"))
    )
    return f"{url.rstrip('/')}/" if path.endswith("/") else url  # `--out DIR/` keeps its slash.
