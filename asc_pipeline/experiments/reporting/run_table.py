"""List runs as table rows, with the recipe settings in which they differ."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from asc_pipeline.errors import CorruptDataError, NewerFormatError
from asc_pipeline.experiments.recipes.loading import diff_recipes
from asc_pipeline.schemas.records import RunRecord
from asc_pipeline.storage.store import Store


def list_runs(
    store: Store, prefix: str, on_unreadable: Callable[[str], None]
) -> list[dict[str, Any]]:
    """Return a row for each run whose name starts with `prefix`.

    A record that is corrupt or in a newer format is skipped, and `on_unreadable` is called with
    its error message.
    """
    runs = [run for run in store.runs.list_runs(on_unreadable) if run.name.startswith(prefix)]
    aliases_by_run = _read_aliases(store, on_unreadable)
    differing_keys = dict.fromkeys(
        key for run in runs for key in diff_recipes(runs[0].recipe, run.recipe)
    )
    rows = []
    for run in runs:
        scores, settings = run.result.scores, run.recipe.model_dump(mode="json")
        rows.append(
            {
                "run": run.reference,
                "name": run.name,
                "created": run.created.isoformat(timespec="seconds"),
                "has": _describe_outputs(run),
                "aliases": " ".join(aliases_by_run.get(run.reference, ())),
                "clips": run.result.clips,
                "accuracy": run.result.accuracy,
                "mean_average_precision": run.result.mean_average_precision,
                "macro_f1": scores.macro_f1 if scores else None,
                "log_loss": scores.log_loss if scores else None,
                "recipe": {key: _get_setting(settings, key) for key in differing_keys},
            }
        )
    return rows


def _read_aliases(store: Store, on_unreadable: Callable[[str], None]) -> dict[str, list[str]]:
    """Return the aliases that currently point to each run, by run reference."""
    aliases_by_run = defaultdict(list)
    for alias in store.runs.list_aliases():
        try:
            for promotion in store.runs.list_promotions(alias, 1):
                aliases_by_run[promotion.run].append(alias)
        except (CorruptDataError, NewerFormatError) as error:
            on_unreadable(str(error))
    return aliases_by_run


def _describe_outputs(run: RunRecord) -> str:
    """Return the name of the last output that the run produced."""
    if "model" in run.files:
        return "model"
    if run.result.scores:
        return f"fold {','.join(run.result.folds)}" if run.scope == "folds" else "scores"
    return "deep features" if run.scope == "archive" else "patches"


def _get_setting(settings: Any, dotted_key: str) -> Any:
    """Return the value at `dotted_key` in nested dictionaries, or None if it is absent."""
    for key in dotted_key.split("."):
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings
