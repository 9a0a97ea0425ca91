"""The command `lineage`."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from asc_pipeline.cli import options, printing
from asc_pipeline.formatting import format_count, format_names

if TYPE_CHECKING:
    from asc_pipeline.schemas.lineage import LineageClip, RecordingLineage, RunLineage

DIGEST_LENGTH = 12


def show_lineage(
    target: Annotated[
        str, Argument(metavar="RUN|FILE", help="NAME@N, a name, an alias, or a recording.")
    ],
    show_all: Annotated[
        bool, Option("--all", help="Print every clip of a run, and its full recipe.")
    ] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Show what a run was made from, or what was made from a recording."""
    from asc_pipeline.api import lineage
    from asc_pipeline.schemas.lineage import RunLineage

    result = lineage.get_lineage(target, store=store)
    printing.print_notes(result.notes)
    if as_json:
        printing.print_json(result)
    elif isinstance(result, RunLineage):
        _print_run_lineage(result, show_all=show_all)
    else:
        _print_recording_lineage(result)


def _print_run_lineage(lineage: RunLineage, *, show_all: bool) -> None:
    from asc_pipeline.experiments.recipes.loading import format_recipe_yaml

    clips = lineage.clips
    label_counts = Counter(clip.label for clip in clips if clip.label)
    fields = [
        ("Created", f"{lineage.created:%Y-%m-%d %H:%M} UTC"),
        ("Aliases", ", ".join(lineage.aliases)),
        ("Repeats", lineage.repeated_from),
        ("Data", lineage.data),
        *(("Label table", url) for url in lineage.label_tables),
        ("Labels", format_names([f"{name} ({n:,})" for name, n in label_counts.most_common()], 10)),
        ("Folds", lineage.grouping),
        ("Recipe", lineage.recipe.description or f"branches {', '.join(lineage.recipe.branches)}"),
        *(
            ("Weights", f"{entry.branch}: {entry.source} ({entry.digest[:DIGEST_LENGTH]})")
            for entry in lineage.weights
        ),
        ("Versions", ", ".join(map(" ".join, lineage.versions.items()))),
    ]
    printing.print_message(f"{lineage.run}: {format_count(len(clips), 'clip')}")
    for title, value in fields:
        if value:
            printing.print_message(f"{title + ':':<13}{value}")
    printing.print_message()
    rows = map(_format_clip, clips if show_all else clips[: printing.MAX_LINE_COUNT])
    printing.print_table(["Path", "Seconds", "Label", "Group", "Test fold"], rows, left=range(5))
    printing.print_message()
    if show_all:
        for line in format_recipe_yaml(lineage.recipe).splitlines():
            printing.print_message(line)
    else:
        printing.print_message("--all or --json gives every clip, and the full recipe.")


def _format_clip(clip: LineageClip) -> list[str]:
    end = "end" if clip.end is None else f"{clip.end:g}"
    time_range = f"{clip.start or 0:g}–{end}" if clip.start or clip.end else ""
    return [clip.path, time_range, clip.label or "", clip.group or "", ", ".join(clip.tested_in)]


def _print_recording_lineage(lineage: RecordingLineage) -> None:
    if not lineage.runs and not lineage.batches:
        printing.print_message(f"No run or batch directory of this store used {lineage.path}.")
        return
    printing.print_message(f"Same audio: {format_names(lineage.sources, printing.MAX_LINE_COUNT)}")
    if lineage.uses:
        rows = [
            [
                use.run,
                ", ".join(use.roles),
                "yes" if use.in_final_model else "no",
                ", ".join(use.tested_in),
                format_names(use.labels),
                ", ".join(use.aliases),
            ]
            for use in lineage.uses
        ]
        printing.print_message()
        header = ["Run", "Use", "In its model", "Test fold", "Label", "Alias"]
        printing.print_table(header, rows, left=range(6))
    if lineage.batches:
        rows = [
            [
                batch.directory,
                "deleted or not accessible" if batch.rows is None else f"{batch.rows:,}",
            ]
            for batch in lineage.batches
        ]
        printing.print_message()
        printing.print_table(["Batch directory", "Rows"], rows)
