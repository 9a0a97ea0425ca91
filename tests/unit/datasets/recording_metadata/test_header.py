"""Start times from the metadata in a file."""

import struct
from datetime import datetime

import pytest

from asc_pipeline.datasets.recording_metadata import header
from asc_pipeline.storage.filesystem import objects
from tests.recorder_files import build_chunk, build_wav


def build_wamd(timestamp):
    fields = {0x00: b"\1\0", 0x10: bytes(20_000), 0x05: timestamp}
    return b"".join(struct.pack("<HI", key, len(value)) + value for key, value in fields.items())


@pytest.mark.parametrize(
    ("chunk_id", "body", "expected"),
    [
        (b"guan", b"Timestamp:2025-12-25 05:00:00-3:00\n", "2025-12-25 05:00:00-03:00"),
        (b"guan", b"Timestamp: 2025-12-25T05:00:00.5Z\r\n\0", "2025-12-25 05:00:00.500000+00:00"),
        (b"guan", b"Timestamp: 2025-12-25 05:00:00 +0530", "2025-12-25 05:00:00+05:30"),
        (
            b"guan",
            b"Note: " + b"x" * 9000 + b"\nTimestamp: 2025-12-25 05:00",
            "2025-12-25 05:00:00",
        ),
        (b"guan", b"Timestamp: 0000-00-00T00:00:00", None),
        (b"wamd", build_wamd(b"2014-04-02 22:59:14-05:00"), "2014-04-02 22:59:14-05:00"),
        (b"wamd", build_wamd(b"2014-04-02 22:59:14.000"), "2014-04-02 22:59:14"),
        (b"LIST", b"Recorded at 06:30:00 01/05/2026 (UTC-3) by", "2026-05-01 06:30:00-03:00"),
        (b"LIST", b"Recorded at 06:30:00 01/05/2026 (UTC+10) by", "2026-05-01 06:30:00+10:00"),
        (b"bext", bytes(320) + b"2026:05:0106-30-00" + bytes(264), "2026-05-01 06:30:00"),
        (b"olym", bytes(38) + b"190805101500190805101600", "2019-08-05 10:15:00"),
    ],
    ids=lambda value: str(value)[-32:],
)
def test_read_start_time_parses_chunk_after_audio(tmp_path, chunk_id, body, expected):
    path = tmp_path / "a.wav"
    path.write_bytes(build_wav([0] * 9000, trailer=build_chunk(chunk_id, body)))
    start_time = header.read_start_time(objects.stat_file(str(path)))
    assert (start_time and start_time.isoformat(" ")) == expected


@pytest.mark.parametrize("start_time", [None, datetime.fromisoformat("2026-05-01T06:30-03:00")])
def test_stamp_round_trips_and_unversioned_stamp_is_outdated(start_time):
    stamp, legacy_stamp = (
        header.encode_stamp(start_time),
        start_time.isoformat() if start_time else "",
    )
    assert header.decode_stamp(stamp) == header.decode_stamp(legacy_stamp) == start_time
    assert header.is_current_stamp(stamp)
    assert not header.is_current_stamp(legacy_stamp)
