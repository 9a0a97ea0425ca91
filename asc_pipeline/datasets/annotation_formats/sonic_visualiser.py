"""Sonic Visualiser's box layer: lines of `start, end, low Hz, high Hz, label`."""

from asc_pipeline.datasets.annotation_formats.base import (
    AnnotationFile,
    Annotations,
    is_time_pair,
    parse_event,
)


def read_sonic_visualiser(file: AnnotationFile) -> Annotations | None:
    """Return the boxes as events, or None if the file has another format."""
    _, first_row = next(file.iterate_lines(), (0, list[str]()))
    if file.is_unpaired or not is_time_pair(first_row[:2]):
        return None
    if not is_time_pair(first_row[2:4]):
        is_region = len(first_row) == 4 and first_row[3] and is_time_pair(first_row[1:3])
        if is_region and file.url.lower().endswith(".csv"):
            raise ValueError(
                "the rows have three numbers and a label, so the end time is ambiguous. Export a "
                "box layer, or keep only the columns start, end and label"
            )
        return None
    events = []
    for row_number, cells in file.iterate_lines():
        if not is_time_pair(cells[2:4]):
            raise ValueError(
                f"row {row_number} is not a start, an end, two frequencies and a label"
            )
        events.append(parse_event(row_number, cells[0], cells[1], next(iter(cells[4:]), "")))
    return Annotations({"": events})
