"""BirdNET-Analyzer's CSV results, for one recording or combined."""

from asc_pipeline.datasets.annotation_formats.base import (
    AnnotationFile,
    Annotations,
    normalize_path,
    parse_event,
)
from asc_pipeline.datasets.tabular.columns import normalize_heading
from asc_pipeline.schemas.clips import Event

NO_CALL_LABEL = "nocall"  # Of the placeholder row for a recording without detections


def read_birdnet(file: AnnotationFile) -> Annotations | None:
    """Return the detections as events, or None if the file has another format."""
    required = {"starts", "ends", "scientificname", "commonname"}
    if "path" in file.column_choices or not (table := file.find_table(required)):
        return None
    heading = table.find_heading(file.column_choices.get("label") or "Common name")
    events: dict[str, list[Event]] = {}
    for row_number, cells in table.iterate_records():
        file_events = events.setdefault(normalize_path(cells.get("file", "")), [])
        event = parse_event(
            row_number, cells["starts"], cells["ends"], cells[normalize_heading(heading)]
        )
        if event.label.casefold() != NO_CALL_LABEL:
            file_events.append(event)
    return Annotations(events or {"": []}, heading)
