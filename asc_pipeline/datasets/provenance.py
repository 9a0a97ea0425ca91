"""Distinguishes the unedited output of `asc predict` from labels that a person gave.

Tables hold a copy of each prediction in a marker column. Formats with no room for a column hold a
checksum in the microseconds of each event's times. Both survive a copy and a spreadsheet.
"""

import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from asc_pipeline.datasets.labels import normalize_spelling
from asc_pipeline.datasets.tabular.cells import FORMULA_ESCAPE_PATTERN
from asc_pipeline.datasets.tabular.columns import normalize_heading
from asc_pipeline.schemas.clips import Event

MARKER_HEADING = "asc_prediction"
MARKER = re.compile(r"model:(.*)@([\d.]*)-([\d.]*)", re.DOTALL)
DCASE_HEADINGS = ("filename", "scene_label")
TIME_TOLERANCE_SECONDS = 0.06  # A spreadsheet may round to one decimal.
MAX_SHIFT_MICROSECONDS = 49  # Rounding to four decimals undoes the shift.
CONFIRMATION_HINT = (
    f"To confirm a row that you have checked, clear its `{MARKER_HEADING}` cell or, in a table "
    "without that column, its `confidence` cell."
)


def format_marker(labels: Iterable[str], start: float | None, end: float | None) -> str:
    """Return the marker cell for a prediction. `start` and `end` are in seconds."""
    times = ("" if time is None else f"{time:.3f}" for time in (start, end))
    return f"model:{';'.join(labels)}@{'-'.join(times)}"


def matches_marker(marker: str, label: str, start: float | None, end: float | None) -> bool:
    """Return whether a row still has the labels and the times that its `marker` cell records."""
    if not (match := MARKER.fullmatch(marker)):
        return False
    return _normalize_labels(match[1]) == _normalize_labels(label) and all(
        time is None or not original or abs(float(original) - time) <= TIME_TOLERANCE_SECONDS
        for original, time in zip(match.groups()[1:], (start, end), strict=True)
    )


def is_prediction_header(header: Iterable[str]) -> bool:
    """Return whether `header` is that of a table that `asc predict` wrote."""
    names = set(map(normalize_heading, header))
    has_prediction_columns = (
        normalize_heading(MARKER_HEADING) in names or {"run", "confidence"} <= names
    )
    is_dcase = set(map(normalize_heading, DCASE_HEADINGS)) <= names and len(names) > 3
    return (has_prediction_columns or is_dcase) and "reviewedat" not in names


def is_unedited_prediction(
    row: Mapping[str, str], label: str, start: float | None, end: float | None
) -> bool:
    """Return whether a table's `row`, as {heading: cell}, is a prediction that nobody changed.

    `label`, `start` and `end` are the row's parsed values. Where an edit leaves no evidence, as
    in most tables of release 0.2.0, the row counts as a prediction.
    """
    cells = {normalize_heading(heading): cell for heading, cell in row.items()}
    if cells.get("decision") or cells.get("reviewedat"):
        return False
    if (marker := cells.get(normalize_heading(MARKER_HEADING))) is not None:
        return matches_marker(marker, cells.get("labels", label), start, end)
    if set(map(normalize_heading, DCASE_HEADINGS)) <= cells.keys():
        return _is_dcase_prediction(row, label)
    if not re.fullmatch(r".+@\d+", cells.get("run", "")):
        return False
    if not cells.get("confidence"):  # A batch's rows for time without events never have one.
        return not label and "model" in cells
    return not label or not _has_edit_evidence(row, cells, label)


def _has_edit_evidence(row: Mapping[str, str], cells: Mapping[str, str], label: str) -> bool:
    """Return whether `label` contradicts the other cells of a row without a marker."""
    if cells.get("flag") in ("silent", "unfamiliar"):
        return True
    labels = _normalize_labels(label)
    alternatives = (cell for name, cell in cells.items() if re.fullmatch(r"label\d+", name))
    if labels in map(_normalize_labels, alternatives):
        return True
    probabilities = {
        _normalize_labels(heading[2:-1]): _parse_number(cell)
        for heading, cell in row.items()
        if re.fullmatch(r"[pP]\(.*\)", heading)
    }
    if not probabilities:
        return False
    probability, confidence = probabilities.get(labels), _parse_number(cells["confidence"])
    if "labels" in cells:  # The first tag has the confidence.
        probability = probabilities.get(_normalize_labels(cells["labels"].partition(";")[0]))
    return probability is None or abs(probability - (confidence or 0)) > 0.01


def _is_dcase_prediction(row: Mapping[str, str], label: str) -> bool:
    """Return whether the row has a probability for each class, and `label` has the highest."""
    probabilities = {
        _normalize_labels(heading): number
        for heading, cell in row.items()
        if normalize_heading(heading) not in map(normalize_heading, DCASE_HEADINGS)
        and (number := _parse_number(cell)) is not None
        and 0 <= number <= 1
    }
    if len(probabilities) < 2 or abs(sum(probabilities.values()) - 1) > 0.05:
        return False
    highest = max(probabilities.values())
    return label == "unknown" or probabilities.get(_normalize_labels(label)) == highest


def watermark_event(event: Event) -> Event:
    """Return `event` with a checksum in the last two decimals of its times.

    Both times move inwards by less than 0.1 ms, so the event touches no further second.
    """
    start, end = round(event.start, 4), round(event.end, 4)
    if end <= start:
        return event
    text = f"{start:.4f} {end:.4f} {sorted(_normalize_labels(event.label))}"
    shifts = divmod(zlib.crc32(text.encode()) % MAX_SHIFT_MICROSECONDS**2, MAX_SHIFT_MICROSECONDS)
    start, end = start + (1 + shifts[0]) / 1e6, end - (1 + shifts[1]) / 1e6
    return Event(round(start, 6), round(end, 6), event.label)


def remove_watermarks(events: Sequence[Event]) -> list[Event] | None:
    """Return `events` with their original times, or None unless each has a valid watermark."""
    if not all(e.start < e.end and watermark_event(e) == e for e in events):
        return None
    return [Event(round(start, 4), round(end, 4), label) for start, end, label in events]


def _normalize_labels(cell: str) -> frozenset[str]:
    """Return the labels in `cell`, ignoring what a spreadsheet changes, as `007` to `7`."""
    labels = filter(None, map(normalize_spelling, FORMULA_ESCAPE_PATTERN.sub("", cell).split(";")))
    return frozenset(
        label if (number := _parse_number(label)) is None else str(number) for label in labels
    )


def _parse_number(cell: str) -> float | None:
    with suppress(ValueError):
        return float(cell.replace(",", ".").removesuffix("%")) / (100 if "%" in cell else 1)
    return None
