"""Start times in file names, and the evidence of neighbouring names that tells them from counters.

A series is the set of files at one site whose names have the same text before the timestamp.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from asc_pipeline.datasets.recording_metadata.sites import strip_date_directories
from asc_pipeline.datasets.recording_metadata.timestamps import (
    NAME_FORMATS,
    SHORT_YEAR_TIMESTAMP,
    build_datetime,
    normalise_text,
    search_formats,
)
from asc_pipeline.errors import InputError

SeriesKey = tuple[str, str]  # The site's directory, and the prefix of the name

# Early AudioMoth firmware names a file by its Unix time in hexadecimal.
HEXADECIMAL_NAME = re.compile(r"(?:.*[_ -](?=[0-9A-F]{8}))?([0-9A-Fa-f]{8})T?\.\w+")
HEXADECIMAL_RANGE = range(0x5000_0000, 0x7000_0000)  # 2012 to 2029
NUMBERED_NAME = re.compile(
    r"(?<!\d)((?:19|20)\d\d[-_.]?\d\d[-_.]?\d\d)[-_ .,]{1,3}(\d{6}|\d{4})(?!\d)(?:-(\d{4})(?!\d))?"
)
# A counter's last two digits are below 60 in ten independent names with a probability under 1%.
MIN_IRREGULAR_TIME_COUNT = 10
DIRECTIVE_PATTERNS = {
    "Y": r"\d{4}",
    "j": r"\d{3}",
    "b": "[A-Za-z]{3}",
    "p": "[APap][Mm]",
    "z": r"Z|[+-]\d\d:?\d\d",
}


class NameEvidence(NamedTuple):
    """What the names of a listing show about each series. The default is no evidence."""

    clock_series: frozenset[SeriesKey] = frozenset()  # Four digits after the date are HHMM.
    counter_series: frozenset[SeriesKey] = frozenset()  # Six digits after the date are a counter.
    suffix_series: frozenset[SeriesKey] = frozenset()  # A suffix such as -0400 is a counter.
    hexadecimal_directories: frozenset[str] = frozenset()  # Eight digits are a Unix time.
    hash_directories: frozenset[str] = frozenset()  # Eight hexadecimal digits are an identifier.


def collect_name_evidence(paths: Iterable[str]) -> NameEvidence:
    """Classify the numbers in the names of `paths` as times or counters, for each series."""
    numbers: dict[tuple[SeriesKey, int], set[tuple[str, int]]] = defaultdict(set)
    suffix_series: set[SeriesKey] = set()
    hexadecimal_directories: set[str] = set()
    hash_directories: set[str] = set()
    for path in paths:
        directory, name = _split_path(path)
        if match := NUMBERED_NAME.search(name):
            series = (directory, name[: match.start()])
            numbers[series, len(match[2])].add((match[1], int(match[2])))
            if match[3] and match[3][2:] not in ("00", "30"):
                suffix_series.add(series)
        elif (match := HEXADECIMAL_NAME.fullmatch(name)) and not match[1].isdigit():
            is_time = int(match[1], 16) in HEXADECIMAL_RANGE
            if is_time or match[1].islower():
                (hexadecimal_directories if is_time else hash_directories).add(directory)
    return NameEvidence(
        frozenset(key for (key, width), rows in numbers.items() if width == 4 and _is_clock(rows)),
        frozenset(key for (key, width), rows in numbers.items() if width == 6 and _is_count(rows)),
        frozenset(suffix_series),
        frozenset(hexadecimal_directories),
        frozenset(hash_directories),
    )


def parse_file_name(path: str, evidence: NameEvidence) -> datetime | None:
    """Return the start time in the last component of `path`, or None if it has no certain one."""
    directory, name = _split_path(path)
    for match, start_time in search_formats(NAME_FORMATS, name):
        fields, series = match.groupdict(), (directory, name[: match.start()])
        if "separator" not in fields:
            return start_time
        is_marked = "T" in fields["separator"] or fields["meridiem"]
        is_range = not fields["second"] and not is_marked
        if (fields["zone"] or "").startswith("-") and (
            is_range or series in evidence.suffix_series
        ):
            start_time = start_time.replace(tzinfo=None)  # As in 0630-0700, or 063000-0100
        if is_marked or start_time.tzinfo or "clock_separator" in fields:
            return start_time
        if fields["second"]:
            if series not in evidence.counter_series:
                return start_time
        elif series in evidence.clock_series or not (
            fields["separator"] or _is_short_year_timestamp(match[0])
        ):
            return start_time
    return _parse_hexadecimal_name(directory, name, evidence)


def check_time_pattern(time_pattern: str) -> None:
    """Raise `InputError` unless `time_pattern` has a full date and only supported directives."""
    directives = re.findall("%(.)", time_pattern)
    codes = set(directives)
    if len(directives) > len(codes):
        raise InputError("--time-pattern may use each code once. It can match part of a path.")
    has_date = codes & {"Y", "y"} and ("j" in codes or ("d" in codes and codes & {"m", "b"}))
    if not (has_date and codes <= set("YymdjbHIMSpz")):
        raise InputError(
            "Expected --time-pattern to give the date, with %Y %y %m %b %d %j %H %I %p %M %S "
            f"or %z, as in '%d-%m-%Y_%H%M'. Got {time_pattern!r}."
        )


def parse_with_pattern(path: str, time_pattern: str) -> datetime | None:
    """Return the last match of the `strptime` pattern in `path`, or None if it is not valid."""
    if matches := _compile_time_pattern(time_pattern).findall(path):
        with suppress(ValueError):
            return datetime.strptime(matches[-1], time_pattern)
    return None


def _split_path(path: str) -> tuple[str, str]:
    directory, _, name = path.rpartition("/")
    return strip_date_directories(directory, None), normalise_text(name)


def _is_clock(dated_numbers: set[tuple[str, int]]) -> bool:
    """Return whether the (date, four-digit number) pairs of a series are evidently HHMM times."""
    numbers = sorted({number for _, number in dated_numbers})
    if len(dated_numbers) < 2 or not 100 <= numbers[-1] < 2400:
        return False
    if any(number % 100 >= 60 for number in numbers):
        return False
    steps = _get_steps([number // 100 * 60 + number % 100 for number in numbers])
    crosses_hour = numbers[0] // 100 != numbers[-1] // 100
    is_round = all(number % 5 == 0 for number in numbers)
    repeats_daily = len(dated_numbers) >= 2 * len(numbers) and 1 not in steps
    is_periodic = len(set(steps)) == 1 and (len(steps) > 1 or steps == [1])
    is_numerous = len(numbers) >= MIN_IRREGULAR_TIME_COUNT
    return is_round or repeats_daily or (crosses_hour and (is_periodic or is_numerous))


def _is_count(dated_numbers: set[tuple[str, int]]) -> bool:
    """Return whether six-digit numbers are mostly consecutive, and all below 01:00:00."""
    numbers = sorted({number for _, number in dated_numbers})
    steps = _get_steps(numbers)
    return numbers[-1] < 10_000 and len(steps) > 1 and steps.count(1) > len(steps) / 2


def _get_steps(numbers: Sequence[int]) -> list[int]:
    return [following - previous for previous, following in pairwise(numbers)]


def _is_short_year_timestamp(digits: str) -> bool:
    """Return whether YYYYmmddHHMM digits are also valid as yymmddHHMMSS."""
    if match := re.fullmatch(SHORT_YEAR_TIMESTAMP, digits):
        with suppress(ValueError):
            return bool(build_datetime(match.groupdict()))
    return False


def _parse_hexadecimal_name(directory: str, name: str, evidence: NameEvidence) -> datetime | None:
    match = HEXADECIMAL_NAME.fullmatch(name)
    if not match or directory in evidence.hash_directories:
        return None
    # Eight decimal digits may be a serial number and a counter, as a Batlogger writes them.
    if match[1].isdigit() and directory not in evidence.hexadecimal_directories:
        return None
    unix_seconds = int(match[1], 16)
    return datetime.fromtimestamp(unix_seconds, UTC) if unix_seconds in HEXADECIMAL_RANGE else None


@cache
def _compile_time_pattern(time_pattern: str) -> re.Pattern[str]:
    pattern = "".join(
        f"(?:{DIRECTIVE_PATTERNS.get(token, r'\d\d')})" if index % 2 else re.escape(token)
        for index, token in enumerate(re.split("%(.)", time_pattern))
    )
    return re.compile(rf"(?<!\d){pattern}(?!\d)")
