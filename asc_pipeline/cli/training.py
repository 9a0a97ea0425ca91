"""The commands `demo`, `run`, `features` and `plan`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Option

from asc_pipeline.cli import options, printing
from asc_pipeline.cli.results import print_run_result

if TYPE_CHECKING:
    from asc_pipeline.schemas.base import Task
    from asc_pipeline.schemas.results import Plan

# With --from, the data set and the recipe are those of the recorded run.
OptionalData = Annotated[
    str | None,
    Argument(help="Class directories, annotated recordings, a table or a public data set."),
]
OptionalRecipe = Annotated[
    str | None, Option(metavar="NAME|FILE", help="See `asc recipes`. By default, fast.")
]
FromRun = Annotated[
    str | None,
    Option(
        "--from",
        metavar="NAME@N",
        help="Instead of DATA, repeat this run's recipe, clips, labels and folds.",
    ),
]


def run_experiment(
    data: OptionalData = None,
    recipe: OptionalRecipe = None,
    overrides: options.Overrides = None,
    store: options.Store = None,
    name: options.Name = None,
    folds: options.Folds = None,
    by: options.By = None,
    audio_root: options.AudioRoot = None,
    group_by: options.GroupBy = None,
    group_pattern: options.GroupPattern = None,
    columns: options.Columns = None,
    task: options.Task = None,
    labels: options.Labels = None,
    from_run: FromRun = None,
    cluster: options.Cluster = None,
    workers: options.Workers = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Cross-validate a recipe, fit the final model and write the report."""
    from asc_pipeline.api import training
    from asc_pipeline.storage.model_directory import read_model_card

    result = training.run(
        data,
        recipe=recipe,
        overrides=overrides,
        store=store,
        name=name,
        folds=_split_folds(folds),
        by=by,
        audio_root=audio_root,
        group_by=group_by,
        group_pattern=group_pattern,
        columns=columns,
        task=cast("Task | None", task),
        labels=labels,
        from_run=from_run,
        cluster=cluster,
        workers=workers,
        device=device,
    )
    if from_run and not as_json:  # Every changed clip is named, with no limit on their number.
        for entry in result.skipped:
            printing.print_warning(f"Skipped {entry.location}: {entry.reason}.")
        result = result.model_copy(update={"skipped": []})
    print_run_result(result, as_json=as_json)
    if result.model and not as_json:
        trust_option = " --trust-code" if read_model_card(result.model).code else ""
        printing.print_message(
            f"Predict: asc predict {result.name} AUDIO{_format_store_option(store)}{trust_option}"
        )


def compute_features(
    data: options.Data,
    recipe: options.Recipe = "fast",
    overrides: options.Overrides = None,
    store: options.Store = None,
    name: options.Name = None,
    out: options.ZarrOutput = None,
    audio_root: options.AudioRoot = None,
    group_by: options.GroupBy = None,
    group_pattern: options.GroupPattern = None,
    columns: options.Columns = None,
    cluster: options.Cluster = None,
    workers: options.Workers = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Compute and store only the recipe's patches. Labels are optional."""
    from asc_pipeline.api import training

    result = training.features(
        data,
        recipe=recipe,
        overrides=overrides,
        store=store,
        name=name,
        out=out,
        audio_root=audio_root,
        group_by=group_by,
        group_pattern=group_pattern,
        columns=columns,
        cluster=cluster,
        workers=workers,
        device=device,
    )
    print_run_result(result, as_json=as_json)


def show_plan(
    data: OptionalData = None,
    recipe: OptionalRecipe = None,
    overrides: options.Overrides = None,
    store: options.Store = None,
    name: options.Name = None,
    folds: options.Folds = None,
    by: options.By = None,
    audio_root: options.AudioRoot = None,
    group_by: options.GroupBy = None,
    group_pattern: options.GroupPattern = None,
    columns: options.Columns = None,
    task: options.Task = None,
    labels: options.Labels = None,
    from_run: FromRun = None,
    cluster: options.Cluster = None,
    workers: options.Workers = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Show what `run` would compute and reuse, and why."""
    from asc_pipeline.api import training

    plan = training.plan(
        data,
        recipe=recipe,
        overrides=overrides,
        store=store,
        name=name,
        folds=_split_folds(folds),
        by=by,
        audio_root=audio_root,
        group_by=group_by,
        group_pattern=group_pattern,
        columns=columns,
        task=cast("Task | None", task),
        labels=labels,
        from_run=from_run,
        cluster=cluster,
        workers=workers,
        device=device,
    )
    printing.print_diagnostics(plan)
    if as_json:
        return printing.print_json(plan)
    _print_plan(plan)


def _print_plan(plan: Plan) -> None:
    printing.print_message(f"{plan.name}: {plan.clips:,} clips")
    rows = [
        (stage, f"{work.computed:,}", f"{work.reused:,}", "; ".join(plan.reasons.get(stage, [])))
        for stage, work in plan.work.items()
        if work.computed or work.reused
    ]
    printing.print_table(["Stage", "Compute", "Reuse", "Reason"], rows, left=(0, 3))
    if plan.work["train"].computed:
        printing.print_message("Counts that depend on a missing training are upper bounds.")
    if any(work.computed for work in plan.work.values()):
        printing.print_message(f"It would write about {printing.format_bytes(plan.bytes)}.")
    else:
        printing.print_message("Nothing to compute.")


def run_demo(
    directory: Annotated[
        Path, Option("--folder", help="The directory to write the synthetic audio to.")
    ] = Path("asc-demo"),
    store: options.Store = None,
    overrides: options.Overrides = None,
    workers: options.Workers = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Run all of Zheng's pipeline on synthetic scenes, with no download."""
    from asc_pipeline.api import training
    from asc_pipeline.datasets.loaders.synthetic import write_scenes

    printing.print_warning(f"Writing six synthetic scenes to {directory}. This is not real audio.")
    result = training.run(
        write_scenes(directory),
        recipe="demo",
        overrides=overrides,
        store=store,
        name="demo",
        workers=workers,
        device=device,
    )
    print_run_result(result, as_json=as_json)
    if as_json:
        return
    store_option, audio_argument = _format_store_option(store), shlex.quote(str(directory))
    printing.print_message()
    printing.print_message(
        "The audio was synthetic, so these scores say nothing about real scenes. Next:"
    )
    for command_line in (
        f"asc report demo{store_option}",
        f"asc predict demo {audio_argument} --timeline --out demo-labels/{store_option}",
        "asc summary demo-labels --by site",
        f"asc review demo --labels demo-reviewed.csv{store_option}",
        "asc run RECORDINGS    # Your own: class directories, a table, or annotated recordings",
    ):
        printing.print_message(f"  {command_line}")


def _split_folds(folds: str | None) -> list[str] | None:
    return None if folds is None else folds.split(",")


def _format_store_option(store: str | None) -> str:
    return f" --store {shlex.quote(store)}" if store else ""
