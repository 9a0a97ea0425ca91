"""The commands `runs`, `compare`, `report`, `verify` and `gc`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from asc_pipeline.cli import options, printing
from asc_pipeline.formatting import format_duration

MAX_RECIPE_FIELD_COUNT = 5  # Runs that differ in more fields are not a sweep of one recipe.

RunReference = Annotated[str, Argument(help="NAME, NAME@N or an alias.")]


def show_runs(
    name: Annotated[str, Argument(help="List only runs whose names have this prefix.")] = "",
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """List runs, with their scores and the recipe fields that differ."""
    from asc_pipeline.experiments.reporting.run_table import list_runs
    from asc_pipeline.storage.store import Store

    rows = list_runs(Store(store).require_existing(), name, printing.print_warning)
    if as_json:
        printing.print_json({"runs": rows})
    elif not rows:
        printing.print_warning("There are no runs.")
    elif as_csv:
        _print_runs_csv(rows)
    else:
        _print_runs_table(rows)


def _print_runs_csv(rows: list[dict[str, Any]]) -> None:
    from asc_pipeline.inference.outputs.tables import format_csv

    columns = {name: [row[name] for row in rows] for name in rows[0] if name != "recipe"}
    for field_name in rows[0]["recipe"]:
        columns[field_name] = [_encode_container(row["recipe"][field_name]) for row in rows]
    sys.stdout.write(format_csv(columns))


def _print_runs_table(rows: list[dict[str, Any]]) -> None:
    field_count = len(rows[0]["recipe"])
    field_names = list(rows[0]["recipe"]) if field_count <= MAX_RECIPE_FIELD_COUNT else []
    lines = [
        [
            row["run"],
            row["created"][:16].replace("T", " "),
            row["has"],
            row["aliases"],
            f"{row['clips']:,}",
            printing.format_percent(row["mean_average_precision"] or row["accuracy"]),
            *(_format_recipe_value(row["recipe"][field_name]) for field_name in field_names),
        ]
        for row in rows
    ]
    has_detection_run = any(row["mean_average_precision"] for row in rows)
    metric_name = "Accuracy/mAP" if has_detection_run else "Accuracy"
    header = ["Run", "Created (UTC)", "Has", "Alias", "Clips", metric_name, *field_names]
    printing.print_table(header, lines, left=(0, 1, 2, 3))
    if field_count > MAX_RECIPE_FIELD_COUNT:
        printing.print_warning(f"{field_count} recipe fields differ. Give a name, or see --csv.")


def _encode_container(value: Any) -> Any:
    """Return a dictionary or list as JSON, and any other value unchanged."""
    return json.dumps(value) if isinstance(value, dict | list) else value


def _format_recipe_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{…}"
    return "none" if value is None else str(_encode_container(value))


def show_comparison(
    first: RunReference,
    second: RunReference,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Show how two runs differ, and whether the difference in their scores is significant."""
    from asc_pipeline.experiments.reporting.comparison import compare_runs
    from asc_pipeline.models.problem_types import get_problem_type
    from asc_pipeline.storage.store import Store

    comparison = compare_runs(Store(store), first, second)
    if as_json:
        return printing.print_json(comparison)
    rows = [
        [field_name, *map(_format_recipe_value, values)]
        for field_name, values in comparison.recipe.items()
    ]
    if scores := comparison.scores:
        sample_unit = get_problem_type(comparison.task).sample_unit
        row_title = f"{scores.measure.capitalize()} on {scores.clips:,} shared {sample_unit}"
        rows.append([row_title, *map(printing.format_percent, scores.accuracies)])
    printing.print_table(["", *comparison.runs], rows)
    recipe_remark = "" if comparison.recipe else " Recipe: the same."
    printing.print_message(f"Data: {comparison.data or 'the same'}.{recipe_remark}")
    if not scores:
        return printing.print_message("They have no test clip in common.")
    if "relabelled" in comparison.data:
        printing.print_message(f"Both are scored against the labels of {comparison.runs[1]}.")
    lower_bound, upper_bound = (f"{100 * bound:+.1f}" for bound in scores.interval)
    conclusion = "more than noise" if scores.significant else "within noise"
    printing.print_message(
        f"Difference {100 * scores.difference:+.1f} points (95% interval {lower_bound} to "
        f"{upper_bound}, p = {scores.p_value:.3f}): {conclusion}."
    )


def open_report(
    name: RunReference,
    out: Annotated[
        str | None, Option(metavar="FILE", help="Save a copy instead of opening it.")
    ] = None,
    overwrite: options.Overwrite = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Open a run's report in the browser."""
    import webbrowser

    from asc_pipeline.api.reports import fetch_report

    report_path = fetch_report(name, store=store, out=out, overwrite=overwrite)
    if as_json:
        return printing.print_json({"report": report_path})
    printing.print_message(report_path)
    if not out and sys.stdout.isatty():
        webbrowser.open(Path(report_path).as_uri())


def verify_objects(
    repair: Annotated[
        bool, Option("--repair", help="Restore corrupt objects, or remove them to be rebuilt.")
    ] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Check every stored object. Exit with status 1 if any remains corrupt."""
    from asc_pipeline.storage.store import Store
    from asc_pipeline.storage.verification import verify_store

    result = verify_store(Store(store), repair=repair)
    if as_json:
        printing.print_json(result)
    else:
        for corruption in result.damaged:
            repair_action = f" {corruption.repair}." if corruption.repair else ""
            printing.print_message(f"{corruption.path} {corruption.problem}.{repair_action}")
        remedy = " Run `asc verify --repair`." if result.damaged and not repair else ""
        printing.print_message(
            f"Checked {result.checked:,} items: {len(result.damaged):,} corrupt.{remedy}"
        )
    if result.damaged and not result.repaired:
        raise Exit(1)


def remove_garbage(
    keep: Annotated[
        int, Option(min=1, help="The number of runs to keep of each name and each alias.")
    ] = 3,
    grace_days: Annotated[
        float, Option(min=0, help="Keep results that no run records for this many days.")
    ] = 3,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Report what would be removed, and remove nothing.")
    ] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Remove old runs, and the objects that no remaining run needs."""
    from asc_pipeline.storage.garbage_collection import collect_garbage
    from asc_pipeline.storage.store import Store

    result = collect_garbage(Store(store), keep=keep, grace_days=grace_days, dry_run=dry_run)
    if as_json:
        return printing.print_json(result)
    removed_runs = f", with the runs {', '.join(result.runs)}" if result.runs else ""
    verb = "Would remove" if dry_run else "Removed"
    printing.print_message(
        f"{verb} {result.objects:,} objects, {printing.format_bytes(result.bytes)}{removed_runs}."
    )
    for archive in result.archives:
        size, duration = printing.format_bytes(archive.bytes), format_duration(3600 * archive.hours)
        printing.print_message(
            f"Kept the deep features of {archive.name}: {size} for {duration} of audio."
        )
