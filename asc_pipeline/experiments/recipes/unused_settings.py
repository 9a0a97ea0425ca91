"""Find the settings that a task does not use, so that none is ignored silently."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from pydantic import BaseModel

from asc_pipeline.errors import InputError
from asc_pipeline.experiments.recipes.loading import (
    DEFAULT_RECIPE,
    Overrides,
    parse_overrides,
    read_recipe,
)
from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.schemas.base import Task
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.recipe import Recipe

# By glob pattern of an unused key, the setting that has its effect.
REPLACEMENT_KEYS = {
    "svm.*": "detection.penalty",
    "pca*": "detection.components",
    "pooling.step": "detection.step",
    "branches.*.network.steps": "detection.step",
}
# Adaptation changes these values, but the user's value still has an effect.
SCALED_KEYS = ("task", "flags.unfamiliar", "spectrograms.*.tail")
# An unused override of these is not an error: one list of overrides may serve several tasks.
SHARED_OVERRIDE_KEYS = ("detection.*", "spectrograms.*")


def adapt_recipe(
    recipe: Recipe, task: Task, overrides: Overrides
) -> tuple[Recipe, list[Diagnostic]]:
    """Return the recipe for `task`, and a diagnostic if it has settings that `task` does not use.

    Raises:
        InputError: If such a setting is among `overrides`. In the recipe itself it is allowed,
            since one recipe may serve several tasks.
    """
    problem_type = get_problem_type(task)
    adapted_recipe = problem_type.adapt_recipe(recipe)
    adapted_values = {key: value for key, value, _ in _walk_settings(adapted_recipe)}
    override_prefixes = tuple(f"{key}." for key in _walk_override_keys(parse_overrides(overrides)))
    unused_settings = {}
    for key, value, default in _walk_settings(recipe):
        is_replaced = adapted_values.get(key, ...) != value and not _match_any(key, SCALED_KEYS)
        is_ignored = value != default and _match_any(key, problem_type.unused_settings)
        if not is_replaced and not is_ignored:
            continue
        is_overridden = f"{key}.".startswith(override_prefixes)
        description = _describe_setting(key, value)
        if is_overridden and not _match_any(key, SHARED_OVERRIDE_KEYS):
            raise InputError(f"task={task} does not use the override {description}.")
        if is_overridden or value not in (default, _read_default_values().get(key, default)):
            unused_settings[key] = description
    if not unused_settings:
        return adapted_recipe, []
    descriptions = ", ".join(unused_settings.values())
    message = f"task={task} does not use these settings of the recipe: {descriptions}."
    diagnostic = Diagnostic("unused-settings", message, task=task, keys=list(unused_settings))
    return adapted_recipe, [diagnostic]


def _describe_setting(key: str, value: Any) -> str:
    """Return `key=value`, followed by the setting to use instead if there is one."""
    hints = [
        f" (set {replacement_key} instead)"
        for pattern, replacement_key in REPLACEMENT_KEYS.items()
        if fnmatchcase(key, pattern)
    ]
    return f"{key}={value}{''.join(hints)}"


@cache
def _read_default_values() -> dict[str, Any]:
    """Return the default recipe's settings, which users did not choose, by dotted key."""
    return {key: value for key, value, _ in _walk_settings(read_recipe(DEFAULT_RECIPE))}


def _match_any(key: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


def _walk_settings(section: BaseModel, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield each setting's dotted key, value and default."""
    for name, value in section:
        if isinstance(value, BaseModel):
            yield from _walk_settings(value, f"{prefix}{name}.")
        elif name in ("branches", "spectrograms"):
            for item_name, item in value.items():
                yield from _walk_settings(item, f"{prefix}{name}.{item_name}.")
        else:
            yield prefix + name, value, type(section).model_fields[name].default


def _walk_override_keys(overrides: Mapping[str, Any]) -> Iterator[str]:
    """Yield the dotted key of each leaf of `overrides`."""
    for key, value in overrides.items():
        if isinstance(value, Mapping):
            yield from (f"{key}.{inner_key}" for inner_key in _walk_override_keys(value))
        else:
            yield key
