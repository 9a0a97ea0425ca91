"""The site and start time of a recording."""

import struct

import pytest

from asc_pipeline import InputError
from asc_pipeline.datasets.recording_metadata.header import read_start_time
from asc_pipeline.datasets.recording_metadata.origins import Origins
from asc_pipeline.schemas.clips import Clip, FileInfo
from asc_pipeline.storage.filesystem import objects
from tests.scenes import write_tone


def resolve_origin(path, extra_columns=None, **options):
    site, start_time = Origins(**options).resolve_origin(
        Clip(path, FileInfo(path, 0, "", 0), extra_columns=extra_columns or {}), None
    )
    return site, start_time and start_time.isoformat()


@pytest.mark.parametrize(
    ("path", "options", "expected_time"),
    [
        ("/x/pond/20260501_063000.WAV", {}, "2026-05-01T06:30:00"),
        (
            "/x/pond/Data/S4A0123_20260501$063000.wav",
            {"clock_zone": "Europe/Paris"},
            "2026-05-01T06:30:00+02:00",
        ),
        ("/x/pond/2026-05/2026-05-01T06-30-00Z.flac", {}, "2026-05-01T06:30:00+00:00"),
        ("/x/pond/2026/05/01/Data/20260501_063000.WAV", {}, "2026-05-01T06:30:00"),
        ("/x/pond/2026/20260501_063000.WAV", {}, "2026-05-01T06:30:00"),
        ("/x/pond/5E0BE100.WAV", {}, "2020-01-01T00:00:00+00:00"),
        ("/x/pond/01-05-2026_0630.wav", {}, None),
        ("/x/pond/01-05-2026_0630.wav", {"time_pattern": "%d-%m-%Y_%H%M"}, "2026-05-01T06:30:00"),
        ("/x/pond_7.wav", {"site_pattern": r"/(\w+)_\d"}, None),
    ],
)
def test_site_and_start_time_are_parsed_from_path(path, options, expected_time):
    assert resolve_origin(path, **options) == ("pond", expected_time)


def test_table_cells_take_precedence_over_path():
    cells = {"Site": "marsh", "date": "2026-06-02", "time": "6:15"}
    assert resolve_origin("/x/20260501_063000.WAV", cells) == ("marsh", "2026-06-02T06:15:00")
    assert resolve_origin("/2001/a.wav", {"time": "2026/5/1 6:30"}) == (
        "2001",
        "2026-05-01T06:30:00",
    )


def test_time_pattern_with_repeated_code_is_refused():
    with pytest.raises(InputError, match="each code once"):
        resolve_origin("/x/a.wav", time_pattern="%Y/%Y%m%d")


def test_ambiguous_day_and_month_are_refused():
    with pytest.raises(InputError, match="a day could be taken for a month"):
        resolve_origin("/x/a.wav", {"timestamp": "02/06/2026 06:15"})


@pytest.mark.parametrize(
    ("chunk_id", "body", "expected_time"),
    [
        (
            b"guan",
            b"GUANO|Version: 1.0\nTimestamp: 2026-05-01T06:30:00-04:00\n",
            "2026-05-01T06:30:00-04:00",
        ),
        (b"bext", bytes(320) + b"2026-05-0106:30:00" + bytes(264), "2026-05-01T06:30:00"),
        (
            b"LIST",
            b"INFOICMT....Recorded at 06:30:00 01/05/2026 (UTC+5:30) by",
            "2026-05-01T06:30:00+05:30",
        ),
    ],
)
def test_read_start_time_finds_chunk_after_audio(tmp_path, chunk_id, body, expected_time):
    path = write_tone(tmp_path / "a.wav", "low", 0)
    path.write_bytes(path.read_bytes() + chunk_id + struct.pack("<I", len(body)) + body)
    assert read_start_time(objects.stat_file(str(path))).isoformat() == expected_time


def test_read_start_time_parses_real_audiomoth_file(real_data_directory):
    start_time = read_start_time(
        objects.stat_file(str(real_data_directory / "formats/opensoundscape/metadata.wav"))
    )
    assert start_time.isoformat() == "2020-04-04T10:25:00+00:00"
