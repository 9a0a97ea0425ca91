"""Derive the keys of `asc.toml` from the parameters of the commands."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

# These options mean something else in each command, so they are valid only in a command's table.
COMMAND_SPECIFIC_KEYS = frozenset({"by", "model", "name", "out", "plot", "port", "top", "yes"})
JSON_TYPES = {bool: "boolean", int: "integer", float: "number"}

Commands = Mapping[str, Any]  # Typer's command objects by name


@dataclass(frozen=True)
class ConfigKey:
    """The key that sets one argument or option of a command."""

    parameter: Any  # A `TyperArgument` or `TyperOption`

    @property
    def name(self) -> str:
        """The argument's name, or the option's long flag with underscores."""
        return str(max(self.parameter.opts, key=len)).lstrip("-").replace("-", "_")

    @property
    def is_option(self) -> bool:
        """Whether the parameter is an option, and not a positional argument."""
        return bool(self.parameter.param_type_name == "option")

    @property
    def is_repeatable(self) -> bool:
        """Whether the parameter takes a list."""
        return bool(self.parameter.type_descriptor.is_variadic)

    @property
    def item_type(self) -> Any:
        """The type of the value, or of each element of a list."""
        return self.parameter.type_descriptor.item_type

    @property
    def metavar(self) -> str:
        """The placeholder that `--help` shows for the value, or an empty string."""
        return self.parameter.metavar or ""

    @property
    def accepts_table(self) -> bool:
        """Whether the parameter takes `KEY=VALUE` items, which a TOML table can hold."""
        return self.is_repeatable and "=" in self.metavar

    @property
    def is_comma_separated(self) -> bool:
        """Whether the parameter takes one comma-separated string, as `--folds 1,2` does."""
        return not self.is_repeatable and "," in self.metavar

    def parse_value(self, value: object) -> Any:
        """Validate a TOML value, and return it as the command's function receives it.

        Raises:
            pydantic.ValidationError: If the value has the wrong type or is out of range.
        """
        if self.accepts_table and isinstance(value, dict):
            return list(_iterate_assignments(value))
        items = value if isinstance(value, list) else [value]
        if self.is_repeatable:
            return [self._parse_item(item) for item in items]
        if self.is_comma_separated:
            return ",".join(self._parse_item(item) for item in items)
        return self._parse_item(value)

    def build_json_schema(self) -> dict[str, Any]:
        """Return the JSON Schema of the values that `parse_value` accepts."""
        schema: dict[str, Any] = {"type": JSON_TYPES.get(self.item_type, "string")}
        if self.item_type is str and self._number_types:
            schema["type"] = ["string", JSON_TYPES[self._number_types[-1]]]
        if choices := self.parameter.type_descriptor.choices:
            schema["enum"] = [getattr(choice, "value", choice) for choice in choices]
        limits = {"minimum": self.parameter.min, "maximum": self.parameter.max}
        schema |= {keyword: limit for keyword, limit in limits.items() if limit is not None}
        if self.is_repeatable or self.is_comma_separated:
            table_schemas = [{"type": "object"}] if self.accepts_table else []
            schema = {"anyOf": [schema, {"type": "array", "items": schema}, *table_schemas]}
        return {"description": self.parameter.help or ""} | schema

    @property
    def _number_types(self) -> tuple[type, ...]:
        """The numeric types that are valid for a string parameter, such as `--threshold 0.6`."""
        if not any(character.isdigit() for character in self.metavar):
            return ()
        return (int, float) if self.accepts_table else (int,) if self.is_comma_separated else ()

    def _parse_item(self, item: object) -> Any:
        if self.item_type in JSON_TYPES:
            constraints = Field(ge=self.parameter.min, le=self.parameter.max, strict=True)
            if self.item_type is float:
                constraints.metadata += Field(allow_inf_nan=False).metadata
            constrained_type: Any = Annotated[self.item_type, constraints]
            return TypeAdapter(constrained_type).validate_python(item)
        if isinstance(item, date):
            item = item.isoformat()
        elif type(item) in self._number_types:
            item = str(item)
        is_text = self.item_type in (str, Path)
        item_type: Any = Annotated[str, Field(min_length=1)] if is_text else self.item_type
        return TypeAdapter(item_type).validate_python(item)


def list_command_keys(command: Any) -> dict[str, ConfigKey]:
    """Return the keys of a command's table by name."""
    return {key.name: key for key in map(ConfigKey, command.params)}


def list_shared_keys(commands: Commands) -> dict[str, ConfigKey]:
    """Return the top-level keys by name: the options that several commands have."""
    options = [
        key
        for command in commands.values()
        for key in list_command_keys(command).values()
        if key.is_option and key.name not in COMMAND_SPECIFIC_KEYS and key.name not in commands
    ]
    command_counts = Counter(key.name for key in options)
    shared_keys: dict[str, ConfigKey] = {}
    for key in options:
        if command_counts[key.name] > 1:
            shared_keys.setdefault(key.name, key)
    return shared_keys


def _iterate_assignments(table: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield `KEY=VALUE` for each value in `table`. Nested tables give dotted keys."""
    for name, value in table.items():
        if isinstance(value, dict) and value:
            yield from _iterate_assignments(value, f"{prefix}{name}.")
        else:
            text = value if isinstance(value, str | date) else json.dumps(value, default=str)
            yield f"{prefix}{name}={text}"
