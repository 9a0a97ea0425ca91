"""Predictions as Raven selection tables or Audacity label tracks, one for each recording."""

import re
from collections.abc import Sequence

from asc_pipeline.datasets.annotation_formats.raven import PREDICTION_HEADER
from asc_pipeline.datasets.provenance import MARKER_HEADING, format_marker, watermark_event
from asc_pipeline.datasets.tabular.cells import escape_formula
from asc_pipeline.inference.outputs.annotation_paths import choose_track_urls, record_track_owner
from asc_pipeline.schemas.clips import Event
from asc_pipeline.schemas.predictions import Prediction, Predictions
from asc_pipeline.storage.filesystem import objects, outputs, urls

SUFFIX_BY_FORMAT = {"raven": ".Table.1.selections.txt", "audacity": ".txt"}
RAVEN_HEADER = [*PREDICTION_HEADER, "Begin Path", "File Offset (s)", MARKER_HEADING]


def write_annotation_files(
    predictions: Predictions,
    output_format: str,
    output_directory: str,
    *,
    default_nyquist_hz: float,
    overwrite: bool,
) -> int:
    """Write a track for each recording into `output_directory`, and return their count.

    `highest_hz` is the upper frequency of selections whose file has no known sample rate.
    """
    entries_by_path: dict[str, list[Prediction]] = {path: [] for path in predictions.recordings}
    for entry in predictions:
        entries_by_path.setdefault(entry.path, []).append(entry)
    details, directory = (
        predictions.get_recording_details(),
        outputs.check_output_directory(output_directory),
    )
    source_urls = {path: details.urls.get(path, path) for path in entries_by_path}
    track_urls = choose_track_urls(
        source_urls, directory, SUFFIX_BY_FORMAT[output_format], overwrite=overwrite
    )
    objects.map_concurrently(
        lambda track_url: outputs.check_output_file(track_url, overwrite=overwrite),
        track_urls,
        storage_url=directory,
    )

    def write_track(url_and_path: tuple[str, str]) -> None:
        track_url, path = url_and_path
        selections = [
            (
                Event(entry.start or 0, entry.end or 0, _remove_separators(label)),
                entry.probabilities[label],
            )
            for entry in entries_by_path[path]
            for label in entry.labels or [entry.label or ""]
            if label
        ]
        if output_format == "raven":
            nyquist_hz = details.sample_rates.get(path, 2 * default_nyquist_hz) / 2
            rows = _build_raven_rows(selections, _remove_separators(source_urls[path]), nyquist_hz)
        else:
            events = (watermark_event(event) for event, _ in selections)
            rows = [
                [f"{start:.6f}", f"{end:.6f}", escape_formula(label)]
                for start, end, label in events
            ]
        text = "".join("\t".join(row) + "\n" for row in rows)
        record_track_owner(track_url, source_urls[path])
        outputs.write_output_file(track_url, text.encode(), overwrite=overwrite)

    objects.map_concurrently(
        write_track, zip(track_urls, entries_by_path, strict=True), storage_url=directory
    )
    return len(track_urls)


def _build_raven_rows(
    selections: Sequence[tuple[Event, float]], source_url: str, nyquist_hz: float
) -> list[list[str]]:
    """Return the header, and a row for each event and its confidence."""
    file_name = urls.get_name(f"/{source_url}")
    rows = [RAVEN_HEADER]
    for selection_number, ((start, end, label), confidence) in enumerate(selections, 1):
        rows.append(
            [
                str(selection_number),
                "Spectrogram 1",  # View
                "1",  # Channel
                f"{start:.6f}",
                f"{end:.6f}",
                "0.0",  # Low frequency
                f"{nyquist_hz:.1f}",
                escape_formula(file_name),
                escape_formula(label),
                f"{confidence:.4f}",
                escape_formula(source_url),
                f"{start:.6f}",  # File offset
                format_marker([label], start, end),
            ]
        )
    return rows


def _remove_separators(cell: str) -> str:
    """Replace tabs and line breaks with spaces, since neither format has quoting."""
    return re.sub(r"[\t\r\n]", " ", cell)
