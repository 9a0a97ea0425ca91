"""Parses WAV, FLAC and AIFF headers from byte ranges, so that a remote file is not downloaded."""

import re
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

BLOCK_BYTES, MAX_CHUNK_COUNT = 8192, 64
MAX_METADATA_BYTES = 1 << 20
TEXT_CHUNK_IDS = (b"guan", b"wamd")  # These are read in full; others only in part.
MIN_CHUNK_PREFIX_BYTES = 1024
WAMD_TIME_EXPANSION_ID = 0x0F
MAX_SAMPLE_RATE, MIN_ULTRASONIC_RATE = 1_000_000, 96_000
MAX_PADDING_BYTES = 1024  # More than this after the declared end of the audio is audio.
AUDIOMOTH_HEADER_BYTES = 488
FLAC_TAIL_BYTES = 1 << 16
FLAC_SYNC = re.compile(rb"\xff[\xf8\xf9]")
FLAC_RATES = (
    0, 88_200, 176_400, 192_000, 8000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000, 96_000
)  # fmt: skip
FLAC_SAMPLE_BITS = (0, 8, 12, None, 16, 20, 24, 32)


class RangeReader:
    """Reads ranges of a file of `size` bytes through `read_range(start, end)`, with read-ahead."""

    def __init__(self, read_range: Callable[[int, int], bytes], size: int) -> None:
        self._read_range, self.size = read_range, size
        self._blocks: dict[int, bytes] = {}

    def read(self, offset: int, length: int) -> bytes:
        """Return `length` bytes from `offset`, or fewer at the end of the file."""
        end = min(self.size, offset + length)
        if offset >= end:
            return b""
        for start, block in self._blocks.items():
            if start <= offset and end <= start + len(block):
                return block[offset - start : end - start]
        block = self._read_range(offset, min(self.size, max(end, offset + BLOCK_BYTES)))
        self._blocks[offset] = block
        return block[:length]

    def read_block(self, offset: int) -> bytes:
        """Return `BLOCK_BYTES` bytes from `offset`."""
        return self.read(offset, BLOCK_BYTES)


class Irregularities(NamedTuple):
    """Properties of a file that general-purpose decoders ignore. Each is falsy if it is absent."""

    triggered_header_size: int = 0  # In bytes, of an AudioMoth file that may have gap markers
    real_sample_rate: int = 0  # Of a time-expanded recording, in Hz
    declared_frame_count: int = 0  # Of a FLAC file that appears to hold more frames than that
    header_patches: tuple[tuple[int, int], ...] = ()  # AIFF: (offset, correct 32-bit value)


def find_irregularities(reader: RangeReader, file_name: str) -> Irregularities:
    """Inspect the header of a file, and for FLAC its last frame."""
    magic = reader.read(0, 12)
    if magic[:4] == b"fLaC":
        is_triggered = _has_trigger(reader.read_block(0), file_name)  # Converted from a T.WAV
        return Irregularities(
            triggered_header_size=AUDIOMOTH_HEADER_BYTES if is_triggered else 0,
            declared_frame_count=_find_understated_flac_length(reader),
        )
    if magic[:4] == b"FORM" and magic[8:11] == b"AIF":
        return Irregularities(header_patches=_find_aiff_patches(reader))
    chunks = read_wav_chunks(reader)
    if len(wav_format := chunks.get(b"fmt ", b"")) < 16:
        return Irregularities()
    encoding, channel_count, sample_rate, sample_bits = struct.unpack_from("<HHI6xH", wav_format)
    is_mono_pcm16 = (encoding, channel_count, sample_bits) == (1, 1, 16)
    is_triggered = is_mono_pcm16 and _has_trigger(chunks.get(b"LIST", b""), file_name)
    data_offsets = (offset for name, offset, _ in _walk_chunks(reader, "little") if name == b"data")
    return Irregularities(
        triggered_header_size=next(data_offsets, 0) if is_triggered else 0,
        real_sample_rate=_find_real_sample_rate(chunks, sample_rate),
    )


def read_wav_chunks(reader: RangeReader) -> dict[bytes, bytes]:
    """Return the start of each chunk but the audio, by ID. It is empty for another format."""
    chunks: dict[bytes, bytes] = {}
    if reader.read(0, 12)[8:] == b"WAVE":
        for chunk_id, offset, size in _walk_chunks(reader, "little"):
            if chunk_id != b"data":
                limit = MAX_METADATA_BYTES if chunk_id in TEXT_CHUNK_IDS else MIN_CHUNK_PREFIX_BYTES
                chunks[chunk_id] = chunks.get(chunk_id, b"") + reader.read(offset, min(size, limit))
    return chunks


def parse_guano(chunks: Mapping[bytes, bytes]) -> dict[str, str]:
    """Return the fields of the GUANO chunk, by key."""
    text = chunks.get(b"guan", b"").replace(b"\0", b"").decode(errors="replace")
    fields = (line.partition(":") for line in text.splitlines())
    return {key.strip(): value.strip() for key, _, value in fields}


def parse_wamd(chunks: Mapping[bytes, bytes]) -> dict[int, bytes]:
    """Return the fields of Wildlife Acoustics' `wamd` chunk, by numeric ID."""
    content, offset, fields = chunks.get(b"wamd", b""), 0, {}
    while offset + 6 <= len(content):
        field_id, size = struct.unpack_from("<HI", content, offset)
        fields[field_id] = content[offset + 6 : offset + 6 + size]
        offset += 6 + size
    return fields


def _walk_chunks(
    reader: RangeReader, byte_order: Literal["little", "big"]
) -> Iterator[tuple[bytes, int, int]]:
    """Yield the ID, the offset of the body and the declared size of each RIFF or IFF chunk."""
    offset = 12
    for _ in range(MAX_CHUNK_COUNT):
        if len(header := reader.read(offset, 8)) < 8:
            return
        chunk_id, size = header[:4], int.from_bytes(header[4:], byte_order)
        if not _is_chunk_id(chunk_id):
            return
        if chunk_id == b"data" and size == 0xFFFF_FFFF:  # RF64 has the size in its first chunk.
            size = int.from_bytes(reader.read(28, 8), byte_order)
        yield chunk_id, offset + 8, size
        offset += 8 + size
        # Some recorders omit the pad byte after a chunk of odd size.
        offset += size % 2 and not _is_chunk_id(reader.read(offset, 4))


def _has_trigger(metadata: bytes, file_name: str) -> bool:
    """Return whether AudioMoth's comment in `metadata`, or the name, indicates a trigger."""
    return bool(
        re.search(rb"AudioMoth[ -~]*(?:threshold|trigger)", metadata)
        or re.search(r"(?i)(?:\d{6}|[\dA-F]{8})T\.\w+$", file_name)
    )


def _is_chunk_id(content: bytes) -> bool:
    return bool(re.fullmatch(rb"[!-~][ -~]{3}", content))


def _find_real_sample_rate(chunks: Mapping[bytes, bytes], sample_rate: int) -> int:
    """Return the sample rate before time expansion, or 0 if `sample_rate` is the real one."""
    guano = parse_guano(chunks)
    factor: float = int.from_bytes(
        parse_wamd(chunks).get(WAMD_TIME_EXPANSION_ID, b"")[:2], "little"
    )
    with suppress(KeyError, ValueError):
        factor = float(guano["TE"])
    # Some programs restore the real rate in the format chunk, and keep the factor.
    is_restored = sample_rate >= MIN_ULTRASONIC_RATE and guano.get("Samplerate") == str(sample_rate)
    is_expanded = sample_rate < factor * sample_rate <= MAX_SAMPLE_RATE and not is_restored
    return round(factor * sample_rate) if is_expanded else 0


def _find_aiff_patches(reader: RangeReader) -> tuple[tuple[int, int], ...]:
    """Return the corrections of the sizes that a recorder did not update before it stopped."""
    chunks: dict[bytes, tuple[int, int]] = {}
    for chunk_id, offset, size in _walk_chunks(reader, "big"):
        chunks.setdefault(chunk_id, (offset, size))
    if not {b"COMM", b"SSND"} <= chunks.keys() or reader.size >= 2**32:
        return ()
    (format_offset, _), (sound_offset, sound_size) = chunks[b"COMM"], chunks[b"SSND"]
    form_patch = (4, reader.size - 8)
    if format_offset > sound_offset or not _has_audio_after(reader, sound_offset, sound_size):
        form_end, sound_end = 8 + int.from_bytes(reader.read(4, 4)), sound_offset + sound_size
        return (form_patch,) if form_end + MAX_PADDING_BYTES < sound_end <= reader.size else ()
    channel_count, sample_bits = struct.unpack(">H4xH", reader.read(format_offset, 8))
    frame_bytes = max(1, channel_count * -(-sample_bits // 8))
    sound_size = reader.size - sound_offset
    frame_count = (sound_size - 8 - int.from_bytes(reader.read(sound_offset, 4))) // frame_bytes
    return form_patch, (sound_offset - 4, sound_size), (format_offset + 2, max(0, frame_count))


def _has_audio_after(reader: RangeReader, offset: int, size: int) -> bool:
    """Return whether the bytes after an IFF chunk are neither padding, a tag nor another chunk."""
    end = offset + size
    if reader.size - end <= MAX_PADDING_BYTES:
        return False
    match = re.match(rb"(?s)\0?(?:ID3[\2-\4]|TAG|[ -~]{4}(.{4}))", reader.read(end, 9))
    return not match or int.from_bytes(match[1] or b"") > reader.size - end


def _find_understated_flac_length(reader: RangeReader) -> int:
    """Return the sample count in STREAMINFO if the last frame ends after it, and otherwise 0.

    The layout is that of RFC 9639, sections 8.2 and 9.1.
    """
    if len(stream_info := reader.read(8, 18)) < 18:
        return 0
    block_size, max_frame_bytes = (
        int.from_bytes(stream_info[2:4]),
        int.from_bytes(stream_info[7:10]),
    )
    packed = int.from_bytes(stream_info[10:])
    sample_rate, sample_bits, declared_count = packed >> 44, (packed >> 36 & 31) + 1, packed % 2**36
    tail_size = max(FLAC_TAIL_BYTES, max_frame_bytes + MAX_PADDING_BYTES)
    tail = reader.read(max(0, reader.size - tail_size), tail_size)
    for match in reversed(list(FLAC_SYNC.finditer(tail))):
        header = tail[match.start() : match.start() + 16].ljust(16, b"\0")
        if end := _parse_flac_frame_end(header, block_size, sample_rate, sample_bits):
            return declared_count if end > declared_count else 0
    return 0


def _parse_flac_frame_end(
    header: bytes, block_size: int, sample_rate: int, sample_bits: int
) -> int:
    """Return the index after a frame's last sample, or 0 if `header` is not one of this stream."""
    size_code, rate_code = divmod(header[2], 16)
    if (
        not size_code
        or header[3] & 1
        or FLAC_SAMPLE_BITS[header[3] >> 1 & 7] not in (0, sample_bits)
    ):
        return 0
    if rate_code < len(FLAC_RATES) and FLAC_RATES[rate_code] not in (0, sample_rate):
        return 0
    # The frame or sample number is coded as in UTF-8.
    leading_ones = 8 - (header[4] ^ 0xFF).bit_length()
    number, offset = header[4] & 0x7F >> leading_ones, 4 + max(1, min(7, leading_ones))
    for byte in header[5:offset]:
        number = number << 6 | byte & 0x3F
    if size_code in (6, 7):
        frame_size = int.from_bytes(header[offset : offset + size_code - 5]) + 1
        offset += size_code - 5
    else:
        frame_size = (
            192 if size_code == 1 else 144 << size_code if size_code < 6 else 1 << size_code
        )
    offset += {12: 1, 13: 2, 14: 2}.get(rate_code, 0)
    if _compute_crc8(header[: offset + 1]):
        return 0
    has_variable_block_size = header[1] & 1
    return (number if has_variable_block_size else number * block_size) + frame_size


def _compute_crc8(content: bytes) -> int:
    checksum = 0
    for byte in content:
        checksum ^= byte
        for _ in range(8):
            checksum = checksum << 1 ^ (0x107 if checksum & 0x80 else 0)
    return checksum
