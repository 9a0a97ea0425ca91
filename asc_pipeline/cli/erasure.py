"""The command `purge`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from asc_pipeline.cli import options, printing
from asc_pipeline.formatting import format_count, format_names

if TYPE_CHECKING:
    from asc_pipeline.schemas.purges import PurgeResult


def purge_recordings(
    audio: Annotated[
        list[str], Argument(help="Recordings or their directories, even if already deleted.")
    ],
    yes: Annotated[bool, Option("--yes", help="Erase. Without it, only report.")] = False,
    batch: Annotated[
        list[str] | None,
        Option(metavar="DIR", help="Also purge this batch directory. Repeatable."),
    ] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Erase everything that was derived from recordings, but not the audio or models' weights."""
    from asc_pipeline.api.erasure import purge_audio

    result = purge_audio(audio, yes=yes, batch=batch or (), store=store)
    if as_json:
        printing.print_json(result)
    else:
        _print_result(result)
    printing.print_notes(result.notes)


def _print_result(result: PurgeResult) -> None:
    verb = "Would erase" if result.dry_run else "Erased"
    models = [
        f"{model.run} ({', '.join(model.aliases)})" if model.aliases else model.run
        for model in result.trained_models
    ]
    lines = [
        f"{verb} what was derived from {format_count(len(result.recordings), 'file')}:",
        *(f"  {url}" for url in result.recordings[: printing.MAX_LINE_COUNT]),
    ]
    if (omitted_count := len(result.recordings) - printing.MAX_LINE_COUNT) > 0:
        lines.append(f"  and {omitted_count:,} more; --json lists them all")
    lines += [
        f"Patches and features: {format_count(result.feature_row_count, 'row')} in "
        f"{format_count(result.shard_count, 'shard')}",
        *(
            f"Predictions: {format_count(row_count, 'row')} in {directory}"
            for directory, row_count in result.batch_row_counts.items()
        ),
        f"Runs: {format_names(result.affected_runs, 20) or 'none'}",
        f"Models trained on it: {', '.join(models) or 'none'}",
    ]
    if result.dry_run:
        lines.append("Nothing was changed. Add --yes to erase.")
    for line in lines:
        printing.print_message(line)
