"""Reads a recording's header with range requests: its start time, and how it must be decoded."""

import re
from contextlib import suppress
from datetime import datetime

from asc_pipeline.audio.decoding import headers
from asc_pipeline.datasets.recording_metadata.timestamps import (
    SHORT_YEAR_TIMESTAMP,
    TEXT_CLOCK,
    TEXT_ZONE,
    compile_formats,
    parse_text,
    search_formats,
)
from asc_pipeline.errors import ArchivedError
from asc_pipeline.schemas.clips import FileInfo
from asc_pipeline.storage.filesystem import objects, urls

STAMP_PREFIX = "2|"  # Raise the version when the same header should give another result.
WAMD_TIMESTAMP_ID = 0x05
FILE_START = b""  # In place of a chunk ID: the first block of a file that is not a WAV file
AUDIOMOTH_COMMENT = (
    rf"Recorded at {TEXT_CLOCK} (?P<day>\d\d)/(?P<month>\d\d)/(?P<year>\d{{4}}){TEXT_ZONE}"
)
BWF_ORIGINATION = (
    r"(?s)\A.{320}(?P<year>\d{4})\D(?P<month>\d\d)\D(?P<day>\d\d)"
    r"(?P<hour>\d\d)\D(?P<minute>\d\d)\D(?P<second>\d\d)"
)
# By chunk ID, in order of precedence. None stands for every chunk.
CHUNK_FORMATS = {
    None: compile_formats(AUDIOMOTH_COMMENT),
    b"bext": compile_formats(BWF_ORIGINATION),
    b"olym": compile_formats(rf"(?s)\A.{{38}}{SHORT_YEAR_TIMESTAMP}"),
}


def read_start_time(file: FileInfo) -> datetime | None:
    """Return the start time in the header of `file`, with its UTC offset if given, or None."""
    try:
        reader = _open_reader(file)
        chunks = headers.read_wav_chunks(reader) or {FILE_START: reader.read_block(0)}
    except ArchivedError:  # The file is reported as skipped when its audio is read.
        return None
    timestamp_texts = (
        headers.parse_guano(chunks).get("Timestamp", ""),
        headers.parse_wamd(chunks).get(WAMD_TIMESTAMP_ID, b"").decode("latin-1").strip("\0"),
    )
    for text in timestamp_texts:
        with suppress(ValueError):
            # A zone abbreviation is not unique, so only the clock reading before it is used.
            timestamp = parse_text(text) or parse_text(re.sub(r" [A-Z]{3,5}$", "", text))
            if timestamp and timestamp.has_clock:
                return timestamp.value
    for chunk_id, formats in CHUNK_FORMATS.items():
        chunk_bytes = chunks.get(chunk_id, b"") if chunk_id else b"\n".join(chunks.values())
        for _, start_time in search_formats(formats, chunk_bytes.decode("latin-1")):
            return start_time
    return None


def is_decoding_outdated(file: FileInfo) -> bool:
    """Return whether release 0.2.0 may have decoded `file` to other samples or another rate.

    Return False for a file in cold storage, which cannot be decoded again.
    """
    try:
        return any(headers.find_irregularities(_open_reader(file), urls.get_name(file.url)))
    except ArchivedError:
        return False


def encode_stamp(start_time: datetime | None) -> str:
    """Serialise a result of `read_start_time`, with the version of the header parser."""
    return STAMP_PREFIX + (start_time.isoformat() if start_time else "")


def decode_stamp(stamp: str | None) -> datetime | None:
    """Parse a result of `encode_stamp`, or the unversioned text that release 0.2.0 stored."""
    text = (stamp or "").rpartition("|")[2]
    return datetime.fromisoformat(text) if text else None


def is_current_stamp(stamp: str | None) -> bool:
    """Return whether `stamp` was written by this version of the header parser."""
    return stamp is not None and stamp.startswith(STAMP_PREFIX)


def _open_reader(file: FileInfo) -> headers.RangeReader:
    return headers.RangeReader(
        lambda start, end: objects.read_bytes(file.url, start, end) or b"", file.size
    )
