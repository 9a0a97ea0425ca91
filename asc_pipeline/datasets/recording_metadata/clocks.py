"""Time zones of recorders' clocks, corrections of wrong clocks, and detection of unset clocks."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from typing import NamedTuple
from zoneinfo import ZoneInfo

from asc_pipeline.datasets.recording_metadata.timestamps import parse_text, parse_utc_offset
from asc_pipeline.errors import InputError
from asc_pipeline.formatting import format_count, format_names
from asc_pipeline.schemas.diagnostics import Diagnostic

UNIT_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
SHIFT = re.compile(r"[+-](?:\d{1,5}(?:\.\d+)?[dhms])+")
# A reference reading applies to one run of a clock: after a reset to 1970, not to the years before.
MAX_REFERENCE_DISTANCE = timedelta(days=2 * 365)
# Unset clocks start from 1970 (Unix), 1980 (FAT) or 2000 (real-time clock chips).
MIN_PLAUSIBLE_YEAR, RESET_YEAR = 1982, 2000
FUTURE_TOLERANCE = timedelta(days=2)


class ClockCorrection(NamedTuple):
    """A shift that is added to the clock readings of one site."""

    site: str  # A site, "*" for every site, or a part of the path that contains a slash
    shift: timedelta
    reference_time: datetime | None  # The wrong reading from which `shift` was computed

    def apply(self, clock_time: datetime) -> datetime:
        """Return the true time, in the zone of `clock_time`.

        The time since a reference reading is elapsed time, so it is added in UTC.
        """
        if not self.reference_time or not (zone := clock_time.tzinfo):
            return clock_time + self.shift
        elapsed = clock_time.replace(tzinfo=None) - self.reference_time
        true_reference = (self.reference_time + self.shift).replace(tzinfo=zone)
        return (true_reference.astimezone(UTC) + elapsed).astimezone(zone)

    def get_distance(self, clock_time: datetime) -> timedelta:
        """Return the time from the reference reading, or the maximum if there is no reference."""
        if not self.reference_time:
            return MAX_REFERENCE_DISTANCE
        return abs(clock_time.replace(tzinfo=None) - self.reference_time)


def parse_time_zone(name: str | None) -> ZoneInfo | timezone | None:
    """Parse a name such as Europe/Paris, or a fixed offset such as +02:00 or UTC-5."""
    if not name:
        return None
    try:
        return parse_utc_offset(name) if re.match(r"(?:UTC|GMT)?[+-]", name) else ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise InputError(
            f"Expected a time zone such as Europe/Paris, UTC or +02:00, got {name!r}."
        ) from None


def parse_clock_correction(text: str) -> ClockCorrection:
    """Parse `SITE=+1h30m` or `SITE=CLOCK_TIME/TRUE_TIME`. Raise `InputError` for other text."""
    site, _, value = (part.strip() for part in text.rpartition("="))
    if site and SHIFT.fullmatch(value):
        terms = re.findall(r"([\d.]+)(\w)", value)
        shift = timedelta(seconds=sum(float(size) * UNIT_SECONDS[unit] for size, unit in terms))
        return ClockCorrection(site, -shift if value[0] == "-" else shift, None)
    with suppress(ValueError):
        wrong, true = map(parse_text, value.split("/"))
        if site and wrong and true and not (wrong.value.tzinfo or true.value.tzinfo):
            return ClockCorrection(site, true.value - wrong.value, wrong.value)
    raise InputError(
        "Expected --clock-correction as SITE=SHIFT (pond=+1h30m, pond=-2d) or as "
        "SITE=CLOCK_TIME/TRUE_TIME without UTC offsets (pond=1970-01-01T00:00/2026-05-01T06:30), "
        f"got {text!r}."
    )


def select_correction(
    corrections: Iterable[ClockCorrection], site: str, path: str, clock_time: datetime
) -> ClockCorrection | None:
    """Return the most specific correction for a recording, and of those the nearest, or None."""
    candidates = [
        correction
        for correction in corrections
        if correction.site in (site, "*")
        or ("/" in correction.site and f"/{correction.site.strip('/')}/" in f"{path}/")
        if correction.get_distance(clock_time) <= MAX_REFERENCE_DISTANCE
    ]
    return min(
        reversed(candidates),
        key=lambda item: (item.site == "*", "/" not in item.site, item.get_distance(clock_time)),
        default=None,
    )


def is_implausible(clock_time: datetime) -> bool:
    """Return whether a reading is in the future, or typical of a clock that was never set."""
    return (
        clock_time.year < MIN_PLAUSIBLE_YEAR
        or clock_time.year == RESET_YEAR
        or clock_time.replace(tzinfo=None) > datetime.now() + FUTURE_TOLERANCE
    )


def describe_implausible_times(recordings: Collection[tuple[str, datetime]]) -> list[Diagnostic]:
    """Return a diagnostic if any of the (site, start time) pairs is implausible."""
    implausible = sorted(
        (site, start_time.replace(tzinfo=None))
        for site, start_time in recordings
        if is_implausible(start_time)
    )
    if not implausible:
        return []
    site, start_time = implausible[0]
    sites = list(dict.fromkeys(site for site, _ in implausible))
    recording_count = len(implausible)
    message = (
        f"The start time of {format_count(recording_count, 'recording')} at {format_names(sites)} "
        f"is implausible, such as {start_time:%Y-%m-%d %H:%M}: the clock may not have been set. To "
        f"correct it, predict with --clock-correction '{site}={start_time:%Y-%m-%dT%H:%M:%S}"
        "/TRUE_TIME'."
    )
    return [
        Diagnostic("implausible-start-times", message, recording_count=recording_count, sites=sites)
    ]
