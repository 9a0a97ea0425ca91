"""Label Studio's CSV and TSV exports, in which a cell holds a JSON list of labelled regions."""

import re
from urllib.parse import unquote

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from asc_pipeline.datasets.annotation_formats.base import (
    AnnotationFile,
    Annotations,
    normalize_path,
    parse_event,
)
from asc_pipeline.datasets.loaders.listing import has_audio_suffix
from asc_pipeline.datasets.tabular.columns import normalize_heading
from asc_pipeline.schemas.clips import Event

REGION_CELL = re.compile(r'\[\s*\{.*"start"', re.DOTALL)
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio adds it to an uploaded file's name.


class Region(BaseModel, defer_build=True):
    """A labelled time range, in seconds."""

    start: float
    end: float
    labels: list[str] = Field(default_factory=list)


def read_label_studio(file: AnnotationFile) -> Annotations | None:
    """Return the regions as events, or None if the file has another format or no regions."""
    table = file.find_table({"annotationid"}) or file.find_table({"audio", "label"})
    if not table:
        return None
    headings = [
        heading
        for index, heading in enumerate(table.header)
        if any(REGION_CELL.match(row[index]) for _, row in table.rows)
    ]
    if label_choice := file.column_choices.get("label"):
        headings = [
            heading
            for heading in headings
            if normalize_heading(heading) == normalize_heading(label_choice)
        ]
    if not headings:
        return None
    if len(headings) > 1:
        raise ValueError(f"the labels could be in {headings}. Choose with --column label=HEADING")
    adapter, events = TypeAdapter(list[Region]), dict[str, list[Event]]()
    for row_number, cells in table.iterate_records():
        cell = cells[normalize_heading(headings[0])]
        if not cell and not cells.get("annotationid"):  # Nobody has annotated this task.
            continue
        try:
            regions = adapter.validate_json(cell or "[]")
        except ValidationError:
            raise ValueError(
                f"row {row_number} needs a JSON list of regions with a start and an end under "
                f"{headings[0]!r}, got {cell[:80]!r}"
            ) from None
        path = cells.get(normalize_heading(file.column_choices.get("path", "audio"))) or next(
            filter(has_audio_suffix, cells.values()), ""
        )
        if not path:
            raise ValueError(f"row {row_number} names no audio file")
        events.setdefault(_decode_path(path), []).extend(
            parse_event(row_number, f"{region.start:f}", f"{region.end:f}", label)
            for region in regions
            for label in region.labels or [""]
        )
    return Annotations(events, headings[0], is_clip_table=True)


def _decode_path(cell: str) -> str:
    """Return the file path in a cell, which may be a URL of Label Studio's server."""
    if cell.startswith("/data/") or "://" in cell:
        cell = unquote(cell.rpartition("/local-files/?d=")[2].partition("?")[0])
    return normalize_path(cell)
