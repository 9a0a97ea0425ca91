"""The current time of an archive, and the gap in recordings that each site's schedule allows."""

from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas

from asc_pipeline.datasets.recording_metadata.periods import Period, TimeBound
from asc_pipeline.errors import InputError
from asc_pipeline.schemas.health import IngestionLog, SiteUploads

DAY, WEEK = timedelta(days=1), timedelta(days=7)
MAX_LIVE_DELAY = timedelta(days=7)  # From the newest recording to the update that found it
MIN_GAP = timedelta(hours=26)  # Daily uploads at different hours leave sites up to a day apart.
MIN_IDLE_INTERVAL = timedelta(hours=20)  # A day, less the variation in a nightly job's duration
SCHEDULE_HISTORY = timedelta(days=28)
WEEKLY_CYCLE_HISTORY = timedelta(days=14)  # Contains every weekly gap twice
PHASE_TOLERANCE = timedelta(hours=3)
MIN_UPLOAD_COUNT = 3


class ArchiveClock(NamedTuple):
    """The time at which sites are checked.

    Attributes:
        is_idle: Whether the updates of the last day found no new recording at any site.
    """

    now: datetime
    is_idle: bool = False


def get_end_times(observations: pandas.DataFrame) -> pandas.Series:
    """Return each observation's end: in UTC if its zone is known, otherwise by its own clock."""
    seconds = observations["seconds"] - 3600 * observations["utc_offset"].fillna(0)
    return observations["time"] + pandas.to_timedelta(seconds, unit="s")


def parse_check_time(as_of: TimeBound) -> datetime | None:
    """Return the time that `as_of` names: "now", a time, or the end of a date."""
    if as_of == "now":
        return datetime.now().astimezone()
    try:
        return Period.from_bounds(None, as_of).end
    except InputError:
        raise InputError(
            f"Expected --as-of as now, a date or a time such as 2026-05-01T06:30. Got {as_of!r}."
        ) from None


def resolve_clock(
    observations: pandas.DataFrame, log: IngestionLog, check_time: datetime | None
) -> ArchiveClock | None:
    """Return the clock at `check_time` if given. Return None if no observation has a time.

    An archive that was imported long after it was recorded is checked at the end of its newest
    recording. In a live archive, time also advances with each update that finds no newer one.
    """
    timed = observations[observations["time"].notna()]
    if timed.empty:
        return None
    if check_time:
        # Convert as `get_end_times` does.
        utc_offset = timed["utc_offset"].iloc[-1]
        offset: timedelta | None = None
        if pandas.notna(utc_offset):
            offset = check_time.utcoffset() if check_time.tzinfo else timedelta(hours=utc_offset)
        return ArchiveClock(check_time.replace(tzinfo=None) - (offset or timedelta()))
    newest_time = get_end_times(timed).max().to_pydatetime()
    if not log.updated_at or not log.uploads:
        return ArchiveClock(newest_time)
    last_upload_time = max(uploads.update_times[-1] for uploads in log.uploads.values())
    if last_upload_time.replace(tzinfo=None) - newest_time > MAX_LIVE_DELAY:
        return ArchiveClock(newest_time)
    idle_interval = log.updated_at - last_upload_time
    return ArchiveClock(newest_time + idle_interval, idle_interval >= MIN_IDLE_INTERVAL)


def compute_allowed_gap(
    observations: pandas.DataFrame, uploads: SiteUploads | None, clock: ArchiveClock
) -> timedelta:
    """Return the longest time without a recording that is normal for one site.

    It follows the longest regular gap between the site's `observations`, such as a night or a
    weekend, and the interval between its `uploads`.
    """
    regular_gap = _find_regular_gap(observations)
    allowed_gap = regular_gap + min(regular_gap / 2, DAY)
    if uploads and len(uploads.update_times) >= MIN_UPLOAD_COUNT:
        timestamps = [time.timestamp() for time in uploads.update_times]
        upload_interval = timedelta(seconds=float(np.median(np.diff(timestamps))))
        if upload_interval > 1.5 * DAY:
            allowed_gap = max(allowed_gap, regular_gap + upload_interval + DAY)
    return max(allowed_gap, MIN_IDLE_INTERVAL if clock.is_idle else MIN_GAP)


def _find_regular_gap(observations: pandas.DataFrame) -> timedelta:
    """Return the longest gap that the site's schedule could have after its last recording."""
    last_time = observations["time"].iloc[-1]
    recent = observations[observations["time"] >= last_time - SCHEDULE_HISTORY]
    end_times = recent["time"] + pandas.to_timedelta(recent["seconds"], unit="s")
    gaps = (recent["time"].shift(-1) - end_times).dropna().sort_values(ascending=False)
    history = last_time - recent["time"].iloc[0]
    # Given enough history, a gap that occurred only once was an outage.
    rank = int(history >= WEEKLY_CYCLE_HISTORY)
    if history >= WEEK and len(gaps) > rank and gaps.iloc[rank] > DAY:
        gap_start = end_times[gaps.index[rank]]
        phases = (end_times[gaps.index] - gap_start + PHASE_TOLERANCE) % WEEK
        time_to_gap = (gap_start - last_time + PHASE_TOLERANCE) % WEEK
        if time_to_gap > DAY:  # A weekend does not explain a gap on a Tuesday.
            gaps = gaps[phases > 2 * PHASE_TOLERANCE]
    return gaps.iloc[: rank + 1].iloc[-1].to_pytimedelta() if len(gaps) else timedelta()
