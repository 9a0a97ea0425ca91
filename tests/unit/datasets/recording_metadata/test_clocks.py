"""Clock corrections, implausible times, and row times across a daylight-saving change."""

from datetime import datetime

import pytest

from asc_pipeline import InputError
from asc_pipeline.datasets.recording_metadata.origins import Origins
from asc_pipeline.schemas.clips import Clip, FileInfo

RESET = "pond=1970-01-01T00:00/2026-05-01T06:30"


def resolve_origin(origins, path):
    return origins.resolve_origin(Clip(path, FileInfo(path, 0, "", 0)), None)


@pytest.mark.parametrize(
    ("corrections", "path", "expected"),
    [
        (["pond=+1h30m"], "/pond/20260501_063000.wav", "2026-05-01 08:00:00+02:00"),
        (["pond=+1h"], "/marsh/20260501_063000.wav", "2026-05-01 06:30:00+02:00"),
        (["pond=-90s", "*=+1d"], "/pond/20260501_063000.wav", "2026-05-01 06:28:30+02:00"),
        (["pond=-90s", "*=+1d"], "/marsh/20260501_063000.wav", "2026-05-02 06:30:00+02:00"),
        (
            ["pond/Data2=+1h", "pond=+2h"],
            "/pond/Data2/20260501_063000.wav",
            "2026-05-01 07:30:00+02:00",
        ),
        ([RESET], "/pond/19700102_010000.wav", "2026-05-02 07:30:00+02:00"),
        ([RESET], "/pond/20260401_063000.wav", "2026-04-01 06:30:00+02:00"),
    ],
)
def test_correction_shifts_only_matching_recordings(corrections, path, expected):
    origins = Origins(clock_zone="Europe/Paris", clock_corrections=corrections)
    assert resolve_origin(origins, path).began.isoformat(" ") == expected


def test_reference_correction_adds_elapsed_time_across_daylight_saving_change():
    origins = Origins(None, None, "Europe/Paris", ["pond=1970-01-01T00:00/2026-03-28T12:00"])
    start_time = resolve_origin(origins, "/pond/19700102_000000.wav").began
    assert start_time.isoformat(" ") == "2026-03-29 13:00:00+02:00"


@pytest.mark.parametrize("text", ["pond", "+1h", "pond=1h", "pond=+1", "pond=1970-01-01/soon"])
def test_invalid_correction_is_refused(text):
    with pytest.raises(InputError, match="--clock-correction"):
        Origins(clock_corrections=[text])


@pytest.mark.parametrize(
    ("date", "note_count"), [("19700101", 1), ("20000101", 1), ("20990101", 1), ("20240501", 0)]
)
def test_get_notes_reports_implausible_time(date, note_count):
    notes = Origins().diagnose_origins([resolve_origin(Origins(), f"/pond/{date}_000000.wav")])
    assert ["--clock-correction 'pond=" in note for note in notes] == [True] * note_count


def test_get_notes_reports_correction_of_unknown_site():
    origins = Origins(clock_corrections=["pnod=+1h"])
    (note,) = origins.diagnose_origins([resolve_origin(origins, "/pond/20240501_000000.wav")])
    assert "pnod" in note


@pytest.mark.parametrize(
    ("name", "expected_time", "expected_offset"),
    [("20260329_013000", "2026-03-29 04:30", 2), ("20261025_013000", "2026-10-25 02:30", 1)],
)
def test_get_time_columns_adds_offset_in_utc(name, expected_time, expected_offset):
    origin = resolve_origin(Origins(clock_zone="Europe/Paris"), f"/pond/{name}.wav")
    assert origin.get_time_columns(7200) == {
        "time": datetime.fromisoformat(expected_time),
        "utc_offset": expected_offset,
        "clock_zone": "Europe/Paris",
    }
