"""The commands `serve` and `ui`."""

import sys
from typing import Annotated

from typer import Option

from asc_pipeline.cli import options, printing


def serve_schedule(
    data: options.Data,
    cron: Annotated[str, Option(metavar="EXPR", help="When to run, such as '0 2 * * *'.")],
    timezone: Annotated[str, Option(help="The time zone of --cron.")] = "UTC",
    recipe: options.Recipe = "fast",
    overrides: options.Overrides = None,
    store: options.Store = None,
    name: options.Name = None,
    promote: Annotated[
        str | None, Option(metavar="ALIAS", help="Promote each run that does not regress.")
    ] = None,
    if_no_worse: options.IfNoWorse = None,
    margin: options.Margin = 0.02,
    min_clips: options.MinClips = 20,
    predict: Annotated[
        str | None, Option(metavar="AUDIO", help="Then label the new recordings here.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="The directory to write the labels to.")
    ] = None,
    timeline: options.Timeline = False,
    relabel: options.Relabel = False,
    min_confidence: Annotated[
        float | None,
        Option(
            min=0, max=1, help="Give no label below this. By default, the last value for --out."
        ),
    ] = None,
    thresholds: options.Thresholds = None,
    precision: options.Precision = None,
    time_pattern: options.TimePattern = None,
    site_pattern: options.SitePattern = None,
    clock_zone: options.ClockZone = None,
    clock_corrections: options.ClockCorrections = None,
    by: options.By = None,
    audio_root: options.AudioRoot = None,
    group_by: options.GroupBy = None,
    group_pattern: options.GroupPattern = None,
    columns: options.Columns = None,
    task: options.Task = None,
    labels: options.Labels = None,
    cluster: options.Cluster = None,
    workers: options.Workers = None,
    device: options.Device = None,
    trust_code: options.TrustCode = False,
    port: options.Port = 0,
) -> None:
    """Run on a schedule under Prefect, then optionally promote and predict."""
    from asc_pipeline.api import scheduling

    flow_parameters = {
        "data": data,
        "recipe": recipe,
        "overrides": overrides,
        "store": store,
        "name": name,
        "promote": promote,
        "if_no_worse": if_no_worse,
        "margin": margin,
        "min_clips": min_clips,
        "predict": predict,
        "out": out,
        "timeline": timeline,
        "relabel": relabel,
        "min_confidence": min_confidence,
        "thresholds": thresholds,
        "precision": precision,
        "time_pattern": time_pattern,
        "site_pattern": site_pattern,
        "clock_zone": clock_zone,
        "clock_corrections": clock_corrections,
        "by": by,
        "audio_root": audio_root,
        "group_by": group_by,
        "group_pattern": group_pattern,
        "columns": columns,
        "task": task,
        "labels": labels,
        "cluster": cluster,
        "workers": workers,
        "device": device,
        "trust_code": trust_code,
    }
    scheduling.serve(flow_parameters, cron=cron, timezone=timezone, port=port)


def show_history(port: options.Port = 0, as_json: options.Json = False) -> None:
    """Show the history of your runs in Prefect's interface."""
    import webbrowser

    from asc_pipeline.api import scheduling

    def announce_page(url: str, password_file: str | None) -> None:
        if as_json:
            printing.print_json({"url": url, "password_file": password_file})
        else:
            printing.print_message(f"Your runs are at {url}")
        sys.stdout.flush()
        if sys.stdout.isatty():
            webbrowser.open(url)

    scheduling.serve_history(port, announce_page)
