"""The command that checks the recorders behind a batch directory."""

from typing import Annotated

from typer import Argument, Exit, Option

from asc_pipeline.cli import options, printing


def check_sites(
    predictions: Annotated[str, Argument(help="A directory that `asc predict --out DIR/` wrote.")],
    store: Annotated[
        str | None,
        Option(metavar="URL", help="The store of its features. By default, that of its model."),
    ] = None,
    since: options.Since = None,
    until: options.Until = None,
    as_of: Annotated[
        str | None,
        Option(metavar="TIME|now", help="Check at this time. By default, the newest recording's."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Find sites that are silent, stopped, unreadable or drifted. Exit with 4 if there are any."""
    from asc_pipeline.analysis.health.report import UnhealthySiteError
    from asc_pipeline.api import health

    report = health.check_health(predictions, store=store, since=since, until=until, as_of=as_of)
    printing.print_notes(report.notes)
    if as_json:
        printing.print_json(report)
    else:
        rows = [(site.site, site.status, site.detail) for site in report.sites]
        printing.print_table(["Site", "Status", "Detail"], rows, left=(0, 1, 2))
        printing.print_message(report.format_summary())
    if len(report.problems):
        raise Exit(UnhealthySiteError.exit_status)
