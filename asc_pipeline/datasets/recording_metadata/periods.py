"""The period of recording time that `--since` and `--until` select."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Self

from asc_pipeline.datasets.recording_metadata.timestamps import parse_text
from asc_pipeline.errors import InputError

TimeBound = str | date | datetime | None

DAY = timedelta(days=1)
MIN_UTC_OFFSET, MAX_UTC_OFFSET = timedelta(hours=-12), timedelta(hours=14)
SERIAL_NUMBER = re.compile(r"\d{5}(?:[.,]\d+)?")  # A date in a spreadsheet, but a typo in an option


@dataclass(frozen=True)
class Period:
    """A half-open interval of start times. It is false if it has no bound.

    A bound without a UTC offset is a reading of each recorder's clock. A bound with one is an
    instant, and a time without an offset is then taken to be in the bound's zone.

    Attributes:
        start: The first time that is included.
        end: The first time that is excluded.
    """

    start: datetime | None = None
    end: datetime | None = None

    @classmethod
    def from_bounds(cls, since: TimeBound, until: TimeBound) -> Self:
        """Parse `since` and `until`. A date alone includes that entire day.

        Raises:
            InputError: If a bound is not a date or a time, or the period is empty.
        """
        start = _parse_bound("--since", since, date_offset=timedelta())
        end = _parse_bound("--until", until, date_offset=DAY)
        if start and end and bool(start.tzinfo) != bool(end.tzinfo):
            raise InputError(
                "Expected a UTC offset in both --since and --until, or in neither. "
                f"Got {since} and {until}."
            )
        if start and end and start >= end:
            raise InputError(f"Expected --since to be before --until, got {since} and {until}.")
        return cls(start, end)

    def __bool__(self) -> bool:
        return bool(self.start or self.end)

    def __str__(self) -> str:
        return " ".join(f"{name} {value}" for name, value in self.format_options())

    @property
    def has_zone(self) -> bool:
        """Return whether the bounds are instants, and not clock readings."""
        return any(bound and bound.tzinfo for bound in (self.start, self.end))

    @property
    def has_ended(self) -> bool:
        """Return whether the period excludes a recording that starts now."""
        return bool(self.end and not _is_before(datetime.now().astimezone(), self.end))

    def format_options(self) -> tuple[tuple[str, str], ...]:
        """Return the (name, value) of the command-line options that give this period."""
        return tuple(
            (name, _format_bound(bound, date_offset))
            for name, bound, date_offset in (
                ("--since", self.start, timedelta()),
                ("--until", self.end, DAY),
            )
            if bound
        )

    def contains_time(self, start_time: datetime) -> bool:
        """Return whether a recording that starts at `start_time` is in the period."""
        return not (self.start and _is_before(start_time, self.start)) and not (
            self.end and not _is_before(start_time, self.end)
        )

    def contains_interval(self, start: datetime, end: datetime) -> bool:
        """Return whether every time from `start` up to `end` is in the period."""
        return self.contains_time(start) and self.contains_time(end - timedelta.resolution)

    def overlaps_interval(self, start: datetime, end: datetime) -> bool:
        """Return whether any time from `start` up to `end` is in the period."""
        return not (self.start and _is_before(end - timedelta.resolution, self.start)) and not (
            self.end and not _is_before(start, self.end)
        )

    def to_clock_period(self, margin: timedelta = timedelta()) -> Period:
        """Return the clock readings that are within `margin` of the period in some time zone."""

        def get_reading(
            bound: datetime | None, shift: timedelta, offset: timedelta
        ) -> datetime | None:
            if not bound:
                return None
            if (bound_offset := bound.utcoffset()) is not None:
                shift += offset - bound_offset
            return bound.replace(tzinfo=None) + shift

        return Period(
            get_reading(self.start, -margin, MIN_UTC_OFFSET),
            get_reading(self.end, margin, MAX_UTC_OFFSET),
        )


def format_time_bound(bound: TimeBound) -> str | None:
    """Return `bound` as text that `Period.from_bounds` parses to the same value."""
    return bound.isoformat() if isinstance(bound, date) else bound


def _parse_bound(option_name: str, bound: TimeBound, date_offset: timedelta) -> datetime | None:
    if bound is None:
        return None
    text = str(format_time_bound(bound))
    with suppress(ValueError):
        if not SERIAL_NUMBER.fullmatch(text) and (timestamp := parse_text(text)):
            return timestamp.value + (timedelta() if timestamp.has_clock else date_offset)
    raise InputError(
        f"Expected {option_name} as a date or a time, such as 2026-05-01, 2026-05-01T06:30 or "
        f"2026-05-01T06:30+02:00. Got {bound!r}."
    )


def _format_bound(bound: datetime, date_offset: timedelta) -> str:
    is_date = not bound.tzinfo and bound.time() == datetime.min.time()
    return (bound - date_offset).date().isoformat() if is_date else bound.isoformat()


def _is_before(time: datetime, bound: datetime) -> bool:
    """Compare instants if both have a UTC offset, and otherwise clock readings."""
    if time.tzinfo and bound.tzinfo:
        return time < bound
    return time.replace(tzinfo=None) < bound.replace(tzinfo=None)
