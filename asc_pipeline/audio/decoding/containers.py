"""Compares the sizes that a file's header declares with the file's contents.

Decoders do not: they read what they can, and do not report the rest.
"""

import mmap
import re
import struct
import zlib
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

MIN_STREAMED_SIZE = 0x7FFF_0000  # Programs that write to a pipe declare about 2 or 4 GB.
OGG_START, FLAC_START = b"OggS\0\2" + bytes(8), b"fLaC\0\0\0\x22"
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class WavData(NamedTuple):
    """The offset and declared size of a WAV file's data chunk."""

    start: int
    declared_size: int  # Bytes


class ContainerLayout(NamedTuple):
    """How a file's bytes are arranged."""

    byte_ranges: list[tuple[int, int]]  # Of each concatenated file, or of the only one
    present_fraction: float = 1  # Of the declared audio, as far as sizes show
    needs_ffmpeg: bool = False  # Whether libsndfile would misread it, or not read all of it
    wav: WavData | None = None
    has_exact_length: bool = False  # Whether an MP3 declares its length, and has a matching size


def inspect_container(path: Path) -> ContainerLayout:
    """Read a file's structure from its content, ignoring its name."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if _is_wav(content, 0):
            return _inspect_wav(content)
        if content[:4] == b"OggS":
            return _inspect_ogg(content)
        if content[:4] == b"fLaC":
            starts = _find_occurrences(content, FLAC_START)
            return ContainerLayout(
                _split_byte_ranges(starts, len(content)), needs_ffmpeg=bool(starts)
            )
        if content[:3] == b"ID3" or content[0] == 0xFF:  # libsndfile may stop early in an MP3.
            return _inspect_mp3(content)
        return ContainerLayout([(0, len(content))])


def _inspect_mp3(content: mmap.mmap) -> ContainerLayout:
    """Compare an MP3's size with its Xing or Info frame, the only source of a declared size."""
    tag_size = sum(byte << 7 * index for index, byte in enumerate(content[6:10][::-1]))
    start = 10 + tag_size if content[:3] == b"ID3" else 0
    xing = re.search(
        rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)", content[start : start + 64], re.DOTALL
    )
    present_size, declared_size = len(content) - start, int.from_bytes(xing[1]) if xing else 0
    present_fraction = present_size / declared_size if present_size < 0.99 * declared_size else 1
    return ContainerLayout(
        [(0, len(content))],
        present_fraction,
        needs_ffmpeg=True,
        has_exact_length=present_size < 1.05 * declared_size,
    )


def _is_wav(content: mmap.mmap, offset: int) -> bool:
    return (
        content[offset : offset + 4] in (b"RIFF", b"RF64")
        and content[offset + 8 : offset + 12] == b"WAVE"
    )


def _inspect_wav(content: mmap.mmap) -> ContainerLayout:
    """Find concatenated files, truncation, and audio after the declared end of a WAV file."""
    offset, file_size, starts, wav = 12, len(content), [], None
    while offset + 8 <= file_size:
        chunk_id, declared_size = struct.unpack_from("<4sI", content, offset)
        if chunk_id == b"data" and content[:4] == b"RF64" and content[12:16] == b"ds64":
            declared_size = int.from_bytes(content[28:36], "little")
        if wav and _is_wav(content, offset):
            starts.append(offset)
            offset += 12
            continue
        if chunk_id == b"data" and not wav:
            wav = WavData(offset + 8, declared_size)
        elif wav and not re.fullmatch(rb"[\w ]{4}", chunk_id):
            break
        offset += 8 + declared_size + declared_size % 2
    if starts or not wav:
        return ContainerLayout(_split_byte_ranges(starts, file_size), needs_ffmpeg=bool(starts))
    present_size, end = file_size - wav.start, wav.start + wav.declared_size
    if present_size < wav.declared_size:
        return ContainerLayout(
            [(0, file_size)],
            present_size / wav.declared_size if wav.declared_size < MIN_STREAMED_SIZE else 1,
        )
    chunk = re.match(rb"\0?(?:ID3|TAG|[\w ]{4}(.{4}))", content[end : end + 9], re.DOTALL)
    has_trailing_chunk = chunk and int.from_bytes(chunk[1] or b"", "little") <= file_size - end
    # Audio continues past the declared end when a recorder loses power.
    has_undeclared_audio = not has_trailing_chunk and (
        file_size - end > 1024 or wav.declared_size == 0 < present_size
    )
    return ContainerLayout([(0, file_size)], needs_ffmpeg=has_undeclared_audio, wav=wav)


def _inspect_ogg(content: mmap.mmap) -> ContainerLayout:
    """Find chained streams and corrupt pages.

    libsndfile reads only the first stream, and skips a corrupt page without preserving time.
    """
    offset, starts, stream_count, is_in_stream_headers = 0, [], 0, True
    while content[offset : offset + 4] == b"OggS" and offset + 27 <= len(content):
        body_offset = offset + 27 + content[offset + 26]
        end = body_offset + sum(content[offset + 27 : body_offset])
        if not _is_valid_ogg_page(content[offset:end]):
            break
        is_first_page = bool(content[offset + 5] & 2)
        if (
            is_first_page and not is_in_stream_headers
        ):  # Streams that play together begin on adjacent pages.
            starts.append(offset)
        offset, stream_count, is_in_stream_headers = (
            end,
            stream_count + is_first_page,
            is_first_page,
        )
    starts += (
        [start for start in _find_occurrences(content, OGG_START) if start > offset]
        if offset < len(content)
        else []
    )
    is_truncated = (
        offset < len(content)
        and content.find(b"OggS", offset + 1) < 0
        and content[offset : offset + 1] == b"O"
    )
    return ContainerLayout(
        _split_byte_ranges(starts, len(content)),
        0.99 if is_truncated else 1,
        offset < len(content) or stream_count > 1,
    )


def _is_valid_ogg_page(page: bytes) -> bool:
    """Verify Ogg's checksum: zlib's, with the bits of every byte reversed and no inversions."""
    mirrored = (page[:22] + bytes(4) + page[26:]).translate(REVERSED_BITS)
    checksum = zlib.crc32(mirrored, 0xFFFF_FFFF) ^ 0xFFFF_FFFF
    return checksum.to_bytes(4).translate(REVERSED_BITS) == page[22:26]


def _find_occurrences(content: mmap.mmap, marker: bytes) -> list[int]:
    """Return every offset of `marker`, except 0."""
    offsets, offset = [], 0
    while (offset := content.find(marker, offset + 1)) > 0:
        offsets.append(offset)
    return offsets


def _split_byte_ranges(starts: list[int], file_size: int) -> list[tuple[int, int]]:
    return list(pairwise([0, *starts, file_size]))


def parse_present_fraction(log: str) -> float:
    """Return the present fraction of an AIFF, AU, CAF or Wave64 file, from libsndfile's log."""
    mismatch = re.search(
        r"(?:SSND|Riff size|riff|Data Size +|data) : (\d+) \(should be (\d+)\)", log
    )
    declared_size, present_size = map(int, mismatch.groups()) if mismatch else (1, 1)
    return (
        1
        if MIN_STREAMED_SIZE <= declared_size < 2**32
        else min(1, present_size / max(1, declared_size))
    )
