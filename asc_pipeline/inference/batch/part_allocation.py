"""The choice of a part for new rows. A part holds one month, so that a date filter can skip it."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from asc_pipeline.inference.batch import parts
from asc_pipeline.inference.batch.entries import Entry

MAX_SMALL_PART_BYTES = 1e6

Month = tuple[int, int] | None  # By the recorder's clock; None for recordings without a time


def get_month(start_time: datetime | None) -> Month:
    """Return the (year, month) of a recording's `start_time`."""
    return (start_time.year, start_time.month) if start_time else None


class PartAllocator:
    """Distinct part URLs for the new rows of `directory`, whose stored rows `entries` describe.

    A part of several months, which an earlier release or a corrected clock leaves, does not grow.
    """

    def __init__(self, directory: str, entries: Iterable[Entry]) -> None:
        self._directory = directory
        months_by_part: dict[str, set[Month]] = defaultdict(set)
        for entry in entries:
            months_by_part[entry.part_url].add(get_month(entry.placement.start_time))
        self._small_parts: dict[Month, list[str]] = defaultdict(list)
        for file in parts.list_parts(directory):
            if file.size < MAX_SMALL_PART_BYTES and len(months := months_by_part[file.url]) == 1:
                self._small_parts[months.pop()].append(file.url)

    def allocate_part(self, month: Month) -> str:
        """Return the URL of the oldest unallocated small part of `month`, or else a new URL."""
        small_parts = self._small_parts[month]
        return small_parts.pop(0) if small_parts else parts.create_part_url(self._directory)
