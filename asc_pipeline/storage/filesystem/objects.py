"""The storage primitives for local paths and URLs. Failures raise a `StorageError`."""

import errno
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING

from asc_pipeline.errors import ArchivedError, AscError, PermanentStorageError, StorageError
from asc_pipeline.schemas.clips import FileInfo
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.filesystem.local import LocalFilesystem
from asc_pipeline.storage.filesystem.write_guards import check_write

if TYPE_CHECKING:
    from asc_pipeline.storage.filesystem.remote import RemoteFilesystem

MAX_CONCURRENT_REQUESTS = 24


@contextmanager
def translate_storage_errors(
    action: str, url: str, *, may_be_absent: bool = False
) -> Iterator[None]:
    """Convert I/O and client errors to `StorageError`. Programming errors propagate."""
    try:
        yield
    except AscError:
        raise
    except Exception as error:
        if not _is_storage_failure(error):
            raise
        if may_be_absent and isinstance(error, FileNotFoundError):
            raise
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        if urls.has_credentials(url):  # Client libraries quote the URL, with its credentials.
            cause = type(error).__name__
        message = f"Cannot {action} {urls.redact_url(url)}: {cause}."
        if get_error_code(error) == "InvalidObjectState":
            raise ArchivedError(
                f"{urls.redact_url(url)} is in cold storage. Restore it first."
            ) from None
        is_denied = getattr(error, "status", None) in (401, 403)
        if is_denied or isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
            remedy = (
                "its permissions"
                if urls.is_local(url)
                else "your credentials and their permissions"
            )
            raise PermanentStorageError(f"{message} Check {remedy}.") from None
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise PermanentStorageError(
                f"{message} Free some space; finished work is kept."
            ) from None
        if getattr(error, "errno", None) == errno.EROFS:
            raise PermanentStorageError(message) from None
        raise StorageError(message) from None


def get_error_code(error: BaseException) -> str | None:
    """Return the S3 error code of `error`, if it has one."""
    response = getattr(error.__cause__ or error, "response", None)
    return response.get("Error", {}).get("Code") if isinstance(response, dict) else None


def _is_storage_failure(error: Exception) -> bool:
    """Return whether `error` comes from a disk, a network or a client library."""
    library = type(error).__module__.partition(".")[0]
    return isinstance(error, OSError | EOFError) or library not in ("builtins", "asc_pipeline")


def _get_filesystem(url: str) -> LocalFilesystem | RemoteFilesystem:
    if urls.is_local(url):
        return LocalFilesystem()
    from asc_pipeline.storage.filesystem.remote import get_remote_filesystem

    return get_remote_filesystem(url)


def stat_file(url: str) -> FileInfo | None:
    """Return a file's metadata, or None if `url` is a directory or does not exist."""
    with translate_storage_errors("look up", url):
        return _get_filesystem(url).stat_file(url)


def resolve_file(url: str) -> FileInfo | None:
    """Return a file's metadata as `stat_file` does, for a URL that a user supplied.

    Some tools leave an object with the same name as a prefix in a bucket. The prefix then takes
    precedence, and the result is None.
    """
    file = stat_file(url)
    is_unambiguous = not file or urls.is_local(url) or (file.size and urls.get_suffix(url))
    return file if is_unambiguous or not _has_children(url) else None


def _has_children(url: str) -> bool:
    from asc_pipeline.storage.filesystem.remote import get_remote_filesystem

    with translate_storage_errors("list", url):
        return get_remote_filesystem(url).has_children(url)


def find_files(
    url: str, *, prefix: str = "", should_enter: Callable[[str], bool] = lambda directory: True
) -> list[FileInfo]:
    """List the files below `url` recursively, sorted by URL.

    Args:
        url: The directory.
        prefix: What each relative path must start with. It must not contain a slash.
        enter: Returns False for a local directory that need not be traversed.
    """
    with translate_storage_errors("list", url):
        return sorted(_get_filesystem(url).find_files(url, should_enter, prefix))


def stat_files(file_urls: Iterable[str]) -> dict[str, FileInfo]:
    """Return the metadata of the files that exist, by URL, batching S3 requests."""
    urls_by_bucket = defaultdict(list)
    for url in dict.fromkeys(file_urls):
        urls_by_bucket["" if urls.is_local(url) else "/".join(url.split("/")[:3])].append(url)
    files: list[FileInfo | None] = []
    for bucket_url, bucket_urls in urls_by_bucket.items():
        if (
            bucket_url.startswith("s3://")
            and len(bucket_urls) > MAX_CONCURRENT_REQUESTS
            and bucket_url not in bucket_urls
        ):
            from asc_pipeline.storage.filesystem.remote import get_remote_filesystem

            try:
                with translate_storage_errors("list", bucket_url):
                    files += list(get_remote_filesystem(bucket_url).stat_files(bucket_urls))
            except PermanentStorageError:  # The credentials may allow reading but not listing.
                files += map_concurrently(stat_file, bucket_urls, storage_url=bucket_url)
        else:
            files += map_concurrently(stat_file, bucket_urls, storage_url=bucket_url)
    return {file.url: file for file in files if file}


def list_names(url: str) -> list[str]:
    """Return the sorted names of the files and directories directly in `url`."""
    with translate_storage_errors("list", url):
        return sorted(_get_filesystem(url).list_names(url))


def read_bytes(url: str, start: int | None = None, end: int | None = None) -> bytes | None:
    """Return bytes `start` to `end` of a file, by default all, or None if it does not exist."""
    try:
        with translate_storage_errors("read", url, may_be_absent=True):
            return _get_filesystem(url).read_bytes(url, start, end)
    except FileNotFoundError:
        return None


def write_bytes(url: str, content: bytes, *, durable: bool = False) -> None:
    """Write a file atomically.

    `durable` also calls fsync. Cached results omit that, since their checksums detect a power loss.
    """
    check_write(url)
    with translate_storage_errors("write", url):
        _get_filesystem(url).write_bytes(url, content, durable)


def create_if_absent(url: str, content: bytes) -> bool:
    """Write a file unless it exists. Return True to exactly one of any concurrent writers."""
    check_write(url)
    with translate_storage_errors("write", url):
        return _get_filesystem(url).create_if_absent(url, content)


def remove_file(url: str) -> None:
    """Remove a file if it exists."""
    check_write(url)
    with translate_storage_errors("remove", url):
        _get_filesystem(url).remove_file(url)


def map_concurrently[Item, Output](
    function: Callable[[Item], Output], items: Iterable[Item], *, storage_url: str
) -> list[Output]:
    """Apply `function` to `items` in order, on threads if `storage_url` is remote."""
    if urls.is_local(storage_url):
        return [function(item) for item in items]
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
        return list(pool.map(function, items))
