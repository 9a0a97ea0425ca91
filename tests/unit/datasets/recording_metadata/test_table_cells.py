"""Start times from the cells of a table."""

import pytest

from asc_pipeline import InputError
from asc_pipeline.datasets.recording_metadata.origins import Origins
from asc_pipeline.schemas.clips import Clip, FileInfo

TIMED_NAME = "20260501_063000.wav"


def resolve_time(cells, name):
    clip = Clip(name, FileInfo(f"/pond/{name}", 0, "", 0), extra_columns=cells, row=7)
    start_time = Origins().resolve_origin(clip, None).began
    return start_time and start_time.isoformat(" ")


@pytest.mark.parametrize(
    "cells",
    [
        {"datetime": "2026-06-02 6:30 PM"},
        {"Date/Time": "2026/6/2 18:30:00"},
        {"timestamp": "2026:06:02 18:30:00"},
        {"timestamp": "20260602T183000"},
        {"timestamp": "20260602183000"},
        {"datetime": "2 June 2026 18:30"},
        {"datetime": "02-JUN-2026 18:30"},
        {"recorded": "Tuesday, June 2nd, 2026 at 6:30\u202fp.m."},
        {"datetime": "46175.7708333333"},
        {"date": "2026-06-02 18:30"},
        {"date": "2026-06-02", "time": "6:30 PM"},
        {"date": "2026-06-02 00:00:00", "time": "18:30:00"},
        {"date": "Jun 2, 2026", "time": "1830"},
        {"date": "20260602", "time": "183000"},
        {"date": "46175", "time": "0,770833333"},
        {"recorded": "2026-06-02", "time": "18h30"},
    ],
    ids=str,
)
def test_cells_take_precedence_over_name(cells):
    assert resolve_time(cells, TIMED_NAME) == "2026-06-02 18:30:00"


@pytest.mark.parametrize(
    ("cells", "name", "expected"),
    [
        ({"datetime": "2026-05-01"}, TIMED_NAME, "2026-05-01 06:30:00"),
        ({"recorded": "2026-05-01 00:00:00"}, TIMED_NAME, "2026-05-01 06:30:00"),
        ({"date": "01/05/2026"}, TIMED_NAME, "2026-05-01 06:30:00"),
        ({"date": "2026-05-01"}, "pond 06.30.00.wav", "2026-05-01 06:30:00"),
        ({"datetime": "2026-05-01"}, "a.wav", None),
        ({"date": "01/05/2026"}, "a.wav", None),
        ({"date": "2026-05-01", "time": "0:00"}, TIMED_NAME, "2026-05-01 00:00:00"),
        ({"date": "2026-05-01", "time": "63000"}, "a.wav", "2026-05-01 06:30:00"),
        ({"time": "6:30 PM"}, TIMED_NAME, "2026-05-01 18:30:00"),
        ({"time": "18:30"}, "20260501_0042.wav", "2026-05-01 18:30:00"),
        ({"time": "dawn"}, TIMED_NAME, "2026-05-01 06:30:00"),
        ({"time": "12.5"}, TIMED_NAME, "2026-05-01 06:30:00"),
        ({"date": "2026-05-01", "time": "12.25"}, "a.wav", "2026-05-01 12:25:00"),
        ({"datetime": "25/12/2025 05:00"}, "a.wav", "2025-12-25 05:00:00"),
        ({"datetime": "2025-12-25 05:00:00-3:00"}, "a.wav", "2025-12-25 05:00:00-03:00"),
        ({"Timestamp (UTC)": "2025-12-25 05:00"}, "a.wav", "2025-12-25 05:00:00+00:00"),
        ({"timestamp": "1577836800"}, "a.wav", "2020-01-01 00:00:00+00:00"),
    ],
    ids=str,
)
def test_cells_combine_with_name(cells, name, expected):
    assert resolve_time(cells, name) == expected


@pytest.mark.parametrize(
    "cells",
    [
        {"datetime": "02/06/2026 06:15"},
        {"date": "02.06.2026", "time": "06:15"},
        {"datetime": "02-Jun-26 06:15"},
        {"datetime": "2 juin 2026"},
        {"datetime": "2026-02-30 06:15"},
        {"datetime": "2026-06-02 06:15 CST"},
        {"date": "2026-06-02", "time": "25:00"},
        {"date": "spring", "time": "06:15"},
        {"time": "01:30"},
    ],
    ids=str,
)
def test_ambiguous_or_invalid_cell_is_refused(cells):
    with pytest.raises(InputError, match=r"Row 7 .* column '(date|time)"):
        resolve_time(cells, TIMED_NAME)
