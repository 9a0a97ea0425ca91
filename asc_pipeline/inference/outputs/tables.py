"""Predictions and other results as CSV, Parquet, JSON or DCASE's submission format."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from asc_pipeline.datasets import provenance
from asc_pipeline.datasets.tabular.cells import escape_formula
from asc_pipeline.errors import InputError
from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.schemas.base import Task
from asc_pipeline.schemas.clips import Event
from asc_pipeline.schemas.predictions import Predictions
from asc_pipeline.storage.filesystem import outputs, urls
from asc_pipeline.storage.manifests import Columns, encode_parquet

FORMAT_BY_SUFFIX = {
    ".csv": "csv",
    ".parquet": "parquet",
    ".json": "json",
    ".tsv": "dcase",
    ".txt": "dcase",
}
ANNOTATION_FORMATS = ("raven", "audacity")
PLOT_SUFFIXES = (".png", ".svg", ".pdf")
CSV_DECIMAL_COUNT = 6


def choose_output_format(
    output_url: str | None,
    output_format: str | None,
    *,
    plot: str | None,
    timeline: bool,
    inputs: Sequence[str],
) -> str | None:
    """Return the format that `asc predict` writes, or None for a batch directory or no output.

    Args:
        output_url: The value of `--out`, whose suffix gives the default format.
        output_format: The value of `--format`.
        plot, timeline, inputs: The values of `--plot` and `--timeline`, and the audio arguments.

    Raises:
        InputError: If the options conflict, or the output would replace an input.
    """
    if not output_format and output_url and not output_url.endswith("/"):
        output_format = FORMAT_BY_SUFFIX.get(urls.get_suffix(output_url))
    is_annotation_format = output_format in ANNOTATION_FORMATS
    if is_annotation_format and (not output_url or plot):
        raise InputError(
            f"--format {output_format} writes a file for each recording. Pass --out DIR, and omit "
            "--plot."
        )
    if plot and ((output_url and not output_format) or urls.get_suffix(plot) not in PLOT_SUFFIXES):
        raise InputError(
            f"--plot takes a .png, .svg or .pdf file and cannot be combined with --out DIR, got "
            f"--plot {urls.redact_url(plot)}."
        )
    if output_format == "dcase" and (timeline or plot):
        raise InputError("--format dcase has one label for each file. Omit --timeline and --plot.")
    if (
        output_url
        and output_format
        and not is_annotation_format
        and any(urls.is_same_location(output_url, input_url) for input_url in inputs)
    ):
        raise InputError(
            f"--out would overwrite the input {urls.redact_url(output_url)}. Choose another file."
        )
    return output_format


def build_prediction_table(
    predictions: Predictions, classes: Sequence[str], *, top: int | None
) -> Columns:
    """Return a table with a row for each prediction.

    It has the `top` most probable classes in order or, if `top` is None, each class's probability.
    """
    problem_type = get_problem_type(predictions.task)
    has_times = problem_type.is_timed or any(
        entry.start is not None or entry.end is not None for entry in predictions
    )
    field_names = ["path", *(["start", "end"] if has_times else []), "label", "confidence"]
    table = {name: [getattr(entry, name) for entry in predictions] for name in field_names}
    if problem_type.is_multi_label and not problem_type.is_timed:
        table["labels"] = [";".join(entry.labels or ()) for entry in predictions]
    if top is None:
        for class_name in classes:
            table[f"p({class_name})"] = [entry.probabilities[class_name] for entry in predictions]
    for rank in range(1, min(top or 0, len(classes))):
        ranked_classes = [list(entry.probabilities.items())[rank] for entry in predictions]
        table[f"label_{rank + 1}"] = [label for label, _ in ranked_classes]
        table[f"confidence_{rank + 1}"] = [confidence for _, confidence in ranked_classes]
    table["run"] = [predictions.run] * len(predictions)
    table["flag"] = [entry.flag for entry in predictions]
    table[provenance.MARKER_HEADING] = [
        provenance.format_marker(entry.labels or [entry.label or ""], entry.start, entry.end)
        for entry in predictions
    ]
    return table


def check_dcase_probabilities(task: Task) -> None:
    """Raise `InputError` unless DCASE's format for `task` has columns of probabilities."""
    if get_problem_type(task).is_multi_label:
        raise InputError(
            f"DCASE's format for {task} has no probabilities. Use --format csv with "
            "--probabilities."
        )


def encode_prediction_parquet(table: Mapping[str, Sequence[Any]]) -> bytes:
    """Encode `table`, giving a column without values the type that it has with them."""
    import pyarrow

    def build_array(name: str, values: Sequence[Any]) -> Any:
        is_numeric = re.fullmatch(r"start|end|confidence(_\d+)?|p\(.*\)", name)
        array = pyarrow.array(values)
        if pyarrow.types.is_null(array.type):
            return array.cast(pyarrow.float64() if is_numeric else pyarrow.string())
        return array

    return encode_parquet({name: build_array(name, values) for name, values in table.items()})


def encode_predictions(
    predictions: Predictions, output_format: str, classes: Sequence[str], *, top: int | None
) -> bytes:
    """Encode `predictions` as "csv", "parquet", "json" or "dcase".

    `top` is the number of classes in a row, or None for all. JSON always has all.
    """
    if output_format == "json":
        return _encode_json(predictions)
    table = build_prediction_table(predictions, classes, top=top)
    if output_format == "parquet":
        return encode_prediction_parquet(table)
    if output_format == "csv":
        return format_csv(table).encode()
    rows = _build_dcase_rows(predictions, table, classes, with_probabilities=top is None)
    return _format_delimited(rows, "\t").encode()


def _build_dcase_rows(
    predictions: Predictions, table: Columns, classes: Sequence[str], *, with_probabilities: bool
) -> Iterable[Sequence[Any]]:
    """Return the rows of a DCASE submission. Only one with probabilities has a header."""
    problem_type = get_problem_type(predictions.task)
    if problem_type.is_timed:
        rows: list[Sequence[Any]] = []
        for entry in predictions:
            event = Event(entry.start or 0, entry.end or 0, entry.label or "")
            rows.append((entry.path, *provenance.watermark_event(event)))
        paths_without_events = sorted(set(predictions.recordings) - set(table["path"]))
        return [*rows, *([path] for path in paths_without_events)]
    labels = table.get("labels") or [label or "unknown" for label in table["label"]]
    if not with_probabilities or problem_type.is_multi_label:
        return zip(table["path"], labels, strict=True)
    probability_columns = [table[f"p({class_name})"] for class_name in classes]
    header = [*provenance.DCASE_HEADINGS, *classes]
    return [header, *zip(table["path"], labels, *probability_columns, strict=True)]


def check_table_output(output_url: str | None, *, overwrite: bool) -> None:
    """Raise `InputError` if `write_table` could not write to `output_url`."""
    if not output_url:
        return
    if urls.get_suffix(output_url) not in (".csv", ".parquet", ".json"):
        raise InputError(
            f"Expected --out to end in .csv, .parquet or .json, got {urls.redact_url(output_url)}."
        )
    outputs.check_output_file(output_url, overwrite=overwrite)


def write_table(
    output_url: str | None, result: BaseModel, rows: Sequence[Mapping[str, Any]], *, overwrite: bool
) -> None:
    """Write `rows` as CSV or Parquet, or all of `result` as JSON, if `output_url` is given."""
    if not output_url:
        return
    suffix = urls.get_suffix(output_url)
    table = {name: [row[name] for row in rows] for name in (rows[0] if rows else ())}
    if suffix == ".json":
        file_contents = _encode_json(result)
    elif suffix == ".csv":
        file_contents = format_csv(table).encode()
    else:
        file_contents = encode_prediction_parquet(table)
    outputs.write_output_file(output_url, file_contents, overwrite=overwrite)


def format_csv(table: Mapping[str, Sequence[Any]]) -> str:
    """Return the columns of `table` as CSV with a header."""
    return _format_delimited([list(table), *zip(*table.values(), strict=True)], ",")


def _encode_json(result: BaseModel) -> bytes:
    return result.model_dump_json(indent=2).encode() + b"\n"


def _format_delimited(rows: Iterable[Sequence[Any]], delimiter: str) -> str:
    """Return `rows` as text, with floats rounded and spreadsheet formulas escaped."""

    def format_cell(value: Any) -> Any:
        if isinstance(value, str):
            return escape_formula(value)
        return round(value, CSV_DECIMAL_COUNT) if isinstance(value, float) else value

    text_buffer = io.StringIO()
    writer = csv.writer(text_buffer, delimiter=delimiter, lineterminator="\n")
    writer.writerows(map(format_cell, row) for row in rows)
    return text_buffer.getvalue()
