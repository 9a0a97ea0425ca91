"""The commands `suggest`, `review` and `precision`."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from asc_pipeline.cli import options, printing
from asc_pipeline.formatting import format_count

if TYPE_CHECKING:
    from asc_pipeline.schemas.suggestions import Suggestions
    from asc_pipeline.web.review.server import ReviewServer

OptionalAudio = Annotated[
    list[str] | None, Argument(help="An archive. By default, the model's training clips.")
]
TargetPrecision = Annotated[
    float, Option("--precision", help="Find the threshold that gives this precision.")
]


def suggest_items(
    model: options.Model,
    audio: OptionalAudio = None,
    top: Annotated[int, Option(min=1, help="The number of suggestions.")] = 20,
    labels: Annotated[
        str | None, Option(metavar="FILE", help="Exclude audio that this review table has decided.")
    ] = None,
    out: options.TableOutput = None,
    overwrite: options.Overwrite = False,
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
    """List suspected label errors, or an archive's segments that are most useful to label."""
    from asc_pipeline.api import labelling
    from asc_pipeline.inference.outputs.tables import check_table_output, write_table

    check_table_output(out, overwrite=overwrite)
    result = labelling.suggest(
        model,
        audio or (),
        top=top,
        labels=labels,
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
    records = [item.model_dump(exclude={"events", "fingerprint"}) for item in result.suggestions]
    write_table(out, result, records, overwrite=overwrite)
    if as_json:
        return printing.print_json(result)
    _print_suggestions(result, has_labels=not audio)


def _print_suggestions(result: Suggestions, *, has_labels: bool) -> None:
    rows = []
    for item in result.suggestions:
        times = ["" if seconds is None else f"{seconds:.1f}" for seconds in (item.start, item.end)]
        labels = [item.label, item.predicted] if has_labels else [item.predicted or ""]
        rows.append([item.path, *times, *labels, item.reason])
    header = ["Path", "Start", "End", *(["Label"] if has_labels else []), "Predicted", "Reason"]
    printing.print_table(header, rows, left=(0, 3, 4, 5))


def review_items(
    model: Annotated[str, Argument(help="NAME, NAME@N or an alias. Optional with --like.")],
    labels: Annotated[str, Option(metavar="FILE.csv", help="The table to save decisions in.")],
    audio: OptionalAudio = None,
    top: Annotated[int, Option(min=1, help="The number of items to review.")] = 50,
    like: Annotated[
        list[str] | None,
        Option(metavar="FILE[@12.5-15]", help="Review the matches of this example; repeatable."),
    ] = None,
    unlike: options.CounterExamples = None,
    label: Annotated[
        str | None,
        Option(
            "--class",
            help="Review a random sample of its detections. With --like, the examples' class.",
        ),
    ] = None,
    min_confidence: Annotated[
        float, Option(min=0, max=1, help="Sample only detections with at least this confidence.")
    ] = 0,
    precision: TargetPrecision = 0.9,
    port: Annotated[int, Option(min=0, max=65535, help="By default, any free port.")] = 0,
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
    """Listen to suggestions, matches or detections in your browser, and label them."""
    from asc_pipeline.analysis.review.precision_estimation import describe_precision
    from asc_pipeline.api import labelling

    retrain_command = ""

    def announce_review(server: ReviewServer, items: Suggestions) -> None:
        nonlocal retrain_command
        retrain_command = server.review.retrain_command
        printing.print_diagnostics(items)
        if as_json:
            printing.print_json({"url": server.url})
        else:
            item_count = format_count(len(items.suggestions), "item")
            printing.print_message(f"Review {item_count} at {server.url} and stop with Ctrl-C.")
        sys.stdout.flush()
        if sys.stdout.isatty():
            _open_browser(server.ticket())

    is_model_omitted = like and not audio  # The only positional argument is then the audio.
    result = labelling.review(
        None if is_model_omitted else model,
        [model] if is_model_omitted else audio or (),
        labels=labels,
        top=top,
        like=like or (),
        unlike=unlike or (),
        label=label,
        min_confidence=min_confidence,
        precision=precision,
        port=port,
        ready=announce_review,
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
    for estimate in result.precision:
        printing.print_warning(describe_precision(estimate))
    printing.print_warning(f"{labels} has {format_count(result.decided, 'decision')}.")
    if result.decided:
        printing.print_warning(f"Retrain: {retrain_command}")


def _open_browser(url: str) -> None:
    """Open `url` from another thread, since a text-mode browser blocks until it exits."""
    import threading
    import webbrowser

    threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()


def estimate_precision(
    labels: Annotated[str, Argument(help="A table that `asc review --class` wrote.")],
    target_precision: TargetPrecision = 0.9,
    as_json: options.Json = False,
) -> None:
    """Show each class's precision in a reviewed sample, and a threshold for it."""
    from asc_pipeline.analysis.review.precision_estimation import describe_precision
    from asc_pipeline.api import labelling

    estimates = labelling.precision(labels, wanted=target_precision)
    if as_json:
        return printing.print_json({"precision": estimates})
    for estimate in estimates:
        printing.print_message(describe_precision(estimate))
