"""The choice of the dated directories that a listing for a period can skip."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from asc_pipeline.datasets.recording_metadata.clocks import is_implausible
from asc_pipeline.datasets.recording_metadata.path_dates import (
    DateInterval,
    find_directory_date,
    parse_directory_date,
    parse_year_name,
)
from asc_pipeline.datasets.recording_metadata.periods import DAY, Period
from asc_pipeline.storage.filesystem import objects, urls


@dataclass
class DateFilter:
    """The directories that may hold recordings of `clock_period`, whose bounds have no zone.

    It is a `DirectoryFilter` that records the directories that it rejects.
    """

    clock_period: Period
    rejected_urls: set[str] = field(default_factory=set)
    _has_year_children: dict[str, bool] = field(default_factory=dict)  # By directory URL

    def accepts_directory(self, directory_url: str) -> bool:
        """Return False if the directory is named for a date outside the period."""
        interval = self._get_interval(directory_url)
        if interval and not self.clock_period.overlaps_interval(*interval):
            self.rejected_urls.add(urls.redact_url(directory_url))
            return False
        return True

    def accepts_subtree(self, directory_url: str) -> bool:
        """Return whether an accepted directory is a day, or is entirely in the period."""
        if not (interval := self._get_interval(directory_url)):
            return False
        return interval.end - interval.start <= DAY or self.clock_period.contains_interval(
            *interval
        )

    def has_rejected_below(self, directory_url: str) -> bool:
        """Return whether the listing skipped a directory below `directory_url`."""
        prefix = f"{urls.redact_url(directory_url).rstrip('/')}/"
        return any(url.startswith(prefix) for url in self.rejected_urls)

    def is_in_rejected_directory(self, file_url: str) -> bool:
        """Return whether the listing skipped a directory above `file_url`."""
        while file_url := file_url.rpartition("/")[0]:
            if file_url in self.rejected_urls:
                return True
        return False

    def _get_interval(self, directory_url: str) -> DateInterval | None:
        year_interval = parse_year_name(urls.get_name(directory_url))
        if year_interval and self._are_children_years(urls.get_parent(directory_url)):
            return year_interval
        return parse_directory_date(directory_url)

    def _are_children_years(self, parent_url: str) -> bool:
        """Return whether names such as 2001 are years, and not numbered sites.

        They are if none is in the future, and one overlaps the period.
        """
        if parent_url not in self._has_year_children:
            years = list(filter(None, map(parse_year_name, objects.list_names(parent_url))))
            self._has_year_children[parent_url] = all(
                year.start <= datetime.now() for year in years
            ) and any(self.clock_period.overlaps_interval(*year) for year in years)
        return self._has_year_children[parent_url]


def measure_date_mismatch(clock_times: Iterable[tuple[str, datetime]]) -> timedelta:
    """Return the longest time by which a (URL, clock reading) is outside its directory's date."""
    mismatch = timedelta()
    for file_url, clock_time in clock_times:
        interval = find_directory_date(urls.get_parent(file_url))
        if interval and not is_implausible(clock_time):
            reading = clock_time.replace(tzinfo=None)
            last_time = interval.end - timedelta.resolution
            mismatch = max(mismatch, interval.start - reading, reading - last_time)
    return mismatch
