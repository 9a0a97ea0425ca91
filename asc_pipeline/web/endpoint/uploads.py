"""Receives a request's body as an audio file, within limits on size and idle time."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, cast

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from asc_pipeline.errors import PermanentStorageError

BYTES_PER_MEGABYTE = 1_000_000
MAX_IN_MEMORY_BYTES = 2_000_000  # A larger body is written to a temporary file.
IDLE_TIMEOUT_SECONDS = 30


class _Upload(SpooledTemporaryFile[bytes]):
    """A body whose `name`, which predictions report as their path, is the client's."""

    name = ""


@asynccontextmanager
async def receive_upload(
    request: Request, name: str, max_megabytes: float
) -> AsyncIterator[BinaryIO]:
    """Yield the body of `request` as an open file called `name`, and delete it afterwards.

    Raises:
        HTTPException: If the body is not a plain file, exceeds `max_megabytes` or is incomplete.
            A declared size is refused before any of the body is read.
    """
    _check_encoding(request)
    declared_size = request.headers.get("Content-Length", "")
    _check_size(int(declared_size) if declared_size.isdecimal() else 0, max_megabytes)
    with _Upload(MAX_IN_MEMORY_BYTES, prefix="asc-") as upload:
        upload.name = name
        chunks = request.stream()
        try:
            while chunk := await asyncio.wait_for(anext(chunks, b""), IDLE_TIMEOUT_SECONDS):
                _check_size(upload.tell() + len(chunk), max_megabytes)
                upload.write(chunk)
        except TimeoutError:
            message = f"No part of the body arrived for {IDLE_TIMEOUT_SECONDS:g} s."
            headers = {"Connection": "close"}
            raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, message, headers) from None
        except ClientDisconnect:
            raise HTTPException(HTTPStatus.BAD_REQUEST, "The body is incomplete.") from None
        except OSError as error:
            raise PermanentStorageError(
                f"Cannot store a request's body: {error}. Free some space, or set TMPDIR."
            ) from error
        finally:
            await chunks.aclose()
        upload.seek(0)
        yield cast(BinaryIO, upload)


def _check_encoding(request: Request) -> None:
    media_type = request.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if media_type.startswith("multipart/") or encoding != "identity":
        raise HTTPException(
            HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
            "Expected the audio file itself as the body, got "
            f"{media_type if encoding == 'identity' else f'Content-Encoding: {encoding}'}. "
            "With curl, use --data-binary @FILE.",
        )


def _check_size(byte_count: int, max_megabytes: float) -> None:
    if byte_count > max_megabytes * BYTES_PER_MEGABYTE:
        raise HTTPException(
            HTTPStatus.CONTENT_TOO_LARGE,
            f"The body is larger than --max-megabytes={max_megabytes:g}. Compress or split the "
            "audio, or raise the limit.",
        )
