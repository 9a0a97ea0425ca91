"""Parse durations and offsets in cells, and their units in headings."""

import re
import unicodedata

from asc_pipeline.schemas.base import Seconds

SECONDS_PER_HOUR = 3600.0
SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "μs", "microseconds"), 1e-6),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), SECONDS_PER_HOUR),
}
# A column in one of these units cannot be converted to seconds without a rate.
INDEX_UNITS = {"sample", "samples", "frame", "frames", "index", "idx"}
DATE_PATTERN = re.compile(r"(?!0+\.)\d{1,4}[-/.]\d\d?[-/.]\d{2,4}\b|\d{4}-\d\d-\d\dT")


def split_heading(heading: str) -> list[str]:
    """Return the words of `heading` in lower case: `startTime (s)` gives start, time, s."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", heading))
    return re.findall(r"[^\W_]+", spaced.casefold())


def parse_heading_unit(heading: str) -> Seconds:
    """Return the length in seconds of the unit that `heading` names, or 1 if it names none.

    Raises:
        ValueError: The heading counts samples or frames.
    """
    # In `t_min` and `xmin`, `min` is a minimum and not minutes.
    words = split_heading(re.sub(r"(?i)^[tx][\W_]*min", "", heading))
    if index_units := INDEX_UNITS.intersection(words):
        raise ValueError(
            f"the column {heading!r} counts {min(index_units)}; give its times in seconds"
        )
    if re.search(r"(?i)\bh+:m+\b(?!:)", heading):
        return SECONDS_PER_HOUR
    units = {SECONDS_PER_UNIT[word] for word in words if word in SECONDS_PER_UNIT}
    if len(units) == 1:
        return units.pop()
    has_millisecond_suffix = re.fullmatch(r"\w*?(ms|millis\w*)", "".join(words))
    return 1e-3 if has_millisecond_suffix and not units else 1


def parse_seconds(text: str, *, unit: Seconds = 1, decimal_comma: bool = False) -> Seconds | None:
    """Parse `90`, `1.5`, `1,5`, `1500 ms`, `1:30` or `00:01:30.5`. An empty cell gives None.

    Args:
        text: The cell.
        unit: The seconds in one unit of the column. In hours, `1:30` is hours and minutes.
        decimal_comma: Whether the table's locale uses a comma as its decimal separator.

    Raises:
        ValueError: The text is not a time, or its separator could mark thousands.
    """
    if not text:
        return None
    thousands_separator = r"\." if decimal_comma else ","
    if re.fullmatch(rf"[1-9]\d{{0,2}}{thousands_separator}\d{{3}}", text):
        raise ValueError(f"the time {text} could be in thousands; write it another way")
    digits = unicodedata.normalize("NFKC", text)
    unit_match = re.fullmatch(r"(.*\d) ?([^\W\d]+)", digits)
    if unit_match and unit_match[2].lower() in SECONDS_PER_UNIT:
        digits, unit = unit_match[1], SECONDS_PER_UNIT[unit_match[2].lower()]
    # A separator marks thousands if it is a space, or if the other separator follows it.
    digits = re.sub(r"( |,(?=.*\.)|\.(?=.*,))(?=\d{3})", "", digits).replace(",", ".")
    if not re.fullmatch(r"(\d+:){0,2}(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?", digits):
        raise ValueError(f"expected a time in seconds, or as H:MM:SS, got {text!r}")
    clock_fields = digits.split(":")
    total = sum(float(field) * 60**power for power, field in enumerate(reversed(clock_fields)))
    if len(clock_fields) > 1:
        is_hours_and_minutes = len(clock_fields) == 2 and unit == SECONDS_PER_HOUR
        unit = 60 if is_hours_and_minutes else 1
    return round(total * unit, 6)
