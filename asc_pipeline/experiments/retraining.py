"""The `asc run` command that repeats a run with a table of reviewed labels."""

import json
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from asc_pipeline.datasets.tabular.columns import parse_column_mapping
from asc_pipeline.errors import InputError
from asc_pipeline.experiments.recipes.loading import (
    DEFAULT_RECIPE,
    list_built_in_recipes,
    read_recipe,
)
from asc_pipeline.experiments.request import RunRequest, format_public_url
from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.schemas.records import RunRecord
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.store import Store

RECIPE_PLACEHOLDER = "RECIPE"
FROM_OPTION = "--from"  # In `RunRecord.options`, names the run that was repeated.


def list_run_options(request: RunRequest) -> tuple[tuple[str, str], ...]:
    """Return the (option, value) pairs of `asc run` that repeat `request` from any directory."""
    source, overrides = request.source, request.overrides
    if request.recipe is None:
        recipe = DEFAULT_RECIPE
    elif isinstance(request.recipe, Recipe):
        recipe = RECIPE_PLACEHOLDER
    elif request.recipe in list_built_in_recipes():
        recipe = str(request.recipe)
    else:
        recipe = format_public_url(request.recipe)
    if isinstance(overrides, Mapping):
        overrides = [f"{key}={json.dumps(value, default=str)}" for key, value in overrides.items()]
    columns = parse_column_mapping(source.columns)
    options = [
        ("--recipe", recipe),
        *(("--set", override) for override in overrides),
        ("--audio-root", format_public_url(source.audio_root) if source.audio_root else None),
        ("--group-by", source.group_by),
        ("--group-pattern", source.group_pattern),
        ("--task", source.task),
        *(("--column", f"{role}={heading}") for role, heading in columns.items()),
        *(("--by", column) for column in request.by),
        *(("--labels", format_public_url(url)) for url in source.labels),
    ]
    return tuple((option, value) for option, value in options if value)


def list_repetition_options(request: RunRequest, run: RunRecord) -> tuple[tuple[str, str], ...]:
    """Return the options of `run`, those that `request` adds, and `FROM_OPTION`."""
    added_options = [pair for pair in list_run_options(request) if pair[0] != "--recipe"]
    return (*_list_original_options(run), *added_options, (FROM_OPTION, run.reference))


def _list_original_options(run: RunRecord) -> list[tuple[str, str]]:
    """Return the options that apply the recipe of `run` to its data set as that is now."""
    return [pair for pair in run.options or _infer_options(run) if pair[0] != FROM_OPTION]


def format_retrain_command(run: RunRecord | None, store: Store | None, labels_url: str) -> str:
    """Return the shell command that repeats `run` with the table at `labels_url` applied last."""
    labels_option = ("--labels", urls.redact_url(labels_url))
    if not run or not store or not run.tables:  # An imported run has no tables.
        return shlex.join(["asc", "run", "DATA", *labels_option])
    options = [
        ("--name", run.name),
        *(option for option in _list_original_options(run) if option != labels_option),
        ("--store", urls.redact_url(store.url)),
        labels_option,
    ]
    return shlex.join(["asc", "run", run.data, *(word for option in options for word in option)])


def _infer_options(run: RunRecord) -> list[tuple[str, str]]:
    """Infer the recipe of a run that recorded no options, by comparison with the built-in ones."""
    # Only a loaded recipe has its weights' digests, and loading one may download them.
    excluded_fields: Any = {"branches": {"__all__": {"weights": {"sha256"}}}}
    run_fields = run.recipe.model_dump(exclude=excluded_fields)
    for name in list_built_in_recipes():
        with suppress(InputError):
            recipe = get_problem_type(run.recipe.task).adapt_recipe(read_recipe(name))
            if recipe.model_dump(exclude=excluded_fields) == run_fields:
                return [("--recipe", name)]
    return [("--recipe", RECIPE_PLACEHOLDER)]
