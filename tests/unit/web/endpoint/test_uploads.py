import asyncio

import pytest
from fastapi import HTTPException, Request

from asc_pipeline.web.endpoint import uploads


def read_upload(chunks, max_megabytes, headers=()):
    """Return the received body. `chunks` is consumed; None is a stall, and False a disconnect."""

    async def receive_message():
        if (chunk := chunks.pop(0)) is None:
            await asyncio.Event().wait()
        if chunk is False:
            return {"type": "http.disconnect"}
        return {"type": "http.request", "body": chunk, "more_body": bool(chunks)}

    async def read_body():
        request = Request({"type": "http", "headers": headers}, receive_message)
        async with uploads.receive_upload(request, "pond.wav", max_megabytes) as upload:
            assert upload.name == "pond.wav"
            return upload.read()

    return asyncio.run(read_body())


def test_receive_upload_accepts_body_of_exactly_the_limit():
    chunks = [b"a" * 1_000_000, b"", b"b" * 2_000_000]
    assert read_upload(chunks.copy(), 3) == b"".join(chunks)


@pytest.mark.parametrize(
    ("headers", "expected_unread_count"), [([(b"content-length", b"10000")], 10), ([], 7)]
)
def test_receive_upload_stops_reading_at_the_limit(headers, expected_unread_count):
    chunks = [bytes(1000)] * 10
    with pytest.raises(HTTPException, match="413.*--max-megabytes"):
        read_upload(chunks, 0.002, headers)
    assert len(chunks) == expected_unread_count


@pytest.mark.parametrize(("last_chunk", "expected_status"), [(None, "408"), (False, "400")])
def test_receive_upload_refuses_incomplete_body(monkeypatch, last_chunk, expected_status):
    monkeypatch.setattr(uploads, "IDLE_TIMEOUT_SECONDS", 0.01)
    with pytest.raises(HTTPException, match=expected_status):
        read_upload([b"RIFF", last_chunk], 1)
