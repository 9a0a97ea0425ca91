"""The table of reviewed labels, which `asc review` writes and `--labels` reads."""

import re
from functools import partial
from typing import NamedTuple

from pydantic import ConfigDict, TypeAdapter, ValidationError

from asc_pipeline.datasets.tabular import durations
from asc_pipeline.datasets.tabular.cells import FORMULA_ESCAPE_PATTERN, InvalidCell, get_cell_error
from asc_pipeline.datasets.tabular.columns import find_columns, normalize_heading, score_header
from asc_pipeline.datasets.tabular.sheets import UNCLOSED_QUOTE_MARKER, Sheet, read_sheet
from asc_pipeline.errors import InputError
from asc_pipeline.schemas.clips import Event
from asc_pipeline.storage.filesystem import urls

DECISIONS = ("accepted", "corrected", "discarded", "skipped")
CONTENT_HASH = re.compile("[0-9a-f]{32}")
EVENT_LIST = TypeAdapter(
    tuple[Event, ...], config=ConfigDict(allow_inf_nan=False, defer_build=True)
)


class Decision(NamedTuple):
    """One row. A table that a person made needs only the first four columns, or two of them."""

    path: str  # Where the recording was last seen
    start: float | None
    end: float | None
    label: str  # Several are joined by semicolons.
    decision: str = ""
    group: str = ""
    row: int | None = None
    cells: dict[str, str] = {}  # The entire row, by heading
    table_url: str = ""
    content: str = ""  # The hash of the file's bytes when it was reviewed
    fingerprint: str = ""  # Its acoustic signature
    complete_for: tuple[str, ...] = ()  # The classes that the page offered
    events: tuple[Event, ...] | None = None  # Those that the reviewer left
    shown_events: tuple[Event, ...] | None = None  # Those that the page drew

    def get_cell(self, heading: str) -> str:
        """Return the cell under `heading`, ignoring case and punctuation; empty if it has none."""
        if heading in self.cells:
            return self.cells[heading]
        return next(
            (
                cell
                for name, cell in self.cells.items()
                if normalize_heading(name) == normalize_heading(heading)
            ),
            "",
        )

    @property
    def is_reviewed(self) -> bool:
        """Return whether `asc review` wrote the row."""
        return bool(self.get_cell("reviewed_at"))

    @property
    def is_search_match(self) -> bool:
        """Return whether the reviewed item was a match of a similarity search."""
        return self.is_reviewed and self.get_cell("run").startswith("like ")

    @property
    def is_dataset_clip(self) -> bool:
        """Return whether the item was a run's own clip. An archive's items have a confidence."""
        return self.is_reviewed and not self.is_search_match and not self.get_cell("confidence")


def read_decisions(url: str) -> list[Decision]:
    """Return the rows of the table at `url`, in order. It may be any kind that `asc run` reads."""
    display_url, sheet = urls.redact_url(url), read_sheet(url, partial(score_header, chosen={}))
    if not sheet:
        raise InputError(f"{display_url} has no header with a `path` column.")
    rows = list(sheet.rows)
    try:
        columns = find_columns(sheet.header, [row for _, row in rows[:100]], {})
    except ValueError as error:
        raise InputError(f"In {display_url}, {str(error).partition('. ')[0]}.") from None
    if "label" not in columns:
        raise InputError(f"{display_url} has no `label` column.")
    names = list(map(normalize_heading, sheet.header))
    for role in ("decision", "content", "fingerprint", "complete_for", "events", "shown_events"):
        # In a user's own table, a heading such as `content` or `events` means something else.
        if normalize_heading(role) in names and (
            role in ("decision", "complete_for") or "decision" in names
        ):
            columns[role] = names.index(normalize_heading(role))
    decisions = []
    for row_number, row in rows:
        try:
            decisions.append(
                _parse_row(sheet, columns, row)._replace(row=row_number, table_url=url)
            )
        except ValueError as error:
            raise InputError(f"{display_url}, row {row_number}: {error}.") from None
    return decisions


def split_labels(cell: str) -> tuple[str, ...]:
    """Split a cell that the review page joined with semicolons."""
    return tuple(filter(None, map(str.strip, cell.split(";"))))


def _parse_row(sheet: Sheet, columns: dict[str, int], raw_cells: list[str]) -> Decision:
    """Parse one row, given each role's column index. Raise `ValueError` if it is invalid."""
    from asc_pipeline.audio.fingerprint_search import is_fingerprint

    row = [
        cell if isinstance(cell, InvalidCell) else FORMULA_ESCAPE_PATTERN.sub("", cell)
        for cell in raw_cells
    ]
    row += [""] * len(sheet.header)
    cells = {role: row[index] for role, index in columns.items()}
    if (
        any(row[len(sheet.header) :])
        or any(UNCLOSED_QUOTE_MARKER in cell for cell in row)
        or any("\n" in cell for cell in row)
    ):
        raise ValueError("it has too many cells, an open quote, or a cell of several lines")
    if (decision := cells.get("decision", "").casefold()) not in ("", *DECISIONS):
        raise ValueError(f"expected the decision to be one of {', '.join(DECISIONS)}")
    for role, cell in cells.items():
        # A reviewer can type `#N/A` as a label. It is then text, and no formula's error.
        is_typed = decision and role in ("label", "complete_for", "group")
        if (problem := get_cell_error(cell)) and (isinstance(cell, InvalidCell) or not is_typed):
            raise ValueError(f"the {role} {problem}")
    start, end, duration = (
        durations.parse_seconds(
            cells[role],
            unit=durations.parse_heading_unit(sheet.header[columns[role]]),
            decimal_comma=sheet.decimal_comma,
        )
        if role in cells
        else None
        for role in ("start", "end", "duration")
    )
    end = end if duration is None else (start or 0) + duration
    if end is not None and end <= (start or 0):
        raise ValueError(f"the end, {end:g} s, is not after the start")
    # A spreadsheet may rewrite a hash as a number. The row's other identifiers then decide.
    content, fingerprint = cells.get("content", "").lower(), cells.get("fingerprint", "")
    return Decision(
        path=cells["path"].replace("\\", "/"),
        start=start,
        end=end,
        label=cells["label"],
        decision=decision,
        group=cells.get("group", ""),
        cells=dict(zip(sheet.header, row, strict=False)),
        content=content if CONTENT_HASH.fullmatch(content) else "",
        fingerprint=fingerprint if is_fingerprint(fingerprint) else "",
        complete_for=split_labels(cells.get("complete_for", "")),
        events=_parse_events(cells, "events"),
        shown_events=_parse_events(cells, "shown_events"),
    )


def _parse_events(cells: dict[str, str], role: str) -> tuple[Event, ...] | None:
    """Parse the JSON list in the cell for `role`. Return None if the cell is empty."""
    if not (cell := cells.get(role)):
        return None
    try:
        events = EVENT_LIST.validate_json(cell)
    except ValidationError:
        events = None
    if events is None or not all(0 <= event.start <= event.end for event in events):
        raise ValueError(
            f'expected `{role}` to be a JSON list such as [[1.5, 2, "owl"]], with '
            f"0 <= start <= end, got {cell[:80]!r}"
        )
    return events
