"""Take a flow's parameters from `asc.toml`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from asc_pipeline.errors import InputError
from asc_pipeline.execution.progress import Progress
from asc_pipeline.schemas.settings import load_settings
from asc_pipeline.storage.filesystem import urls


def load_flow_parameters(
    config: urls.PathOrUrl, command_name: str, function: Callable[..., Any]
) -> dict[str, Any]:
    """Return the keyword arguments that a configuration file has for a flow or function.

    Args:
        config: The path or URL of the file. All of it is validated.
        command_name: The command whose table, together with the top-level keys, is read.
        function: The flow or function. Keys that it has no parameter for are omitted.

    Returns:
        Values by parameter name, with absolute paths. `ASC_STORE` overrides the file's `store`.

    Raises:
        InputError: If the file is invalid, or there is no command `command_name`.
    """
    # The commands define the file's keys, so this is the one import of `cli` from a lower layer.
    from asc_pipeline.cli.configuration.loading import load_command_values
    from asc_pipeline.cli.configuration.precedence import select_values
    from asc_pipeline.cli.configuration.schema import get_commands

    commands = get_commands()
    if command_name not in commands:
        raise InputError(
            f"Expected command_name to be one of {', '.join(commands)}, got {command_name!r}."
        )
    url = urls.normalize_url(config)
    values = {
        value.key.parameter.name: value.value
        for value in select_values(load_command_values(url, commands, command_name), ())
    }
    if "store" in (settings := load_settings()).model_fields_set:
        values["store"] = settings.store
    Progress().print_message(f"Using {urls.redact_url(url)}.")
    parameter_names = inspect.signature(function).parameters
    return {name: value for name, value in values.items() if name in parameter_names}


def apply_config[**P, R](
    command_name: str, *, required: Sequence[str]
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator that fills a flow's parameters from the file named by its `config`.

    Prefect passes every parameter, so an argument overrides the file only if it is not the default.

    Args:
        command_name: The command whose table is read.
        required: The parameters that must have a value, from an argument or from the file.
    """

    def decorate_function(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def call_with_config(*arguments: P.args, **keywords: P.kwargs) -> R:
            bound = signature.bind(*arguments, **keywords)
            for name, value in list(bound.arguments.items()):
                if value == "":  # `prefect deploy` substitutes it for an unset variable.
                    del bound.arguments[name]
            bound.apply_defaults()
            if config := bound.arguments["config"]:
                for name, value in load_flow_parameters(config, command_name, function).items():
                    if bound.arguments[name] == signature.parameters[name].default:
                        bound.arguments[name] = value
            for name in required:
                if not bound.arguments[name]:
                    raise InputError(
                        f"Expected the parameter {name}, or a config file that has {name} in "
                        f"[{command_name}]."
                    )
            return function(*bound.args, **bound.kwargs)

        return call_with_config

    return decorate_function
