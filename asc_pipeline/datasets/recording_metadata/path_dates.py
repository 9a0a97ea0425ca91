"""The day or month that a path gives for its recordings, which is known without reading them."""

import re
from contextlib import suppress
from datetime import datetime, time
from functools import lru_cache
from typing import NamedTuple

from asc_pipeline.datasets.recording_metadata.periods import DAY
from asc_pipeline.datasets.recording_metadata.sites import DIRECTORY_CACHE_SIZE
from asc_pipeline.datasets.recording_metadata.timestamps import YEAR, compile_formats, find_date
from asc_pipeline.storage.filesystem import urls

# A date with other text, as in 20200426_STUDY, names a deployment that lasts longer than that day.
DIRECTORY_FORMATS = compile_formats(
    rf"/(?:\w+=)?{YEAR}(?P<separator>[-_.]?)(?P<month>\d\d)(?P=separator)(?P<day>\d\d)$",
    rf"/(?:year=)?{YEAR}/(?:month=)?(?P<month>\d\d?)(?:/(?:day=)?(?P<day>\d\d?))?$",
    rf"/(?:\w+=)?{YEAR}[-_](?P<month>\d\d)(?:/(?:day=)?(?P<day>\d\d?))?$",
    # Before 2013, six digits are also a valid yymmdd.
    r"/(?P<year>201[3-9]|20[2-9]\d)(?P<month>\d\d)(?:/(?P<day>\d\d))?$",
)
YEAR_DIRECTORY = re.compile(rf"(?:year=)?{YEAR}", re.ASCII)


class DateInterval(NamedTuple):
    """A day, a month or a year, as clock readings from `start` up to `end`."""

    start: datetime
    end: datetime


def parse_directory_date(directory: str) -> DateInterval | None:
    """Return the day or month that the last components of `directory` name, or None."""
    for pattern in DIRECTORY_FORMATS:
        if match := pattern.search(directory):
            with suppress(ValueError):
                start = datetime(int(match["year"]), int(match["month"]), int(match["day"] or 1))
                end = start + DAY if match["day"] else (start + 31 * DAY).replace(day=1)
                return DateInterval(start, end)
    return None


def parse_year_name(name: str) -> DateInterval | None:
    """Return the year that a directory's `name` may be, or None. A site can have such a name."""
    if not (match := YEAR_DIRECTORY.fullmatch(name)):
        return None
    year = int(match["year"])
    return DateInterval(datetime(year, 1, 1), datetime(year + 1, 1, 1))


@lru_cache(DIRECTORY_CACHE_SIZE)
def find_directory_date(directory: str) -> DateInterval | None:
    """Return the date of the innermost dated directory, from `directory` upwards, or None."""
    while directory and not (interval := parse_directory_date(directory)):
        directory = directory.rpartition("/")[0]
    return interval if directory else None


def find_name_date(file_url: str) -> DateInterval | None:
    """Return the day in a file's name, or None."""
    if not (day := find_date(urls.get_name(file_url))):
        return None
    start = datetime.combine(day, time.min)
    return DateInterval(start, start + DAY)


def find_path_date(file_url: str) -> DateInterval | None:
    """Return the day in a file's name, or else the date of its directory, or None."""
    return find_name_date(file_url) or find_directory_date(urls.get_parent(file_url))
