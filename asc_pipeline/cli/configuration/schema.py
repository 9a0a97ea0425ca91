"""Generate the JSON Schema of `asc.toml` from the Typer app."""

from collections.abc import Mapping
from typing import Any, cast

from typer.core import TyperGroup
from typer.main import get_command

from asc_pipeline.cli.configuration.keys import (
    Commands,
    ConfigKey,
    list_command_keys,
    list_shared_keys,
)
from asc_pipeline.cli.main import app


def get_commands() -> Commands:
    """Return the commands of `asc` by name."""
    return cast(TyperGroup, get_command(app)).commands


def generate_config_schema() -> dict[str, Any]:
    """Return the JSON Schema of `asc.toml`."""

    def build_table_schema(description: str, keys: Mapping[str, ConfigKey]) -> dict[str, Any]:
        return {
            "description": description,
            "type": "object",
            "additionalProperties": False,
            "properties": {name: key.build_json_schema() for name, key in keys.items()},
        }

    commands = get_commands()
    schema = build_table_schema(
        "Options that commands share, and a table for each command.", list_shared_keys(commands)
    )
    for name, command in commands.items():
        summary = (command.help or "").partition("\n")[0]
        schema["properties"][name] = build_table_schema(summary, list_command_keys(command))
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "asc.toml"} | schema
