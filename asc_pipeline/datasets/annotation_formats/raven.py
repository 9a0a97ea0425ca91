"""Raven selection tables, including those of BirdNET and of `asc predict`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise

from asc_pipeline.datasets.annotation_formats.base import (
    AnnotationFile,
    Annotations,
    CrossFileEvent,
    Table,
    normalize_path,
    parse_event,
    parse_seconds,
)
from asc_pipeline.datasets.annotation_formats.birdnet import NO_CALL_LABEL
from asc_pipeline.datasets.provenance import MARKER_HEADING, matches_marker
from asc_pipeline.datasets.tabular.columns import normalize_heading
from asc_pipeline.schemas.clips import Event
from asc_pipeline.storage.filesystem.outputs import differs_from_output_record

# Among the columns with the most labels, an earlier pattern outranks a later one.
LABEL_PATTERNS = [
    "annotations?|labels?",
    "species",
    "commonname",
    "class|tags?|speciescode|category",
]
# Columns that never hold labels. Raven's measurements have a unit in parentheses.
BUILT_IN_HEADING = re.compile(
    r"selection|view|channel|(begin|end) .*|.*\(.*\)|confidence|score|occupancy|notes?|comments?|"
    f"|{MARKER_HEADING}"
)
# The columns that `asc predict` writes first. Release 0.2.0 wrote no others.
PREDICTION_HEADER = [
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)"),
    *("High Freq (Hz)", "Begin File", "Annotation", "Confidence"),
]
PREDICTION_DECIMALS = {
    "begintimes": 6,
    "endtimes": 6,
    "lowfreqhz": 1,
    "highfreqhz": 1,
    "confidence": 4,
}
MISSING_OFFSET = (
    "the times seem to run on from one file to the next. In Raven, add the measurement "
    "File Offset, and save the table again"
)


def read_raven(file: AnnotationFile) -> Annotations | None:
    """Return the selections as events, or None if the file has another format."""
    table = file.find_table({"begintimes", "endtimes"}, literal_quotes=True)
    names = set(map(normalize_heading, table.header)) if table else set()
    if not table or not {"selection", "view"} & names:
        return None
    label_index = _find_label_column(table, file.column_choices.get("label"))
    events: dict[str, list[Event]] = {} if table.rows else {"": []}
    # Each view repeats a selection, and may lack its label.
    selections: dict[tuple[str, str, str | None, Event], dict[str, None]] = {}
    edited_paths = set()
    for (row_number, cells), (_, row) in zip(table.iterate_records(), table.rows, strict=True):
        label = "" if label_index is None else row[label_index]
        event = parse_event(row_number, cells["begintimes"], cells["endtimes"], label)
        if offset := cells.get("fileoffsets"):  # Begin Time counts from the first of all files.
            start = parse_seconds(row_number, offset)
            event = Event(start, round(start + event.end - event.start, 6), event.label)
        path = normalize_path(cells.get("beginpath") or cells.get("beginfile") or "")
        end_path = normalize_path(cells.get("endpath") or cells.get("endfile") or "")
        if not path or f"/{path}".endswith(f"/{end_path}") or end_path.endswith(f"/{path}"):
            end_path = ""
        events.setdefault(path, [])
        key = (path, end_path, cells.get("selection"), event._replace(label=""))
        selections.setdefault(key, {})[event.label] = None
        if event.label and not _is_prediction_row(cells, row_number, event.label):
            edited_paths.add(path)
    cross_file_events = []
    for (path, end_path, _, event), labels in selections.items():
        for label in [label for label in labels if label] or [""]:
            if label.casefold() == NO_CALL_LABEL:
                continue
            events[path].append(labelled_event := event._replace(label=label))
            if end_path:
                cross_file_events.append(CrossFileEvent(path, end_path, labelled_event))
    if "fileoffsets" not in names and _has_cumulative_times(events):
        raise ValueError(MISSING_OFFSET)
    is_output = normalize_heading(MARKER_HEADING) in names or (
        set(map(normalize_heading, PREDICTION_HEADER)) <= names
        and not _was_edited_in_place(file.url, table)
    )
    return Annotations(
        events,
        None if label_index is None else table.header[label_index],
        events.keys() - edited_paths if is_output else frozenset(),
        tuple(cross_file_events),
    )


def _is_prediction_row(cells: Mapping[str, str], row_number: int, label: str) -> bool:
    """Return whether a row is as `asc predict` wrote it, as far as its cells show."""
    if (marker := cells.get(normalize_heading(MARKER_HEADING))) is not None:
        start, end, _ = parse_event(row_number, cells["begintimes"], cells["endtimes"], "")
        return matches_marker(marker, label, start, end)
    return bool(cells.get("confidence") and re.fullmatch(r"0([.,]0*)?", cells.get("lowfreqhz", "")))


def _was_edited_in_place(url: str, table: Table) -> bool:
    """Return whether the values of a table without markers differ from its output record."""
    lines = ["\t".join(PREDICTION_HEADER)]
    for _, cells in table.iterate_records():
        for name, decimals in PREDICTION_DECIMALS.items():  # Undo a spreadsheet's formatting.
            with suppress(ValueError):
                cells[name] = f"{float(cells[name].replace(',', '.')):.{decimals}f}"
        lines.append("\t".join(cells[normalize_heading(heading)] for heading in PREDICTION_HEADER))
    return differs_from_output_record(url, "".join(f"{line}\n" for line in lines).encode())


def _has_cumulative_times(events: Mapping[str, list[Event]]) -> bool:
    """Return whether there are several files, and no two have selections in one time range."""
    ranges = sorted(
        (min(file_events).start, max(file_events).start)
        for file_events in events.values()
        if file_events
    )
    return len(ranges) > 1 and all(first[1] < second[0] for first, second in pairwise(ranges))


def _find_label_column(table: Table, heading: str | None) -> int | None:
    """Return the index of the label column: that of `heading`, if it is given."""
    header, rows = table.header, [row for _, row in table.rows]
    if heading and rows:
        return header.index(table.find_heading(heading))
    custom = [i for i, name in enumerate(header) if not BUILT_IN_HEADING.fullmatch(name.casefold())]
    filled = [i for i in custom if any(row[i] for row in rows)]
    named = [
        i for p in LABEL_PATTERNS for i in custom if re.fullmatch(p, normalize_heading(header[i]))
    ]
    if candidates := [i for i in named if i in filled] or (named if not filled else []):
        return max(candidates, key=lambda index: sum(bool(row[index]) for row in rows))
    if len(filled) > 1 or named:
        choices = ", ".join(repr(header[index]) for index in filled)
        raise ValueError(f"the labels could be in {choices}. Choose with --column label=HEADING")
    return filled[0] if filled else None
