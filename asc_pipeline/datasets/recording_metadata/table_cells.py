"""The start time that a row of a table gives, in one column or in a date and a time column."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta

from asc_pipeline.datasets.recording_metadata.timestamps import (
    NAME_CLOCK_FORMATS,
    AmbiguousDateError,
    ParsedTimestamp,
    find_date,
    normalise_text,
    parse_clock,
    parse_text,
    search_formats,
)
from asc_pipeline.errors import InputError

# Headings without case or punctuation, in order of precedence. Each may end in "utc" or "local".
TIME_HEADINGS = (
    *("datetime", "timestamp", "recordedat", "recordingstart", "recorded", "startdatetime"),
    *("recordingdatetime", "time", "timeofday", "localtime", "eventtime"),
)
DATE_HEADINGS = ("date", "recordingdate", "daterecorded", "eventdate", "localdate")
# Other text, such as "dawn" or a number of seconds, is not a timestamp and is ignored.
TIMESTAMP_LIKE = re.compile(
    r"\d[-/.]\w+[-/.]\d|\d:\d\d|^\d{8}|\d ?[AaPp]\.?[Mm]\b|\d\W*[^\W\d]{3,}\W+\d"
)
CLOCK_TOLERANCE = timedelta(minutes=2)


def resolve_start_time(
    cells: Mapping[str, str], file_name: str, file_time: datetime | None
) -> datetime | None:
    """Return the start time of a row's file, taking from the file what the row lacks.

    Args:
        cells: The row's non-empty cells, by heading without case or punctuation.
        file_name: Supplies a date for a time of day alone, or a time of day for a date alone.
        file_time: The start time from the file's name or header, if it has one.

    Raises:
        InputError: If a cell is ambiguous, or resembles a timestamp and has no supported format.
    """
    time_cells, date_cells = (
        _select_cells(cells, names) for names in (TIME_HEADINGS, DATE_HEADINGS)
    )
    row_date: date | None = None
    for heading, text in time_cells:
        if timestamp := _parse_cell(heading, text, allow_clock=bool(date_cells or row_date)):
            if _has_time_of_day(timestamp, file_time):
                return _apply_heading_zone(timestamp.value, heading)
            row_date = row_date or timestamp.value.date()
        elif clock := parse_clock(text):
            if date_cells and not row_date:
                row_date = _require_datetime(*date_cells[0]).date()
            if row_date:
                return _apply_heading_zone(datetime.combine(row_date, clock), heading)
            if TIMESTAMP_LIKE.search(text):
                start_time = _add_file_date(heading, text, clock, file_name, file_time)
                return start_time and _apply_heading_zone(start_time, heading)
        elif TIMESTAMP_LIKE.search(text):
            raise _make_format_error(heading, text)
    if date_cells and ":" in date_cells[0][1]:  # A date column can hold a full timestamp.
        heading, text = date_cells[0]
        if (value := _require_datetime(heading, text)).time() != time():
            return _apply_heading_zone(value, heading)
    if not file_time and (row_date or date_cells):
        for _, name_clock in search_formats(NAME_CLOCK_FORMATS, normalise_text(file_name)):
            return datetime.combine(
                row_date or _require_datetime(*date_cells[0]), name_clock.time()
            )
    return file_time


def _select_cells(cells: Mapping[str, str], headings: Sequence[str]) -> list[tuple[str, str]]:
    return [
        (heading + suffix, cells[heading + suffix])
        for heading in headings
        for suffix in ("", "utc", "local")
        if heading + suffix in cells
    ]


def _parse_cell(heading: str, text: str, *, allow_clock: bool = False) -> ParsedTimestamp | None:
    """Parse a cell as a date. With `allow_clock`, return None if it is a valid time of day."""
    if allow_clock and parse_clock(text):  # 63000 is 06:30:00 beside a date, not a serial date.
        return None
    try:
        return parse_text(text)
    except AmbiguousDateError:
        raise InputError(
            f"column {heading!r} has {text!r}, where a day could be taken for a month. Write it "
            "with the year first, as in 2026-05-01 06:30."
        ) from None


def _require_datetime(heading: str, text: str) -> datetime:
    if timestamp := _parse_cell(heading, text):
        return timestamp.value
    raise _make_format_error(heading, text)


def _has_time_of_day(timestamp: ParsedTimestamp, file_time: datetime | None) -> bool:
    """Return False for a date alone, which a workbook stores as midnight of the file's date."""
    is_midnight = timestamp.value.time() == time() and not timestamp.value.tzinfo
    is_file_date = file_time is not None and file_time.date() == timestamp.value.date()
    return timestamp.has_clock and not (is_midnight and is_file_date)


def _add_file_date(
    heading: str, text: str, clock: time, file_name: str, file_time: datetime | None
) -> datetime | None:
    """Combine a time of day with the file's date. Without AM or PM, it may be an elapsed time."""
    has_meridiem = text.rstrip(".")[-1] in "Mm"
    file_date = file_time.date() if file_time else find_date(file_name)
    if not file_date and not has_meridiem:
        return None
    if file_date:
        start_time = datetime.combine(file_date, clock)
        if not file_time or has_meridiem:
            return start_time
        if are_clocks_equal(start_time, file_time):
            return file_time
    raise InputError(
        f"column {heading!r} has {text!r} and no date, and the file does not confirm that time. "
        "Add a `date` column, or rename the column if it is not the start time of the file."
    )


def are_clocks_equal(first: datetime, second: datetime) -> bool:
    """Return whether two clock readings are within `CLOCK_TOLERANCE`, ignoring their zones."""
    return abs(first.replace(tzinfo=None) - second.replace(tzinfo=None)) < CLOCK_TOLERANCE


def _apply_heading_zone(value: datetime, heading: str) -> datetime:
    return value.replace(tzinfo=UTC) if heading.endswith("utc") and not value.tzinfo else value


def _make_format_error(heading: str, text: str) -> InputError:
    return InputError(
        f"column {heading!r} has {text!r}, which is not a valid time in a supported format. Write "
        "it with the year first, as in 2026-05-01 06:30 or 2026-05-01 06:30+02:00."
    )
