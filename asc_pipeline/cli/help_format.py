"""The command classes, without the `<bool>` that Typer prints beside flags."""

from typing import Any

from asc_pipeline.cli.configuration.commands import ConfigurableCommand, ConfigurableGroup


class Command(ConfigurableCommand):
    """A command whose help shows no type for flags."""

    def get_params(self, ctx: Any) -> list[Any]:
        """Return the parameters, with the types of flags hidden."""
        return _hide_flag_types(super().get_params(ctx))


class Group(ConfigurableGroup):
    """A group of commands whose help shows no type for flags."""

    def get_params(self, ctx: Any) -> list[Any]:
        """Return the parameters, with the types of flags hidden."""
        return _hide_flag_types(super().get_params(ctx))


def _hide_flag_types(parameters: list[Any]) -> list[Any]:
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.display_type_rich = lambda ctx: None
    return parameters
