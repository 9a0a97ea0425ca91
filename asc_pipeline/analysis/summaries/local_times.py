"""Convert the rows of a batch directory to local time. Durations are always added in UTC."""

from datetime import tzinfo

import numpy as np
import pandas

# Every UTC offset and every daylight-saving change in use is a multiple of this.
INTERVAL_SECONDS = 900
SECOND = np.timedelta64(1_000_000, "us")


def get_file_start_times(rows: pandas.DataFrame) -> pandas.Series:
    """Return, for each row, its `time` less its `start`: the clock reading at the file's start."""
    return (rows["time"] - _to_timedelta(rows["start"])).dt.round("ms")


def assign_clock_zone(rows: pandas.DataFrame, clock_zone: tzinfo) -> pandas.DataFrame:
    """Give the rows without a `utc_offset` the one that `clock_zone` had when their file began.

    The `time` of such a row is the file's start plus elapsed seconds, so it has that offset even
    after a daylight-saving change. A reading that occurs twice is taken as the first.
    """
    is_naive = rows["time"].notna() & rows["utc_offset"].isna()
    start_times = get_file_start_times(rows[is_naive])
    offset_hours = {
        start_time: offset.total_seconds() / 3600
        for start_time in start_times.unique()
        if (offset := clock_zone.utcoffset(start_time.to_pydatetime())) is not None
    }
    return rows.assign(
        utc_offset=rows["utc_offset"].fillna(start_times.map(offset_hours).astype(float)),
        clock_zone=rows["clock_zone"].mask(is_naive, getattr(clock_zone, "key", None)),
    )


def split_by_local_hour(rows: pandas.DataFrame, output_zone: tzinfo | None) -> pandas.DataFrame:
    """Split rows so that each is within one local hour, and set `time` to a time in that hour.

    The local time is that of `output_zone`, or else of the row's `clock_zone` or `utc_offset`.
    """
    rows = _split_at_intervals(rows.assign(time=rows["time"] - _get_utc_offsets(rows)))
    utc_times = rows["time"].dt.tz_localize("UTC")
    if output_zone:
        return rows.assign(time=utc_times.dt.tz_convert(output_zone).dt.tz_localize(None))
    local_times = rows["time"] + _get_utc_offsets(rows)
    for zone_name, zone_times in utc_times.groupby(rows["clock_zone"]):
        local_times[zone_times.index] = zone_times.dt.tz_convert(zone_name).dt.tz_localize(None)
    return rows.assign(time=local_times)


def _get_utc_offsets(rows: pandas.DataFrame) -> pandas.Series:
    return _to_timedelta(rows["utc_offset"] * 3600)


def _to_timedelta(seconds: pandas.Series) -> pandas.Series:
    """Convert seconds to microsecond resolution, with 0 for a missing value."""
    return (seconds.fillna(0) * 1e6).round().astype("int64").astype("timedelta64[us]")


def _split_at_intervals(rows: pandas.DataFrame) -> pandas.DataFrame:
    """Split each row at the multiples of `INTERVAL_SECONDS`, and apportion its durations."""
    start_times = rows["time"].to_numpy("datetime64[us]")
    durations = rows["seconds"].to_numpy(float)
    # Seconds from the start of the row's first interval
    starts = np.nan_to_num((start_times - start_times.astype("datetime64[h]")) / SECOND)
    starts %= INTERVAL_SECONDS
    interval_counts = np.ceil((starts + durations) / INTERVAL_SECONDS).clip(1)
    interval_counts = np.where(np.isnat(start_times), 1, interval_counts).astype(int)
    row_indices = np.repeat(np.arange(len(rows)), interval_counts)
    first_indices = np.repeat(interval_counts.cumsum() - interval_counts, interval_counts)
    shifts = (np.arange(len(row_indices)) - first_indices) * INTERVAL_SECONDS
    starts, durations = starts[row_indices] - shifts, durations[row_indices]
    overlaps = (starts + durations).clip(max=INTERVAL_SECONDS) - starts.clip(0)
    is_split = interval_counts[row_indices] > 1
    fractions = np.divide(overlaps, durations, out=np.ones(len(overlaps)), where=is_split)
    split_rows = rows.iloc[row_indices].reset_index(drop=True)
    scaled = {name: split_rows[name] * fractions for name in rows if name.endswith("seconds")}
    return split_rows.assign(time=start_times[row_indices] + shifts * SECOND, **scaled)
