"""Counters of this process's S3 requests, and of the bytes in their bodies."""

import threading
from collections import Counter
from typing import Any

_totals: Counter[str] = Counter()
_totals_lock = threading.Lock()


def get_traffic_totals() -> Counter[str]:
    """Return `request_count`, `sent_bytes` and `received_bytes` since the process started."""
    with _totals_lock:
        return _totals.copy()


def install_traffic_counters(s3_filesystem: Any) -> None:
    """Count every request of an `S3FileSystem` that has not yet connected, including retries."""
    from aiobotocore.session import AioSession

    if s3_filesystem.session is None:
        s3_filesystem.session = AioSession(**s3_filesystem.kwargs)
    s3_filesystem.session.register("before-send.s3", _count_request)
    s3_filesystem.session.register("response-received.s3", _count_response)


def _count_request(request: Any, **_: Any) -> None:
    # A chunked upload has only the first of these headers.
    length = request.headers.get("X-Amz-Decoded-Content-Length") or request.headers.get(
        "Content-Length"
    )
    with _totals_lock:
        _totals.update(request_count=1, sent_bytes=int(length or 0))


def _count_response(response_dict: dict[str, Any] | None, **_: Any) -> None:
    if response_dict:
        body, headers = response_dict["body"], response_dict["headers"]
        length = len(body) if isinstance(body, bytes) else int(headers.get("content-length", 0))
        with _totals_lock:
            _totals.update(received_bytes=length)
