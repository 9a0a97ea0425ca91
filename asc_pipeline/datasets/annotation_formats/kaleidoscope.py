"""Kaleidoscope's `cluster.csv`, `id.csv` and `meta.csv`."""

import posixpath

from asc_pipeline.datasets.annotation_formats.base import (
    AnnotationFile,
    Annotations,
    normalize_path,
    parse_event,
    parse_seconds,
)
from asc_pipeline.datasets.tabular.columns import normalize_heading
from asc_pipeline.schemas.clips import Event


def read_kaleidoscope(file: AnnotationFile) -> Annotations | None:
    """Return the rows as events labelled by `MANUAL ID`, or None for another format.

    `Noise` is no event. `NoID` and an empty cell mark time whose label is unknown.
    """
    required = {"infile", "offset", "duration"}
    if "path" in file.column_choices or not (table := file.find_table(required)):
        return None
    heading = file.column_choices.get("label") or "MANUAL ID"
    records = list(table.iterate_records())
    if not any(cells.get(normalize_heading(heading)) for _, cells in records):
        if file.is_unpaired:
            return None
        raise ValueError(f"no row has a {heading!r}. Name the labels with --column label=HEADING")
    events: dict[str, list[Event]] = {}
    for row_number, cells in records:
        if not cells["infile"]:
            raise ValueError(f"row {row_number} has no IN FILE")
        path = posixpath.join(
            *(normalize_path(cells.get(heading, "")) for heading in ("folder", "infile"))
        )
        start, _, labels = parse_event(
            row_number, cells["offset"], cells["offset"], cells[normalize_heading(heading)]
        )
        end = round(start + parse_seconds(row_number, cells["duration"]), 6)
        events.setdefault(path, []).extend(
            Event(start, end, "" if normalize_heading(label) == "noid" else label.strip())
            for label in labels.split(",")
            if normalize_heading(label) != "noise"
        )
    return Annotations(events, table.find_heading(heading), is_clip_table=True)
