"""Reduce a batch directory to observations: one per clip and clock hour, or unreadable file."""

import pandas

from asc_pipeline.inference.batch import parts
from asc_pipeline.prefetch import map_with_prefetch
from asc_pipeline.schemas.health import IngestionLog

KEY_COLUMNS = ["source", "content"]
COLUMN_TYPES = {
    "time": "datetime64[us]",
    **dict.fromkeys(
        ("start", "utc_offset", "seconds", "silent_seconds", "unfamiliar_seconds"), "float64"
    ),
}
ROW_COLUMNS = [*KEY_COLUMNS, "site", "task", "label", *COLUMN_TYPES]
AGGREGATIONS = {
    **dict.fromkeys(("site", "utc_offset"), "first"),
    **dict.fromkeys(("time", "start"), "min"),
    **dict.fromkeys(("seconds", "silent_seconds", "unfamiliar_seconds"), "sum"),
}


def load_observations(directory: str, log: IngestionLog) -> pandas.DataFrame:
    """Return the observations of `directory`, sorted by time. Those without a time are last.

    The columns are `KEY_COLUMNS`, those of `AGGREGATIONS`, and `reason`, which is null unless the
    file is unreadable. `is_time_estimated` is set if `time` is the file's modification time.
    """
    tables = map_with_prefetch(
        lambda file: parts.read_part(file.url, ROW_COLUMNS),
        parts.list_parts(directory),
        threads=4,
        ahead=8,
    )
    frames = [_aggregate_rows(table.to_pandas()) for table in tables if table is not None]
    readable = pandas.concat(frames or [_aggregate_rows(pandas.DataFrame())])
    observations = pandas.concat([readable, _list_unreadable(log, readable)], ignore_index=True)
    observations["is_time_estimated"] = observations["is_time_estimated"].eq(True)
    observations["site"] = observations["site"].fillna("")
    return observations.astype(COLUMN_TYPES).sort_values("time", kind="stable", ignore_index=True)


def _aggregate_rows(rows: pandas.DataFrame) -> pandas.DataFrame:
    rows = rows.reindex(columns=ROW_COLUMNS).astype(COLUMN_TYPES)
    # The rows of events overlap those that cover the analysed time.
    rows = rows[(rows["task"] != "events") | rows["label"].isna()]
    rows = rows.assign(hour=rows["time"].dt.floor("h"))
    groups = rows.groupby([*KEY_COLUMNS, "hour"], dropna=False, sort=False, as_index=False)
    return groups.agg(AGGREGATIONS).drop(columns="hour")


def _list_unreadable(log: IngestionLog, readable: pandas.DataFrame) -> pandas.DataFrame:
    """Return the unreadable files of `log`, except those that a readable file has replaced."""
    files = pandas.DataFrame(
        map(vars, log.unreadable_files.values()),
        columns=["site", "time", "utc_offset", "modified_at", "reason"],
    ).astype({"time": "datetime64[us]", "utc_offset": float, "modified_at": float})
    modified_at = files.pop("modified_at")
    has_time = files["time"].notna()
    if has_time.any():
        same_time = readable[readable["time"].isin(files["time"])]
        known_keys = pandas.concat([same_time, files])[["site", "time"]]
        is_duplicate = known_keys.duplicated().to_numpy()[len(same_time) :]
        files = files[~(is_duplicate & has_time)]
    # A corrupt file loses a time that only its header holds.
    is_estimated = files["time"].isna() & files["site"].isin(
        readable["site"][readable["time"].notna()].unique()
    )
    modification_times = pandas.to_datetime(modified_at[modified_at > 0], unit="s")
    estimated_times = modification_times.reindex(files.index).astype("datetime64[us]")
    return files.assign(
        time=files["time"].mask(is_estimated, estimated_times),
        is_time_estimated=is_estimated,
        seconds=0.0,
    )
