"""The bounds of a period, and the dates that directories give."""

from datetime import date, datetime

import pytest

from asc_pipeline.datasets.recording_metadata.path_dates import parse_directory_date
from asc_pipeline.datasets.recording_metadata.periods import Period
from asc_pipeline.errors import InputError


@pytest.mark.parametrize(
    ("since", "until", "start_time", "expected"),
    [
        ("2026-05-01", None, "2026-05-01T00:00", True),
        ("2026-05-01", None, "2026-04-30T23:59:59", False),
        ("2026-05-01", "2026-05-01", "2026-05-01T23:59:59.5", True),
        (None, date(2026, 5, 1), "2026-05-02T00:00", False),
        (None, "2026-05-01T06:30", "2026-05-01T06:30", False),
        (None, datetime(2026, 5, 1), "2026-05-01T00:00", False),
        ("2026-05-01", None, "2026-05-01T00:30+10:00", True),  # A clock reading
        ("2026-05-01T00:00Z", None, "2026-05-01T00:30+10:00", False),  # An instant
        ("2026-05-01T00:00Z", None, "2026-04-30T20:00-04:00", True),
        ("2026-05-01T00:00-04:00", None, "2026-05-01T00:30", True),  # In the bound's zone
    ],
)
def test_contains_time(since, until, start_time, expected):
    period = Period.from_bounds(since, until)
    assert period.contains_time(datetime.fromisoformat(start_time)) is expected
    options = dict(period.format_options())
    assert Period.from_bounds(options.get("--since"), options.get("--until")) == period


@pytest.mark.parametrize(
    ("since", "until"),
    [
        *(
            (text, None)
            for text in ("", "yesterday", "2026-02-30", "01/02/2026", "2026", "2026-05")
        ),
        ("45000", None),  # A table's cell could be a spreadsheet's date.
        ("2026-05-02", "2026-05-01"),
        ("2026-05-01", "2026-05-02T00:00Z"),
    ],
)
def test_from_bounds_rejects_invalid_period(since, until):
    with pytest.raises(InputError, match="--since"):
        Period.from_bounds(since, until)


@pytest.mark.parametrize(
    ("directory", "expected_day_count"),
    [
        *((name, 1) for name in ("2026/05/01", "2026/5/1", "2026-05-01", "20260501", "2026-05/01")),
        *((name, 1) for name in ("date=2026-05-01", "year=2026/month=05/day=01")),
        *((name, 31) for name in ("2026/05", "2026-05", "202605", "year=2026/month=5")),
    ],
)
def test_parse_directory_date_gives_day_or_month(directory, expected_day_count):
    start, end = parse_directory_date(f"s3://bucket/pond/{directory}")
    assert (start, (end - start).days) == (datetime(2026, 5, 1), expected_day_count)


@pytest.mark.parametrize(
    "name", ["2026", "2026/13", "20260501_STUDY", "pond_2026-05-01", "200105", "01-05-2026"]
)
def test_parse_directory_date_ignores_other_names(name):
    assert parse_directory_date(f"/archive/{name}") is None
