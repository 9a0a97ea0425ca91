"""Audacity label tracks and DCASE event lists: lines of `[file] [scene] start end [label]`."""

from asc_pipeline.datasets.annotation_formats.base import (
    AnnotationFile,
    Annotations,
    is_time_pair,
    normalize_path,
    parse_event,
)
from asc_pipeline.datasets.loaders.listing import has_audio_suffix
from asc_pipeline.datasets.provenance import remove_watermarks
from asc_pipeline.schemas.clips import Event


def read_event_list(file: AnnotationFile) -> Annotations | None:
    """Return the events of a file without a header, or None if it has another format."""
    try:
        events = _parse_lines(file)
    except ValueError:
        if file.is_unpaired and not has_audio_suffix(next(file.iterate_lines())[1][0]):
            return None
        raise
    if events is None:
        return None
    predicted_events = {
        path: unmarked_events
        for path, file_events in events.items()
        if (unmarked_events := remove_watermarks(file_events))
    }
    return Annotations(events | predicted_events or {"": []}, predicted_paths=set(predicted_events))


def _parse_lines(file: AnnotationFile) -> dict[str, list[Event]] | None:
    events: dict[str, list[Event]] = {}
    for row_number, cells in file.iterate_lines():
        path = normalize_path(cells[0]) if has_audio_suffix(cells[0]) else ""
        start_index = (
            next((offset for offset in (1, 2) if is_time_pair(cells[offset : offset + 2])), 0)
            if path
            else 0
        )
        if is_time_pair(cells[start_index : start_index + 2]):
            start, end, label, *_ = *cells[start_index:], ""
            events.setdefault(path, []).append(parse_event(row_number, start, end, label))
        elif path and not any(cells[2:]):  # A recording with no events
            events.setdefault(path, [])
        elif not any(events.values()):
            return None
        else:
            raise ValueError(f"row {row_number} is not a start, an end and a label")
    is_file_list = events and not any(events.values())
    return None if is_file_list else events
