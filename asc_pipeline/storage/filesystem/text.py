"""Size-limited reading of users' files, with detection of their text encoding."""

from asc_pipeline.errors import InputError
from asc_pipeline.storage.filesystem import objects, urls


def read_limited_bytes(url: str, *, limit_mb: int) -> bytes:
    """Return a file's content. Raise `InputError` if it is missing or exceeds `limit_mb`."""
    file = objects.stat_file(url)
    if file and file.size > limit_mb * 1e6:
        raise InputError(f"{urls.redact_url(url)} is larger than the limit of {limit_mb:,} MB.")
    content = objects.read_bytes(url) if file else None
    if content is None:
        raise InputError(f"There is no file {urls.redact_url(url)}.")
    return content


def read_text(url: str, *, limit_mb: int) -> str:
    """Read and decode a text file of at most `limit_mb` megabytes."""
    return decode_text(read_limited_bytes(url, limit_mb=limit_mb))


def decode_text(content: bytes) -> str:
    """Decode `content` by its byte order mark, or else as UTF-8 or Windows-1252."""
    from bs4.dammit import UnicodeDammit

    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
