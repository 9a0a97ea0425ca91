"""The commands `embed`, `search` and `summary`."""

from collections import defaultdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from asc_pipeline.cli import options, printing
from asc_pipeline.cli.results import print_run_result
from asc_pipeline.errors import InputError
from asc_pipeline.formatting import format_duration

if TYPE_CHECKING:
    from asc_pipeline.schemas.summaries import Summary

MAX_LABEL_COLUMN_COUNT = 8  # More labels share one column.

FeatureRecipe = Annotated[
    str | None,
    Option(metavar="NAME|FILE", help="Use its frozen branches. By default, those of fast."),
]
FeatureModel = Annotated[str | None, Option("--model", help="Or use this model's networks.")]


def embed_audio(
    audio: options.Audio,
    recipe: FeatureRecipe = None,
    overrides: options.Overrides = None,
    model: FeatureModel = None,
    since: options.Since = None,
    until: options.Until = None,
    store: options.Store = None,
    name: options.Name = None,
    out: options.ZarrOutput = None,
    audio_root: options.AudioRoot = None,
    columns: options.Columns = None,
    cluster: options.Cluster = None,
    workers: options.Workers = None,
    device: options.Device = None,
    trust_code: options.TrustCode = False,
    as_json: options.Json = False,
) -> None:
    """Compute and store an archive's deep features. No labels are needed."""
    from asc_pipeline.api import archive

    result = archive.embed(
        audio,
        recipe=recipe,
        overrides=overrides,
        model=model,
        since=since,
        until=until,
        store=store,
        name=name,
        out=out,
        audio_root=audio_root,
        columns=columns,
        cluster=cluster,
        workers=workers,
        device=device,
        trust_code=trust_code,
    )
    print_run_result(result, as_json=as_json)


def search_audio(
    audio: options.Audio,
    like: Annotated[
        list[str],
        Option(metavar="FILE[@12.5-15]", help="An example, or a time range of one; repeatable."),
    ],
    unlike: options.CounterExamples = None,
    top: Annotated[int, Option(min=1, help="The number of matches.")] = 20,
    out: options.TableOutput = None,
    overwrite: options.Overwrite = False,
    recipe: FeatureRecipe = None,
    overrides: options.Overrides = None,
    model: FeatureModel = None,
    since: options.Since = None,
    until: options.Until = None,
    store: options.Store = None,
    audio_root: options.AudioRoot = None,
    columns: options.Columns = None,
    cluster: options.Cluster = None,
    workers: options.Workers = None,
    device: options.Device = None,
    trust_code: options.TrustCode = False,
    as_json: options.Json = False,
) -> None:
    """Find the time ranges of an archive that are most similar to some examples."""
    from asc_pipeline.api import archive
    from asc_pipeline.inference.outputs.tables import check_table_output, write_table

    check_table_output(out, overwrite=overwrite)
    result = archive.search(
        audio,
        like=like,
        unlike=unlike or (),
        top=top,
        recipe=recipe,
        overrides=overrides,
        model=model,
        since=since,
        until=until,
        store=store,
        audio_root=audio_root,
        columns=columns,
        cluster=cluster,
        workers=workers,
        device=device,
        trust_code=trust_code,
    )
    printing.print_diagnostics(result)
    records = [match.model_dump(exclude={"peak"}) for match in result.matches]
    write_table(out, result, records, overwrite=overwrite)
    if as_json:
        return printing.print_json(result)
    printing.print_warning(f"Searched {format_duration(result.searched)} of audio.")
    rows = [
        (match.path, f"{match.start:.1f}", f"{match.end:.1f}", f"{match.score:.2f}")
        for match in result.matches
    ]
    printing.print_table(["Path", "Start", "End", "Score"], rows)


def summarize_predictions(
    predictions: Annotated[str, Argument(help="A directory that `asc predict --out DIR/` wrote.")],
    by: Annotated[
        list[str] | None,
        Option(
            metavar="site,hour",
            help="Group by site, year, month, date, weekday, hour, path, run, thresholds or a "
            "table's column.",
        ),
    ] = None,
    timezone: Annotated[
        str | None, Option(metavar="ZONE", help="Report times in this zone, such as Europe/Paris.")
    ] = None,
    clock_zone: options.ClockZone = None,
    since: options.Since = None,
    until: options.Until = None,
    out: options.TableOutput = None,
    plot: Annotated[
        str | None, Option(metavar="FILE", help="Plot each site by hour: .png, .svg or .pdf.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Show the time recorded, and the time of each label, by site and time."""
    from asc_pipeline.api import archive
    from asc_pipeline.inference.outputs.tables import PLOT_SUFFIXES, check_table_output, write_table
    from asc_pipeline.storage.filesystem import outputs, urls

    check_table_output(out, overwrite=overwrite)
    if plot:
        plot_url = outputs.check_output_file(plot, overwrite=overwrite)
        if urls.get_suffix(plot_url) not in PLOT_SUFFIXES:
            raise InputError(
                f"Expected --plot to end in .png, .svg or .pdf, got {urls.redact_url(plot)}."
            )
    result = archive.summary(
        predictions,
        by=by or "site",
        timezone=timezone,
        clock_zone=clock_zone,
        since=since,
        until=until,
    )
    printing.print_notes(result.notes)
    write_table(out, result, result.rows, overwrite=overwrite)
    if plot:
        from asc_pipeline.analysis.summaries.daily_plot import plot_daily_pattern

        hourly_summary = archive.summary(
            predictions,
            by="site,hour",
            timezone=timezone,
            clock_zone=clock_zone,
            since=since,
            until=until,
        )
        printing.print_notes(note for note in hourly_summary.notes if note not in result.notes)
        image = plot_daily_pattern(hourly_summary, plot.rpartition(".")[2])
        outputs.write_output_file(plot, image, overwrite=overwrite)
    if as_json:
        return printing.print_json(result)
    _print_summary(result)


def _print_summary(summary: Summary) -> None:
    """Print a line for each group, with a column for each flag and for each label."""
    rows_by_group: dict[tuple[Any, ...], list[dict[str, Any]]] = defaultdict(list)
    for row in summary.rows:
        rows_by_group[tuple(row[name] for name in summary.by)].append(row)
    present_flags = {row["flag"] for row in summary.rows if not row["label"]}
    flags = [flag for flag in ("silent", "unfamiliar", None) if flag in present_flags]
    labels = sorted({str(row["label"]) for row in summary.rows if row["label"]})
    has_label_columns = len(labels) <= MAX_LABEL_COLUMN_COUNT
    share_keys: list[tuple[str | None, str | None]] = [(None, flag) for flag in flags]
    if has_label_columns:
        share_keys += [(label, None) for label in labels]

    lines = []
    for group_values, rows in rows_by_group.items():
        shares = {(row["label"], row["flag"]): row["share"] for row in rows}
        cells = ["(unknown)" if value is None else value for value in group_values]
        cells.append(format_duration(rows[0]["recorded"]))
        cells += [printing.format_percent(shares.get(key, 0)) for key in share_keys]
        lines.append(cells if has_label_columns else [*cells, _format_label_shares(rows)])

    header = [*map(str.capitalize, summary.by), "Recorded"]
    header += [(flag or "unsure").capitalize() for flag in flags]
    left_columns = [*range(len(summary.by)), *([] if has_label_columns else [len(header)])]
    header += labels if has_label_columns else ["Labels"]
    printing.print_table(header, lines, left=left_columns)


def _format_label_shares(rows: list[dict[str, Any]]) -> str:
    labelled_rows = sorted((row for row in rows if row["label"]), key=lambda row: -row["share"])
    return ", ".join(
        f"{row['label']} {printing.format_percent(row['share'])}" for row in labelled_rows
    )
