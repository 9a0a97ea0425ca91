"""The commands `asc predict`, `evaluate`, `promote` and `export`."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from asc_pipeline.cli import options, printing, results
from asc_pipeline.cli.configuration.commands import is_configured
from asc_pipeline.errors import InputError
from asc_pipeline.formatting import format_count

if TYPE_CHECKING:
    from asc_pipeline.inference.model import Model
    from asc_pipeline.schemas.batches import BatchUpdateResult
    from asc_pipeline.schemas.predictions import Predictions


class OutputFormat(StrEnum):
    """The values of `--format`."""

    csv = "csv"
    parquet = "parquet"
    json = "json"
    dcase = "dcase"
    raven = "raven"
    audacity = "audacity"


def predict_labels(
    model: options.Model,
    audio: options.Audio,
    out: Annotated[
        str | None,
        Option(
            metavar="FILE|DIR",
            help="A .csv, .parquet, .json or .tsv (DCASE) file; or a directory of Parquet parts, "
            "to which only new or changed recordings are added.",
        ),
    ] = None,
    requested_format: Annotated[
        OutputFormat | None, Option("--format", help="The format of --out, or of stdout.")
    ] = None,
    top: Annotated[int, Option(min=1, help="Show this many classes.")] = 1,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Show every class's probability.")
    ] = False,
    min_confidence: Annotated[
        float | None,
        Option(min=0, max=1, help="Assign no label below this. A directory keeps its last value."),
    ] = None,
    force_label: Annotated[
        bool, Option("--force-label", help="Label flagged audio too, for a closed-set submission.")
    ] = False,
    thresholds: options.Thresholds = None,
    precision: options.Precision = None,
    timeline: options.Timeline = False,
    plot: Annotated[
        str | None, Option(metavar="FILE", help="Plot the timeline: .png, .svg or .pdf.")
    ] = None,
    relabel: options.Relabel = False,
    since: options.Since = None,
    until: options.Until = None,
    time_pattern: options.TimePattern = None,
    site_pattern: options.SitePattern = None,
    clock_zone: options.ClockZone = None,
    clock_corrections: options.ClockCorrections = None,
    overwrite: options.Overwrite = False,
    store: options.Store = None,
    audio_root: options.AudioRoot = None,
    columns: options.Columns = None,
    cluster: options.Cluster = None,
    workers: options.Workers = None,
    device: options.Device = None,
    trust_code: options.TrustCode = False,
    as_json: options.Json = False,
) -> None:
    """Label audio with a trained model."""
    from asc_pipeline.inference.batch.validation import check_has_clips
    from asc_pipeline.inference.model import load_model
    from asc_pipeline.inference.outputs import tables
    from asc_pipeline.storage.filesystem import outputs

    output_format = tables.choose_output_format(
        out, requested_format, plot=plot, timeline=timeline, inputs=audio
    )
    is_annotation_format = output_format in tables.ANNOTATION_FORMATS
    batch_directory = None if output_format else out
    batch_only_values = {
        "--time-pattern": time_pattern,
        "--site-pattern": site_pattern,
        "--clock-zone": clock_zone,
        "--relabel": relabel,
        "--clock-correction": clock_corrections,
    }
    for option_name, value in batch_only_values.items():
        if value and not batch_directory and not is_configured(option_name):
            raise InputError(f"{option_name} requires --out DIR.")
    if force_label and batch_directory:
        raise InputError("--force-label cannot be combined with --out DIR. Pass --out FILE.")
    if requested_format and not out and (as_json or requested_format == "parquet"):
        raise InputError(f"--format {requested_format} requires --out FILE.")
    if out and output_format and not is_annotation_format:
        outputs.check_output_file(out, overwrite=overwrite)
    if plot:
        outputs.check_output_file(plot, overwrite=overwrite)
    loaded_model = load_model(model, store=store, trust_code=trust_code, device=device)
    if output_format == "dcase" and probabilities:
        tables.check_dcase_probabilities(loaded_model.task)

    if batch_directory:
        from asc_pipeline.api.batch_prediction import predict_batch

        batch_result = predict_batch(
            loaded_model,
            audio,
            batch_directory,
            relabel=relabel,
            timeline=timeline,
            min_confidence=min_confidence,
            thresholds=thresholds,
            precision=precision,
            since=since,
            until=until,
            audio_root=audio_root,
            columns=columns or (),
            time_pattern=time_pattern,
            site_pattern=site_pattern,
            clock_zone=clock_zone,
            clock_corrections=clock_corrections or (),
            cluster=cluster,
            workers=workers,
        )
        _print_batch_result(batch_result, as_json=as_json)
        return

    predictions = loaded_model.predict(
        audio,
        timeline=timeline or bool(plot) or is_annotation_format,
        min_confidence=min_confidence or 0,
        force_label=force_label,
        thresholds=thresholds,
        precision=precision,
        since=since,
        until=until,
        audio_root=audio_root,
        columns=columns or (),
        cluster=cluster,
        workers=workers,
        progress=True,
    )
    check_has_clips(len(predictions) + len(predictions.recordings), predictions.skipped)
    printing.print_diagnostics(predictions)
    if output_format:
        class_count = None if probabilities else top
        _write_predictions(
            predictions, loaded_model, output_format, out, top=class_count, overwrite=overwrite
        )
    if as_json:
        printing.print_json(predictions)
    elif not output_format:
        _print_predictions(predictions, len(loaded_model.classes) if probabilities else top)
    if plot:
        from asc_pipeline.analysis.timeline_plot import plot_timeline

        image_bytes = plot_timeline(predictions, plot.rpartition(".")[2])
        outputs.write_output_file(plot, image_bytes, overwrite=overwrite)


def _print_batch_result(result: BatchUpdateResult, *, as_json: bool) -> None:
    printing.print_diagnostics(result)
    if as_json:
        printing.print_json(result)
        return
    moved_text = f", {result.moved:,} of them moved" if result.moved else ""
    printing.print_message(
        f"Labelled {result.labelled:,} with {result.run}; "
        f"{result.unchanged:,} unchanged{moved_text}."
    )


def _write_predictions(
    predictions: Predictions,
    model: Model,
    output_format: str,
    output_url: str | None,
    *,
    top: int | None,
    overwrite: bool,
) -> None:
    """Write `predictions` to `output_url`, or to stdout. See `tables.encode_predictions`."""
    from asc_pipeline.inference.outputs import tables
    from asc_pipeline.storage.filesystem import outputs, urls

    if output_url and output_format in tables.ANNOTATION_FORMATS:
        from asc_pipeline.inference.outputs.annotation_files import write_annotation_files

        nyquist_hz = model.card.audio.sample_rate / 2
        file_count = write_annotation_files(
            predictions,
            output_format,
            output_url,
            default_nyquist_hz=nyquist_hz,
            overwrite=overwrite,
        )
        printing.print_warning(
            f"Wrote {format_count(file_count, 'file')} to {urls.redact_url(output_url)}."
        )
        return
    file_contents = tables.encode_predictions(predictions, output_format, model.classes, top=top)
    if output_url:
        outputs.write_output_file(output_url, file_contents, overwrite=overwrite)
        printing.print_warning(f"Wrote {len(predictions):,} rows to {urls.redact_url(output_url)}.")
    else:
        sys.stdout.buffer.write(file_contents)


def _print_predictions(predictions: Predictions, class_count: int) -> None:
    """Print a row for each prediction, with its `class_count` most probable classes."""
    from asc_pipeline.models.problem_types import get_problem_type

    if not len(predictions):
        recording_count = format_count(len(predictions.recordings), "recording")
        printing.print_message(f"No events in {recording_count}.")
        return
    has_times = any(entry.start is not None or entry.end is not None for entry in predictions)
    no_label_text = "none" if get_problem_type(predictions.task).is_multi_label else "unsure"
    rows = []
    for entry in predictions:
        times = (entry.start, entry.end) if has_times else ()
        time_cells = ["" if seconds is None else f"{seconds:.2f}" for seconds in times]
        label_cell = ", ".join(entry.labels or ()) or entry.label
        first_rank = 1 if entry.label else 0
        alternatives_cell = ", ".join(
            f"{class_name} {printing.format_percent(probability)}"
            for class_name, probability in list(entry.probabilities.items())[first_rank:class_count]
        )
        rows.append(
            [
                entry.path,
                *time_cells,
                label_cell or f"({entry.flag or no_label_text})",
                printing.format_percent(entry.confidence),
                alternatives_cell,
            ]
        )
    time_headings = ["Start", "End"] if has_times else []
    header = ["Path", *time_headings, "Label", "Confidence", "Then" if class_count > 1 else ""]
    printing.print_table(header, rows, left=(0, len(header) - 3, len(header) - 1))


def evaluate_model(
    model: options.Model,
    data: options.Data,
    by: options.By = None,
    store: options.Store = None,
    audio_root: options.AudioRoot = None,
    columns: options.Columns = None,
    group_by: options.GroupBy = None,
    group_pattern: options.GroupPattern = None,
    cluster: options.Cluster = None,
    workers: options.Workers = None,
    device: options.Device = None,
    trust_code: options.TrustCode = False,
    as_json: options.Json = False,
) -> None:
    """Score a trained model on labelled audio, excluding its training clips."""
    from asc_pipeline.datasets.loaders.sources import DatasetSource
    from asc_pipeline.inference import evaluation
    from asc_pipeline.inference.model import load_model

    loaded_model = load_model(model, store=store, trust_code=trust_code, device=device)
    source = DatasetSource(data, audio_root, group_by, group_pattern, columns or ())
    result = evaluation.evaluate(
        loaded_model, source, by=by or (), cluster=cluster, workers=workers
    )
    printing.print_diagnostics(result)
    if as_json:
        printing.print_json(result)
        return
    printing.print_message(
        f"{result.run} on {result.clips:,} clips; {result.left_out:,} training clips were excluded"
    )
    printing.print_message()
    results.print_class_scores(result.scores)
    results.print_scores(result.scores)


def promote_run(
    run: Annotated[
        str, Argument(help="NAME, NAME@N or an exported directory. An older run is a rollback.")
    ],
    alias: Annotated[str, Argument(help="A name such as production.")],
    if_no_worse: options.IfNoWorse = None,
    margin: options.Margin = 0.02,
    min_clips: options.MinClips = 20,
    store: options.Store = None,
    audio_root: options.AudioRoot = None,
    columns: options.Columns = None,
    device: options.Device = None,
    trust_code: options.TrustCode = False,
    as_json: options.Json = False,
) -> None:
    """Point an alias at a run or an export. A refusal exits with status 3."""
    from asc_pipeline.inference import promotion
    from asc_pipeline.schemas.scores import get_headline

    result = promotion.promote(
        run,
        alias,
        store=store,
        if_no_worse=if_no_worse,
        audio_root=audio_root,
        columns=columns or (),
        margin=margin,
        min_clips=min_clips,
        trust_code=trust_code,
        device=device,
    )
    if result.evaluations:
        printing.print_diagnostics(result.evaluations[0])
    printing.print_notes(result.notes)
    if as_json:
        printing.print_json(result)
        return
    for evaluation in result.evaluations:
        score = printing.format_percent(get_headline(evaluation.scores)[1])
        printing.print_message(f"{evaluation.run}: {score} on {evaluation.clips:,} clips")
    printing.print_message(f"{result.alias} is {result.run}.")


def export_directory(
    model: options.Model,
    directory: Annotated[str, Argument(help="A new or empty directory, or an earlier export.")],
    onnx: Annotated[
        bool, Option("--onnx", help="Also write model.onnx, which needs only ONNX Runtime.")
    ] = False,
    store: options.Store = None,
    trust_code: options.TrustCode = False,
    as_json: options.Json = False,
) -> None:
    """Write a model to a directory that predicts with no store and no network."""
    from asc_pipeline.api import export_model

    run = export_model.export(model, directory, onnx=onnx, store=store, trust_code=trust_code)
    if as_json:
        printing.print_json({"run": run, "model": directory})
        return
    printing.print_message(f"Exported {run} to {directory}. Its README.md shows how to use it.")
