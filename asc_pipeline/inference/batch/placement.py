"""The site and the start time of a clip's rows."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta, timezone
from typing import NamedTuple, Self

from asc_pipeline.datasets.recording_metadata.clocks import parse_time_zone
from asc_pipeline.datasets.recording_metadata.header import decode_stamp, encode_stamp
from asc_pipeline.datasets.recording_metadata.origins import Origin, Origins
from asc_pipeline.inference.batch.parts import Row
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.keys import digest_bytes

HOUR = timedelta(hours=1)


class Placement(NamedTuple):
    """Where and when a clip's file was recorded, and its table's other columns."""

    site: str | None
    start_time: datetime | None  # Of the file, with a time zone if that is known
    table_columns: Mapping[str, str]
    stamp: str  # The time in the file's header; see `encode_stamp`
    digest: str | None  # Of the other fields, to detect changes

    @classmethod
    def from_values(
        cls, site: str, start_time: datetime | None, table_columns: Mapping[str, str], stamp: str
    ) -> Self:
        """Return a placement with its digest."""
        time_zone = start_time and start_time.tzinfo
        text = f"{site}\0{start_time}\0{time_zone}\0{dict(table_columns)}\0{stamp}"
        digest = digest_bytes(text.encode(errors="replace"))[:16]
        return cls(site, start_time, table_columns, stamp, digest)

    @classmethod
    def from_clip(cls, clip: Clip, stamp: str, origins: Origins) -> Self:
        """Return the placement that `origins` derives from the clip's table, path and `stamp`."""
        origin = origins.resolve_origin(clip, decode_stamp(stamp))
        return cls.from_values(origin.site, origin.began, clip.extra_columns, stamp)

    @classmethod
    def from_row(cls, row: Row) -> Self:
        """Return the placement that a stored row was written with."""
        start_time = row["time"] and row["time"] - timedelta(seconds=row["start"] or 0)
        if start_time and row["utc_offset"] is not None:
            start_time = start_time.replace(tzinfo=timezone(row["utc_offset"] * HOUR))
            start_time = start_time.astimezone(
                parse_time_zone(row["clock_zone"]) or start_time.tzinfo
            )
        table_columns = dict(row["columns"] or ())
        return cls(row["site"], start_time, table_columns, row["stamp"] or "", row["origin"])

    @property
    def origin(self) -> Origin:
        """Return the site and the start time."""
        return Origin(self.site or "", self.start_time)

    def get_columns(self, offset_seconds: float | None) -> Row:
        """Return the columns of a row that starts `offset_seconds` into the file."""
        return {
            "site": self.site,
            **self.origin.get_time_columns(offset_seconds or 0),
            "columns": list(self.table_columns.items()),
            "stamp": self.stamp,
            "origin": self.digest,
        }


def select_stamp(stamps: Iterable[str]) -> str:
    """Return the first of `stamps` that has a time. A conversion usually drops the header."""
    return encode_stamp(next(filter(None, map(decode_stamp, stamps)), None))
