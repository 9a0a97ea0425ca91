"""The grammar of timestamps, and the tables of formats for file names, table cells and metadata.

Every format is a regular expression over the same named groups, which `build_datetime` converts.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from typing import NamedTuple

Fields = Mapping[str, str | None]

MONTH_NAMES = "january february march april may june july august september october november december"  # noqa: E501 # fmt: skip
MONTH_NUMBERS = {
    spelling: month_number
    for month_number, name in enumerate(MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3])
} | {"sept": 9}
SPREADSHEET_EPOCH = datetime(1899, 12, 30)

YEAR = r"(?P<year>(?:19|20)\d\d)"
MONTH_NAME = rf"(?P<month>(?i:{'|'.join(MONTH_NUMBERS)}))\.?"
ORDINAL_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
MERIDIEM = r"(?:[ _-]?(?P<meridiem>[AaPp])\.?[Mm](?![A-Za-z\d])\.?)"
COMPACT_DATE = rf"{YEAR}(?P<month>\d\d)(?P<day>\d\d)"
SHORT_YEAR_TIMESTAMP = "".join(
    rf"(?P<{name}>\d\d)" for name in ("year", "month", "day", "hour", "minute", "second")
)
COMPACT_CLOCK = (
    r"(?P<hour>\d\d)(?P<minute>\d\d)"
    r"(?:(?P<second>\d\d)(?:\.?(?P<fraction>(?<=\.)\d{1,9}|\d{3}|\d{6}))?)?(?!\d)"
    rf"{MERIDIEM}?"
)
# In a name, a one-digit hour needs a colon, an "h" or AM/PM: `_1_02` is more often a counter.
NAME_CLOCK = (
    r"(?P<hour>\d\d|\d(?=[:h]|[-_.\d]+ ?[AaPp][Mm]))(?P<clock_separator>[-_.:h])(?P<minute>\d\d)"
    r"(?:(?:(?P=clock_separator)|m)(?P<second>\d\d)(?:\.(?P<fraction>\d{1,9}))?s?)?(?!\d)"
    rf"{MERIDIEM}?"
)
TEXT_CLOCK = (
    r"(?P<hour>\d\d?)(?:[:.h-](?P<minute>\d\d)"
    r"(?:[:.m-](?P<second>\d\d)(?:[.,](?P<fraction>\d+))?s?)?|(?= ?[AaPp]\.?[Mm]))"
    rf"{MERIDIEM}?"
)
# Only offsets that are in use match, so that a suffix such as -0001 is not an offset.
NAME_OFFSET = (
    r"\+(?:0\d|1[0-4])[:_-]?(?:00|30|45)|-(?:0\d|1[0-2])[:_-]?00|-0[239][:_-]?30"
    r"|(?:UTC|GMT)[+-]\d\d?(?::?\d\d)?"
)
NAME_ZONE = rf"(?:[_ ]?[(\[]?(?P<zone>(?:{NAME_OFFSET})(?!\d)|(?:UTC|(?<=\d)Z)(?![A-Za-z])))?"
TEXT_ZONE = r"(?: ?\(?(?P<zone>(?:UTC|GMT)? ?[+-]\d\d?(?::?\d\d?)?|Z|UTC|GMT)\)?)?"

NAMED_MONTH_DATES = (
    rf"{YEAR}[-_ /]?{MONTH_NAME}[-_ /]?{ORDINAL_DAY}",
    rf"{ORDINAL_DAY}\.?[-_ /]?{MONTH_NAME},?[-_ /]?{YEAR}",
    rf"{MONTH_NAME}[-_ ]{ORDINAL_DAY},?[-_ ]{YEAR}",
)
NAME_DATES = (
    r"(?P<year>19[7-9]\d|20\d\d)(?P<date_separator>[-_.]?)(?P<month>\d\d)"
    r"(?P=date_separator)(?P<day>\d\d)",
    *NAMED_MONTH_DATES,
)
# "$" is a Song Meter's mark of a GPS-synchronised clock; "-birdnet-" is BirdNET-Pi's infix.
NAME_SEPARATOR = r"(?P<separator>-birdnet-(?:RTSP_\d+-)?| at |[-_T$ .,]{0,3})"
TEXT_DATES = (
    rf"{YEAR}[-/.:] ?(?P<month>\d\d?)[-/.:] ?(?P<day>\d\d?)",
    COMPACT_DATE,
    *NAMED_MONTH_DATES,
    # Both orders match; `parse_text` accepts the text only if they give one valid date.
    rf"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.]{YEAR}",
    rf"(?P<month>\d\d?)[-/.](?P<day>\d\d?)[-/.]{YEAR}",
)
WEEKDAY = r"(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"


def compile_formats(*patterns: str) -> tuple[re.Pattern[str], ...]:
    """Compile the patterns of one table, with ASCII digits only."""
    return tuple(re.compile(pattern, re.ASCII) for pattern in patterns)


# In order of precedence; searched for in a file name.
NAME_FORMATS = compile_formats(
    rf"(?:^|[_ -]|ST)\d{{3,}}\.{SHORT_YEAR_TIMESTAMP}(?!\d)",  # SoundTrap: serial.yymmddHHMMSS
    *(
        rf"(?<!\d){date_pattern}{NAME_SEPARATOR}{clock_pattern}{NAME_ZONE}"
        for date_pattern in NAME_DATES
        for clock_pattern in (COMPACT_CLOCK, NAME_CLOCK)
    ),
)
NAME_DATE_FORMATS = compile_formats(*(rf"(?<!\d){pattern}(?!\d)" for pattern in NAME_DATES))
NAME_CLOCK_FORMATS = compile_formats(rf"(?<!\d)(?<!\d[-_.:]){NAME_CLOCK}(?![-_.:]\d)")
# Matched against an entire cell or metadata value.
TEXT_FORMATS = compile_formats(
    *(
        rf"{WEEKDAY}{date_pattern}(?:(?:[T_ -]|, | at |(?<=\d{{8}})){clock_pattern}{TEXT_ZONE})?"
        for date_pattern in TEXT_DATES
        for clock_pattern in (TEXT_CLOCK, COMPACT_CLOCK)
    ),
    r"(?P<serial_days>[2-6]\d{4}(?:[.,]\d+)?)",  # A spreadsheet's date, from 1954 to 2091
    r"(?P<unix_seconds>1\d{9}(?:\.\d+)?)",
    r"(?P<unix_milliseconds>1\d{12})",
)
CLOCK_FORMATS = compile_formats(
    r"(?P<serial_days>0[.,]\d{3,}|0[.,](?:5|25|75))",  # A spreadsheet's fraction of a day
    rf"(?:(?:1899-12-3[01]|1900-01-0[01])[T ])?{TEXT_CLOCK}{TEXT_ZONE}",
    rf"(?P<hour>\d\d??)(?P<minute>\d\d)(?P<second>\d\d)?{MERIDIEM}?{TEXT_ZONE}",
)


class AmbiguousDateError(ValueError):
    """The day and the month of a date can be read in either order."""


class ParsedTimestamp(NamedTuple):
    """A parsed timestamp, and whether its text included a time of day."""

    value: datetime  # Timezone-aware if the text has a UTC offset
    has_clock: bool  # False for a date alone, whose `value` is midnight


def build_datetime(fields: Fields) -> datetime:
    """Convert the named groups of a format to a datetime. Raise ValueError if they are invalid."""
    if serial_days := fields.get("serial_days"):
        days = float(serial_days.replace(",", "."))
        return SPREADSHEET_EPOCH + timedelta(seconds=round(days * 86_400))
    if unix_seconds := fields.get("unix_seconds"):
        return datetime.fromtimestamp(float(unix_seconds), UTC)
    if unix_milliseconds := fields.get("unix_milliseconds"):
        return datetime.fromtimestamp(int(unix_milliseconds) / 1000, UTC)
    year, month, day = (fields.get(name) or "1" for name in ("year", "month", "day"))
    hour, minute, second = (int(fields.get(name) or 0) for name in ("hour", "minute", "second"))
    if (meridiem := fields.get("meridiem")) and hour <= 12:
        hour = hour % 12 + 12 * (meridiem in "Pp")
    return datetime(
        int(year) + (2000 if len(year) == 2 else 0),
        MONTH_NUMBERS.get(month.lower()) or int(month),
        int(day),
        hour,
        minute,
        second,
        int((fields.get("fraction") or "")[:6].ljust(6, "0")),
        parse_utc_offset(zone) if (zone := fields.get("zone")) else None,
    )


def parse_utc_offset(text: str) -> timezone:
    """Parse Z, UTC, +02:00, -0400, -3:00 or UTC+5:30. Raise ValueError for any other text."""
    match = re.fullmatch(r"(?:UTC|GMT|Z)? ?(?:([+-])(\d\d??)(?:[:_-](\d\d?)|(\d\d))?)?", text)
    if not match:
        raise ValueError(f"expected a UTC offset, got {text!r}")
    offset = timedelta(hours=int(match[2] or 0), minutes=int(match[3] or match[4] or 0))
    return timezone(-offset if match[1] == "-" else offset)


def search_formats(
    formats: Iterable[re.Pattern[str]], text: str
) -> Iterator[tuple[re.Match[str], datetime]]:
    """Yield each valid match in `text` with its value, by format and then from left to right."""
    for pattern in formats:
        position = 0
        while match := pattern.search(text, position):
            position = match.start() + 1
            with suppress(ValueError):
                yield match, build_datetime(match.groupdict())


def parse_text(text: str) -> ParsedTimestamp | None:
    """Parse an entire cell or metadata value as a date, with or without a time of day.

    Return None if no format matches. Raise `AmbiguousDateError` for a date such as 01/02/2026.
    """
    candidates = {
        ParsedTimestamp(value, _has_clock(fields))
        for fields, value in _match_formats(TEXT_FORMATS, text)
    }
    if len(candidates) > 1:
        raise AmbiguousDateError(text)
    return next(iter(candidates), None)


def parse_clock(text: str) -> time | None:
    """Parse an entire cell as a time of day, with its UTC offset. Return None if it is not one."""
    return next((value.timetz() for _, value in _match_formats(CLOCK_FORMATS, text)), None)


def find_date(name: str) -> date | None:
    """Return the first valid date in a file name, or None."""
    return next((value.date() for _, value in search_formats(NAME_DATE_FORMATS, name)), None)


def normalise_text(text: str) -> str:
    """Replace full-width digits, typographic spaces and dashes by their ASCII equivalents."""
    if not text.isascii():
        text = re.sub("[\u2010-\u2013\u2212]", "-", unicodedata.normalize("NFKC", text))
    return " ".join(text.split())


def _match_formats(
    formats: Iterable[re.Pattern[str]], text: str
) -> Iterator[tuple[Fields, datetime]]:
    """Yield the named groups and the value for each format that matches all of `text`."""
    text = normalise_text(text)
    for pattern in formats:
        if match := pattern.fullmatch(text):
            with suppress(ValueError):
                yield match.groupdict(), build_datetime(match.groupdict())


def _has_clock(fields: Fields) -> bool:
    if serial_days := fields.get("serial_days"):
        return not serial_days.isdigit()
    return any(fields.get(name) for name in ("hour", "unix_seconds", "unix_milliseconds"))
