"""Command classes that take their parameters' defaults from `asc.toml`.

The file's reader is imported only if there is a file, so that other invocations start quickly.
"""

import os
from functools import cache
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from asc_pipeline.cli import printing
from asc_pipeline.errors import InputError

DEFAULT_FILENAME = "asc.toml"
CONFIG_VARIABLE = "ASC_CONFIG"
# These run code or destroy data, so only a file that the user names can enable them.
CONSENT_KEYS = frozenset({"trust_code", "yes", "overwrite"})
CONFIGURED_FLAGS_META_KEY = "asc.configured_flags"
GROUP_OPTIONS_META_KEY = "asc.group_options"


class ConfigurableGroup(TyperGroup):
    """A group that accepts `--config` and `--no-config` before the command's name."""

    def get_params(self, ctx: Any) -> list[Any]:
        """Return the parameters, including the options that select the file."""
        return [*super().get_params(ctx), *_create_config_options()]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse `args`, and record the group's options for the command."""
        ctx.meta[GROUP_OPTIONS_META_KEY] = self.make_parser(ctx).parse_args(list(args))[0]
        return super().parse_args(ctx, args)


class ConfigurableCommand(TyperCommand):
    """A command whose arguments and options default to the values in the configuration file."""

    def get_params(self, ctx: Any) -> list[Any]:
        """Return the parameters, including the options that select the file."""
        return [*super().get_params(ctx), *_create_config_options()]

    def make_parser(self, ctx: Any) -> Any:
        """Return a parser that also has `--no-FLAG` for each flag, to override the file."""
        parser = super().make_parser(ctx)
        flags = {flag for parameter in self.params for flag in parameter.opts}
        for parameter in self.params:
            negation = f"--no-{max(parameter.opts, key=len).lstrip('-')}"
            if isinstance(parameter, TyperOption) and parameter.is_flag and negation not in flags:
                parser.add_option(parameter, [negation], parameter.name, "store_const", const=False)
        return parser

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Load the configuration file, if there is one, and then parse `args`."""
        command_line_values = self.make_parser(ctx).parse_args(list(args))[0]
        if not command_line_values.get("help"):
            _apply_config_file(ctx, command_line_values)
        return super().parse_args(ctx, args)


def is_configured(flag: str) -> bool:
    """Return whether the running command took the value of `flag` from the configuration file.

    A command uses it to ignore a shared option that does not apply to this invocation.
    """
    from typer._click.globals import get_current_context

    context = get_current_context(silent=True)
    return context is not None and flag in context.meta.get(CONFIGURED_FLAGS_META_KEY, ())


def _apply_config_file(context: Any, command_line_values: dict[str, Any]) -> None:
    """Set the defaults of `context` from the file, and print its path and the keys in use."""
    options = context.meta.get(GROUP_OPTIONS_META_KEY, {}) | command_line_values
    if options.get("no_config"):
        if "config" in options:
            raise InputError("--config cannot be combined with --no-config.")
        return
    if options.get("config") == "":
        raise InputError("Expected a path or URL for --config, got an empty string.")
    explicit_url = options.get("config") or os.environ.get(CONFIG_VARIABLE)
    if not explicit_url and not os.path.lexists(DEFAULT_FILENAME):
        return

    from asc_pipeline.cli.configuration.keys import list_command_keys
    from asc_pipeline.cli.configuration.loading import load_command_values
    from asc_pipeline.cli.configuration.precedence import select_values
    from asc_pipeline.storage.filesystem import urls

    url = urls.normalize_url(explicit_url or DEFAULT_FILENAME)
    command_line_keys = [
        name
        for name, key in list_command_keys(context.command).items()
        if command_line_values.get(key.parameter.name) not in (None, ())
    ]
    values = load_command_values(url, context.find_root().command.commands, context.command.name)
    values = select_values(values, command_line_keys)
    ignored_values = [
        value for value in values if not explicit_url and value.key.name in CONSENT_KEYS
    ]
    values = [value for value in values if value not in ignored_values]
    context.default_map = {value.key.parameter.name: value.value for value in values}
    context.meta[CONFIGURED_FLAGS_META_KEY] = {
        flag for value in values for flag in value.key.parameter.opts
    }
    key_names = ", ".join(value.key.name for value in values) or "no key applies"
    printing.print_warning(f"Using {urls.redact_url(url)} ({key_names}).")
    for value in ignored_values:
        if value.value:
            printing.print_warning(
                f"Note: {value.key.name} = true is ignored, because the file was not named. Pass "
                f"{value.key.parameter.opts[0]}, or --config {DEFAULT_FILENAME}."
            )


@cache
def _create_config_options() -> list[Any]:
    """Return `--config` and `--no-config`, as options that no command's function receives."""
    app = typer.Typer(add_completion=False)

    @app.command()
    def declare_options(
        config: Annotated[
            str | None,
            typer.Option(
                metavar="FILE",
                help=f"Default values. By default {CONFIG_VARIABLE}, or ./{DEFAULT_FILENAME}.",
                expose_value=False,
            ),
        ] = None,
        no_config: Annotated[
            bool,
            typer.Option("--no-config", help="Read no configuration file.", expose_value=False),
        ] = False,
    ) -> None: ...

    return typer.main.get_command(app).params
