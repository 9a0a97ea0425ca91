"""Reading and writing of records and blobs, which are verified against a checksum on every read."""

import re
from typing import Literal

from pydantic import BaseModel, ValidationError

from asc_pipeline.errors import CorruptDataError, NewerFormatError
from asc_pipeline.schemas.keys import digest_bytes
from asc_pipeline.schemas.records import Blob
from asc_pipeline.storage.filesystem import objects, urls

ENVELOPE_PATTERN = re.compile(rb'\{"checksum":"([0-9a-f]{32})","record":(.*)\}', re.DOTALL)


def encode_record(record: BaseModel) -> bytes:
    """Serialise `record` as JSON inside a checksummed envelope."""
    return add_checksum(record.model_dump_json().encode())


def add_checksum(body: bytes) -> bytes:
    """Wrap the JSON `body` in an envelope whose checksum covers exactly those bytes."""
    return b'{"checksum":"%s","record":%s}' % (digest_bytes(body).encode(), body)


def decode_record(envelope: bytes | None) -> bytes | None:
    """Return the JSON body of `envelope`, or None if it is malformed or fails its checksum."""
    match = ENVELOPE_PATTERN.fullmatch(envelope or b"")
    return match[2] if match and digest_bytes(match[2]).encode() == match[1] else None


def read_record_body(url: str) -> bytes | None:
    """Return the JSON body of the record at `url`, or None if the file does not exist.

    Raises:
        CorruptDataError: The record fails its checksum.
    """
    envelope = objects.read_bytes(url)
    if envelope is None:
        return None
    if (body := decode_record(envelope)) is None:
        raise CorruptDataError(url, "fails its checksum")
    return body


def parse_record[Model: BaseModel](body: bytes, record_type: type[Model], url: str) -> Model:
    """Parse stored JSON, ignoring at any depth the fields that a newer release has added.

    The same settings classes stay strict in users' recipes, where an unknown field is a typo. A
    class that is unsafe to read in part sets `rejects_unknown_fields`.

    Raises:
        NewerFormatError: A known field has a value that this release cannot interpret.
    """
    is_strict = getattr(record_type, "rejects_unknown_fields", False)
    extra: Literal["forbid", "ignore"] = "forbid" if is_strict else "ignore"
    try:
        return record_type.model_validate_json(body, extra=extra)
    except ValidationError:
        raise NewerFormatError(
            f"A newer release wrote {url}, and this one cannot read it. Upgrade asc-pipeline."
        ) from None


def read_record[Model: BaseModel](url: str, record_type: type[Model]) -> Model | None:
    """Return the record at `url`, or None if the file does not exist.

    Raises:
        CorruptDataError: The record fails its checksum.
        NewerFormatError: The checksum is valid, but this release cannot interpret the record.
    """
    body = read_record_body(url)
    return None if body is None else parse_record(body, record_type, url)


def read_record_if_valid[Model: BaseModel](url: str, record_type: type[Model]) -> Model | None:
    """Read a cached record, treating a corrupt one as absent so that it is recomputed."""
    try:
        return read_record(url, record_type)
    except CorruptDataError:
        return None


def write_blob(root: str, path: str, content: bytes) -> Blob:
    """Write `content` durably to `path` below `root`, and return its reference."""
    objects.write_bytes(f"{root}/{path}", content, durable=True)
    return Blob(path=path, digest=digest_bytes(content), size=len(content))


def read_blob(root: str, blob: Blob) -> bytes:
    """Return the content of `blob`. Raise `CorruptDataError` if it is missing or modified."""
    url = urls.join_url(root, blob.path)
    content = objects.read_bytes(url)
    if content is None:
        raise CorruptDataError(url, "is missing")
    if digest_bytes(content) != blob.digest:
        raise CorruptDataError(url, "fails its checksum")
    return content
