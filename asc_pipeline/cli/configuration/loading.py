"""Read and validate `asc.toml`."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from asc_pipeline.cli.configuration.keys import (
    Commands,
    ConfigKey,
    list_command_keys,
    list_shared_keys,
)
from asc_pipeline.cli.configuration.paths import resolve_paths
from asc_pipeline.errors import InputError
from asc_pipeline.formatting import format_names
from asc_pipeline.schemas.settings import Settings, load_settings
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.filesystem.text import read_text

MAX_FILE_MEGABYTES = 1
MAX_QUOTED_LENGTH = 80  # Of a value in an error message


@dataclass(frozen=True)
class ConfiguredValue:
    """A validated value from the file, whose paths are absolute."""

    key: ConfigKey
    value: Any
    is_shared: bool  # Whether it is from the top level, and not from the command's table


def load_command_values(url: str, commands: Commands, command_name: str) -> list[ConfiguredValue]:
    """Validate the whole file at `url`, and return the values that apply to one command.

    The command's table overrides the top-level keys. `store` is omitted if `ASC_STORE` is set.

    Raises:
        InputError: If the file is missing or is not TOML, or any key or value in it is invalid.
    """
    document = _read_document(url)
    try:
        values_by_command = _parse_document(document, commands, urls.get_parent(url))
    except InputError as error:
        raise InputError(f"{urls.redact_url(url)}: {error}") from None
    values = values_by_command[command_name]
    if "store" in load_settings().model_fields_set:
        values.pop("store", None)
    return list(values.values())


def _read_document(url: str) -> dict[str, Any]:
    text = read_text(url, limit_mb=MAX_FILE_MEGABYTES)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        remedy = ""
        if error.msg == "Invalid value":
            remedy = " Enclose a string in straight quotes, and write booleans as true or false."
        elif "\\" in text.split("\n")[error.lineno - 1]:
            remedy = " Enclose a string that has backslashes in single quotes."
        raise InputError(f"{urls.redact_url(url)} is not valid TOML: {error}.{remedy}") from None
    except RecursionError, ValueError:
        raise InputError(
            f"{urls.redact_url(url)} has a value that is too long or too deeply nested."
        ) from None


def _parse_document(
    document: Mapping[str, Any], commands: Commands, base_url: str
) -> dict[str, dict[str, ConfiguredValue]]:
    """Return each command's values by key name."""
    top_level = {name: value for name, value in document.items() if name not in commands}
    shared_values = _match_keys(top_level, list_shared_keys(commands), commands, None)
    values_by_command = {}
    for command_name, command in commands.items():
        table = document.get(command_name, {})
        if not isinstance(table, dict):
            raise InputError(
                f"{command_name} is a command, so expected the table [{command_name}], got "
                f"{_quote_value(table)}.{_describe_valid_tables(command_name, commands)}"
            )
        keys = list_command_keys(command)
        values = {
            name: _parse_value(keys[name], value, None, base_url)
            for name, value in shared_values.items()
            if name in keys and keys[name].is_option
        }
        for name, value in _match_keys(table, keys, commands, command_name).items():
            values[name] = _parse_value(keys[name], value, command_name, base_url)
        values_by_command[command_name] = values
    return values_by_command


def _match_keys(
    table: Mapping[str, Any],
    keys: Mapping[str, ConfigKey],
    commands: Commands,
    command_name: str | None,
) -> dict[str, Any]:
    """Return the values of `table` by canonical key name. `command_name` is None at the top level.

    A key may have hyphens, as its flag does. A repeatable option also has its name in Python,
    such as `columns` for `--column`.
    """
    canonical_names = {key.parameter.name: name for name, key in keys.items() if key.is_repeatable}
    canonical_names |= {name: name for name in keys}
    values = {}
    for written_name, value in table.items():
        name = canonical_names.get(written_name.replace("-", "_"))
        if name is None:
            raise InputError(
                _describe_unknown_key(written_name, value, canonical_names, commands, command_name)
            )
        if name in values:
            raise InputError(f"{name} is set twice in one table, once as {written_name}.")
        values[name] = value
    return values


def _parse_value(
    key: ConfigKey, value: object, command_name: str | None, base_url: str
) -> ConfiguredValue:
    label = f"[{command_name}] {key.name}" if command_name else key.name
    try:
        resolved_value = resolve_paths(key, key.parse_value(value), base_url)
    except ValidationError as error:
        details = error.errors()[0]
        message = details["msg"][0].lower() + details["msg"][1:]
        raise InputError(f"{label}: {message}, got {_quote_value(details['input'])}.") from None
    if key.item_type is Path and not urls.is_local(str(resolved_value)):
        raise InputError(f"{label}: expected a local path, got {_quote_value(resolved_value)}.")
    return ConfiguredValue(key, resolved_value, is_shared=command_name is None)


def _describe_unknown_key(
    written_name: str,
    value: object,
    canonical_names: Mapping[str, str],
    commands: Commands,
    command_name: str | None,
) -> str:
    """Return an error message that names the nearest valid key, or the table that has this one."""
    name = written_name.lower().replace("-", "_")
    location = f"in [{command_name}]" if command_name else "at the top level"
    message = f"Unknown key {_quote_value(written_name)} {location}."
    if name not in canonical_names and name in Settings.model_fields and name != "store":
        return f"{message} Set the environment variable ASC_{name.upper()}."
    valid_tables = "" if name in canonical_names else _describe_valid_tables(name, commands)
    if command_name:
        nearest_name = canonical_names[_find_nearest_name(name, canonical_names)]
        return f"{message} The nearest valid key is {nearest_name}.{valid_tables}"
    if valid_tables:
        return message + valid_tables
    if isinstance(value, dict):
        return f"{message} The nearest valid table is [{_find_nearest_name(name, commands)}]."
    all_names = {key for command in commands.values() for key in list_command_keys(command)}
    nearest_name = _find_nearest_name(name, all_names | canonical_names.keys())
    if nearest_name in canonical_names:
        return f"{message} The nearest valid key is {canonical_names[nearest_name]}."
    valid_tables = _describe_valid_tables(nearest_name, commands)
    return f"{message} The nearest valid key is {nearest_name}.{valid_tables}"


def _describe_valid_tables(name: str, commands: Commands) -> str:
    """Return a sentence that lists the tables with the key `name`, or "" if there are none."""
    tables = [
        f"[{table}]" for table, command in commands.items() if name in list_command_keys(command)
    ]
    return f" The key {name} is valid in {format_names(tables)}." if tables else ""


def _find_nearest_name(name: str, valid_names: Iterable[str]) -> str:
    return difflib.get_close_matches(name[:MAX_QUOTED_LENGTH], list(valid_names), 1, cutoff=0)[0]


def _quote_value(value: object) -> str:
    """Return `value` for an error message, truncated and without credentials."""
    if isinstance(value, list | dict):
        return "an array" if isinstance(value, list) else "a table"
    if isinstance(value, str):
        return repr(urls.redact_url(value)[:MAX_QUOTED_LENGTH])
    return str(value).lower()[:MAX_QUOTED_LENGTH]
