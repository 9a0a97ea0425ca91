"""The input and the result of an annotation reader, and the parsing that readers share."""

import re
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from asc_pipeline.datasets.tabular import durations
from asc_pipeline.datasets.tabular.cells import FORMULA_ESCAPE_PATTERN, get_cell_error
from asc_pipeline.datasets.tabular.columns import normalize_heading
from asc_pipeline.datasets.tabular.sheets import (
    MAX_TABLE_MEGABYTES,
    UNCLOSED_QUOTE_MARKER,
    parse_sheet,
    split_rows,
)
from asc_pipeline.schemas.clips import MAX_CLIP_COUNT, Event
from asc_pipeline.storage.filesystem.text import decode_text, read_limited_bytes

HEADER_SEARCH_CHARACTERS = 65_536


class CrossFileEvent(NamedTuple):
    """An event that ends in a later file. Its times count from the start of `begin_path`."""

    begin_path: str
    end_path: str
    event: Event


class Annotations(NamedTuple):
    """The contents of one annotation file."""

    events: dict[str, list[Event]]  # By audio path; "" for the recording that it is named after
    label_heading: str | None = None
    predicted_paths: Set[str] = frozenset()  # Keys of `events` with only unedited predictions
    cross_file_events: tuple[CrossFileEvent, ...] = ()
    is_clip_table: bool = False  # Its rows can also serve the tasks `classes` and `tags`.

    @property
    def has_labels(self) -> bool:
        """Return whether any event has a label."""
        return any(event.label for events in self.events.values() for event in events)

    def replace_labels(self, label: str) -> Annotations:
        """Return a copy in which every event has `label`."""
        return self._replace(
            events={
                path: [event._replace(label=label) for event in file_events]
                for path, file_events in self.events.items()
            },
            cross_file_events=tuple(
                each._replace(event=each.event._replace(label=label))
                for each in self.cross_file_events
            ),
        )


class Table(NamedTuple):
    """A header, and the rows below it with their row numbers."""

    header: list[str]
    rows: list[tuple[int, list[str]]]  # With their row numbers, and padded to the header's length

    def iterate_records(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each row's number and cells, by normalised heading. The first duplicate wins."""
        names = [normalize_heading(heading) for heading in self.header]
        for row_number, row in self.rows:
            yield row_number, dict(reversed(list(zip(names, row, strict=False))))

    def find_heading(self, heading: str) -> str:
        """Return `heading` as the header spells it. Raise `ValueError` if it is missing."""
        for candidate in self.header:
            if normalize_heading(candidate) == normalize_heading(heading):
                return candidate
        raise ValueError(f"there is no column {heading!r}; there are {', '.join(self.header)}")


@dataclass
class AnnotationFile:
    """A file that is read once, however many readers inspect it. See `read_annotations`."""

    url: str
    column_choices: Mapping[str, str]
    is_unpaired: bool

    @cached_property
    def data(self) -> bytes:
        """Return the file's bytes, which are read once."""
        return read_limited_bytes(self.url, limit_mb=MAX_TABLE_MEGABYTES)

    @cached_property
    def text(self) -> str:
        """Return the file's decoded text."""
        return decode_text(self.data)

    @cached_property
    def _plain_prefix(self) -> str:
        return normalize_heading(self.text[:HEADER_SEARCH_CHARACTERS])

    def find_table(self, required: Set[str], *, literal_quotes: bool = False) -> Table | None:
        """Return the table whose header has all the normalised headings in `required`, if any."""
        if not all(name in self._plain_prefix for name in required):
            return None
        sheet = parse_sheet(
            self.url,
            self.data,
            lambda row: int(required <= {normalize_heading(cell[:40]) for cell in row}),
            literal_quotes=literal_quotes,
        )
        if not sheet:
            return None
        rows = [
            (row_number, row + [""] * (len(sheet.header) - len(row)))
            for row_number, row in sheet.rows
        ]
        for row_number, row in rows:
            if any(UNCLOSED_QUOTE_MARKER in cell for cell in row):
                raise ValueError(f"row {row_number} has a quotation mark that is never closed")
        return Table(sheet.header, rows)

    def iterate_lines(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the number and cells of each line, except blanks and Audacity's frequencies."""
        separator = next((s for s in "\t;" if s in self.text), None)
        for row_number, line in enumerate(map(str.strip, self.text.splitlines()), 1):
            if row_number > MAX_CLIP_COUNT:
                raise ValueError(f"there are more than the limit of {MAX_CLIP_COUNT:,} rows")
            if not line.strip(",;") or line.startswith("\\"):
                continue
            if not separator and re.match(r"[\d.,]+(?<!,) +[\d.,]+( |$)", line):
                cells = line.split(None, 2)
            elif '"' in line:
                rows = split_rows(self.url, line, separator or ",", literal_quotes=True)
                cells = next(rows, (0, [""]))[1]
            else:
                cells = line.split(separator or ",")
            yield (
                row_number,
                [cell.replace(UNCLOSED_QUOTE_MARKER, "").strip().strip('"') for cell in cells],
            )


def normalize_path(path: str) -> str:
    """Return `path` with forward slashes, and without a spreadsheet's escape character."""
    return FORMULA_ESCAPE_PATTERN.sub("", path).replace("\\", "/")


def is_time_pair(cells: list[str]) -> bool:
    """Return whether `cells` are exactly two times."""
    with suppress(ValueError):
        return len(cells) == 2 and None not in map(_parse_seconds, cells)
    return False


def parse_event(row_number: int, start: str, end: str, label: str) -> Event:
    """Parse one row's cells. Raise `ValueError`, naming `row_number`, if they are invalid."""
    if problem := get_cell_error(label):
        raise ValueError(f"the label in row {row_number} {problem}")
    try:
        start_seconds, end_seconds = _parse_seconds(start), _parse_seconds(end)
    except ValueError as error:
        raise ValueError(f"row {row_number}: {error}") from None
    if start_seconds is None or end_seconds is None or end_seconds < start_seconds:
        raise ValueError(f"row {row_number} needs a start, and an end that is not before it")
    return Event(start_seconds, end_seconds, FORMULA_ESCAPE_PATTERN.sub("", label))


def parse_seconds(row_number: int, cell: str) -> float:
    """Parse a cell with a single time or duration, as `parse_event` does."""
    return parse_event(row_number, cell, cell, "").start


def _parse_seconds(cell: str) -> float | None:
    """Parse a time. A comma is a decimal separator, and a negative time is clamped to 0."""
    seconds = durations.parse_seconds(cell.replace(",", ".").removeprefix("-"))
    return 0 if seconds and cell.startswith("-") else seconds
