"""Start times and sites from paths, in the forms that recorders write."""

import random
from datetime import datetime, timedelta, timezone

import pytest

from asc_pipeline.datasets.recording_metadata.origins import Origins
from asc_pipeline.schemas.clips import Clip, FileInfo


def resolve_origins(paths):
    origins = Origins().with_neighbours(paths)
    return [origins.resolve_origin(Clip(path, FileInfo(path, 0, "", 0)), None) for path in paths]


def resolve_times(*names):
    origins = resolve_origins([f"/archive/pond/{name}" for name in names])
    return [origin.began and origin.began.isoformat(" ") for origin in origins]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        # AudioMoth
        ("20260501_063000T.WAV", "2026-05-01 06:30:00"),
        ("24F319046037A1B2_20260501_063000.WAV", "2026-05-01 06:30:00"),
        ("19700101_000412.WAV", "1970-01-01 00:04:12"),
        ("5E0BE100.WAV", "2020-01-01 00:00:00+00:00"),
        ("5E0BE100.flac", "2020-01-01 00:00:00+00:00"),
        ("5e0be100.wav", "2020-01-01 00:00:00+00:00"),
        ("pond_5E0BE100.wav", "2020-01-01 00:00:00+00:00"),
        # Song Meter
        ("SMA00001_20210912_130500.wav", "2021-09-12 13:05:00"),
        ("SM301234_0+1_20260501$063000.wav", "2026-05-01 06:30:00"),
        ("S4U01234_20260501_063000_000.wav", "2026-05-01 06:30:00"),
        # Swift and BAR
        ("SwiftOne_20220719_000000_-0400.wav", "2022-07-19 00:00:00-04:00"),
        ("SwiftOne_20220719_000000(-0400).wav", "2022-07-19 00:00:00-04:00"),
        ("SwiftOne_20220719_000000_+0530.wav", "2022-07-19 00:00:00+05:30"),
        (
            "S20210205T035946676+1000_E20210205T055946000+1000_-27.1+153.2.wav",
            "2021-02-05 03:59:46.676000+10:00",
        ),
        ("20210205T035946+1000_REC [-27.3 153.1].flac", "2021-02-05 03:59:46+10:00"),
        # SoundTrap
        ("1234.190805101500.wav", "2019-08-05 10:15:00"),
        ("671399971.200805101500.wav", "2020-08-05 10:15:00"),
        ("reef_1234.190805101500.wav", "2019-08-05 10:15:00"),
        # BirdNET-Pi
        ("2023-04-18-birdnet-16:20:05.wav", "2023-04-18 16:20:05"),
        ("2023-04-18-birdnet-RTSP_1-16_20_05.wav", "2023-04-18 16:20:05"),
        ("Great_Tit-85-2023-04-18-birdnet-16:20:05.mp3", "2023-04-18 16:20:05"),
        # Phones and general forms
        ("2019-08-05 22-15-30.wav", "2019-08-05 22:15:30"),
        ("2026-05-01 06.30.00 PM.flac", "2026-05-01 18:30:00"),
        ("2026-05-01 12.05.00 AM.flac", "2026-05-01 00:05:00"),
        ("2026-05-01 12.05.00 pm.flac", "2026-05-01 12:05:00"),
        ("Audio 2026-05-01 at 6.30.00\u202fPM.m4a", "2026-05-01 18:30:00"),
        ("2026-05-01_0630PM.wav", "2026-05-01 18:30:00"),
        ("20260501_123000_amphibians.wav", "2026-05-01 12:30:00"),
        ("20260501_123000_AM12.wav", "2026-05-01 12:30:00"),
        ("20260501_183000_AM.wav", "2026-05-01 18:30:00"),
        ("20260501_063000_PM3.wav", "2026-05-01 06:30:00"),
        ("2026_05_01_06_30_00.mp3", "2026-05-01 06:30:00"),
        ("2026-05-01_06h30m15s.wav", "2026-05-01 06:30:15"),
        ("01May2026_063000.wav", "2026-05-01 06:30:00"),
        ("20260501T0630.wav", "2026-05-01 06:30:00"),
        ("202605010630.wav", "2026-05-01 06:30:00"),
        ("20260501_063000250.wav", "2026-05-01 06:30:00.250000"),
        ("20260501063000250.wav", "2026-05-01 06:30:00.250000"),
        ("20260501T063000.5-0400.wav", "2026-05-01 06:30:00.500000-04:00"),
        ("2026-05-01T06-30-00-0400.wav", "2026-05-01 06:30:00-04:00"),
        ("2026-05-01T06:30:00+02:00.wav", "2026-05-01 06:30:00+02:00"),
        ("20260501_063000_UTC.wav", "2026-05-01 06:30:00+00:00"),
        ("20260501_063000_UTC-5.wav", "2026-05-01 06:30:00-05:00"),
        # A suffix that is not an offset
        ("20260501_063000-0001.wav", "2026-05-01 06:30:00"),
        ("20260501_063000-070000.wav", "2026-05-01 06:30:00"),
        ("2026-05-01_06.30-0700.wav", "2026-05-01 06:30:00"),
        ("20260501_063000_Zoo.wav", "2026-05-01 06:30:00"),
        # Counters (Zoom, Olympus, Batlogger), and dates whose order is unknown
        ("20260501_0042.flac", None),
        ("ZOOM0001.WAV", None),
        ("190805_0012.MP3", None),
        ("190805-101500.WAV", None),
        ("56780001.WAV", None),
        ("200805101500.wav", None),
        ("01-05-2026_063000.wav", None),
        ("20261301_063000.wav", None),
    ],
)
def test_name_gives_start_time(name, expected):
    assert resolve_times(name) == [expected]


@pytest.mark.parametrize(
    ("numbers", "is_time"),
    [
        (["0600", "0630", "0700"], True),
        (["0000", "0100"], True),
        (["0558", "0559", "0600"], True),
        (["0612", "0712", "0812"], True),
        (["0041", "0042", "0043"], False),
        (["0010", "0020", "0030"], False),
        (["0158", "0159", "0160"], False),
        (["0042", "0117", "0231"], False),
        (["000001", "000002", "000003"], False),
        (["000000", "001000", "002000"], True),
    ],
)
def test_neighbours_distinguish_times_from_counters(numbers, is_time):
    times = resolve_times(*(f"20260501_{number}.wav" for number in numbers))
    assert [time is not None for time in times] == [is_time] * len(numbers)


def test_same_number_on_several_days_is_a_time():
    assert resolve_times("20260501_0542.wav", "20260502_0542.wav")[1] == "2026-05-02 05:42:00"


def test_counter_suffix_is_not_an_offset():
    times = resolve_times("20260501_063000-0099.wav", "20260501_063000-0100.wav")
    assert times == ["2026-05-01 06:30:00"] * 2


def test_hexadecimal_name_is_judged_by_its_neighbours():
    assert resolve_times("5e0be100.wav", "f3a9c012.wav") == [None, None]
    assert resolve_times("60000000.WAV", "60000E10.WAV")[0] == "2021-01-14 08:25:36+00:00"


@pytest.mark.parametrize(
    "name_format",
    ["%Y%m%d_%H%M%S_%z", "x_%Y-%m-%dT%H-%M-%S%z", "%Y-%m-%d %I.%M.%S %p %z", "%d%b%Y %H%M%S%:z"],
)
def test_formatted_time_round_trips(name_format):
    generator = random.Random(0)
    for _ in range(200):
        zone = timezone(timedelta(hours=generator.choice([-11, -3.5, 0, 5.75, 13])))
        expected = datetime.fromtimestamp(generator.randrange(10**6, 2 * 10**9), zone)
        assert resolve_times(f"{expected:{name_format}}.wav") == [expected.isoformat(" ")]


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        (["/x/north/20200426_STUDY", "/x/north/20200427_STUDY"], ["north", "north"]),
        (["/x/north/SwiftOne_2025-02-05", "/x/south/SwiftOne_2025-02-05"], ["north", "south"]),
        (["/x/north/2026/SwiftOne_2026-05-01/Data"], ["north"]),
        (["/x/north/FOLDER01/ZOOM0001"], ["north"]),
        (["s3://bucket/north/", "s3://bucket/north//2026-05-01/"], ["north", "north"]),
        (["/x/pond_2025-02-05", "/x/marsh_2025-02-05/Data"], ["pond", "marsh"]),
        (["/x/n/A_20250205", "/x/n/B_20250305", "/x/s/A_20250205"], ["n", "n", "s"]),
        (["/x/plot_12345678", "/x/2001"], ["plot_12345678", "2001"]),
    ],
)
def test_site_skips_dated_and_empty_directories(directories, expected):
    origins = resolve_origins([f"{directory}/20260501_063000.wav" for directory in directories])
    assert [origin.site for origin in origins] == expected
