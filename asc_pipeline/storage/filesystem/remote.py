"""Buckets, and single files over HTTP, through fsspec."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import fsspec

from asc_pipeline.errors import InputError, StorageError
from asc_pipeline.schemas.clips import FileInfo
from asc_pipeline.schemas.settings import load_settings
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.filesystem.objects import get_error_code
from asc_pipeline.storage.filesystem.traffic import install_traffic_counters

MAX_CONNECTION_COUNT = 32
MAX_CREATE_ATTEMPTS = 8
MAX_HTTP_RETRIES = 4
# Each fsspec back end uses a different one.
MODIFICATION_TIME_FIELDS = ("LastModified", "last_modified", "mtime", "updated", "created")
S3_PROTOCOLS = ("s3", "s3a")
HTTP_PROTOCOLS = ("http", "https")
# These give each object a time and a version, and can create one only if it is absent.
OTHER_BUCKET_PROTOCOLS = ("gs", "gcs", "az", "abfs", "abfss", "memory")


class RemoteFilesystem:
    """The storage primitives for one bucket."""

    def __init__(self, protocol: str, host: str) -> None:
        self.s3 = protocol in S3_PROTOCOLS
        # The listing cache would hide other writers' objects.
        options: dict[str, Any] = {"skip_instance_cache": True, "use_listings_cache": False}
        if self.s3:
            options["config_kwargs"] = {"max_pool_connections": MAX_CONNECTION_COUNT}
            options["max_concurrency"] = 1  # Or every read begins with a HEAD request.
            if host in load_settings().anonymous_buckets.replace(",", " ").split():
                options["anon"] = True
        try:
            # An address can name more than a bucket, such as an Azure account.
            self.fs = fsspec.url_to_fs(f"{protocol}://{host}", **options)[0]
        except (ValueError, ImportError) as error:
            raise InputError(f"Cannot use {protocol}:// addresses: {error}") from error
        if self.s3:
            self.fs.split_path = partial(_split_literal_path, self.fs.split_path)
            install_traffic_counters(self.fs)
        # S3 Express lists only complete directories, unsorted.
        self.is_express = self.s3 and host.endswith("--x-s3")

    def stat_file(self, url: str) -> FileInfo | None:
        """Return a file's metadata, or None if `url` is not a file."""
        try:
            if self.s3:  # `info` would go on to list, which needs another permission.
                bucket, _, key = url.partition("://")[2].partition("/")
                head = self.fs.call_s3("head_object", Bucket=bucket, Key=key) if key else None
                return head and _build_file_info(url, head | {"size": head["ContentLength"]})
            info = self.fs.info(url)
        except FileNotFoundError:
            return None
        return _build_file_info(url, info) if info["type"] == "file" else None

    def find_files(self, url: str, enter: Callable[[str], bool], prefix: str) -> Iterator[FileInfo]:
        """Yield the files below `url` whose relative path starts with `prefix`."""
        if self.s3:
            pages = self._iterate_pages(f"{url}/{'' if self.is_express else prefix}")
            files = (file for page in pages for file in page if not file.url.endswith("/"))
            yield from (file for file in files if file.url.startswith(f"{url}/{prefix}"))
            return
        root = self.fs._strip_protocol(url).rstrip("/") + "/"
        for name, info in self.fs.find(url, detail=True).items():
            if name.startswith(root + prefix):
                yield _build_file_info(f"{url}/{name.removeprefix(root)}", info)

    def list_children(self, url: str, prefix: str) -> tuple[list[FileInfo], list[str]]:
        """Return the files and the directory URLs directly in `url` whose names have `prefix`."""
        if self.s3:
            responses = self._list_objects(
                f"{url}/{'' if self.is_express else prefix}", Delimiter="/"
            )
            files, directory_urls = [], []
            for response in responses:
                files += _build_page(url, response)
                prefixes = response.get("CommonPrefixes", [])
                directory_urls += [_build_url(url, entry["Prefix"][:-1]) for entry in prefixes]
        else:
            root, children = self.fs._strip_protocol(url).rstrip("/") + "/", {}
            with suppress(FileNotFoundError):
                for info in self.fs.ls(url, detail=True):
                    if (name := info["name"].rstrip("/")).startswith(root):
                        children[f"{url}/{name.removeprefix(root)}"] = info
            directory_urls = [child for child, info in children.items() if info["type"] != "file"]
            files = [
                _build_file_info(*item) for item in children.items() if item[1]["type"] == "file"
            ]
        url_prefix = f"{url}/{prefix}"
        return (
            [file for file in files if file.url.startswith(url_prefix) and file.url[-1] != "/"],
            [child for child in directory_urls if child.startswith(url_prefix)],
        )

    def has_children(self, url: str) -> bool:
        """Return whether any S3 key has the prefix `url/`."""
        return any(self._iterate_pages(f"{url}/")) if self.s3 else False

    def stat_files(self, file_urls: list[str]) -> Iterator[FileInfo]:
        """Yield the S3 objects of `file_urls` that exist, by listing from each key onwards.

        That takes at most one request for each key, and at best one for each thousand.
        """
        prefix = os.path.commonprefix(file_urls)  # noqa: RUF071 (a key is text, not a path)
        if self.is_express:
            requested_urls = set(file_urls)
            for listing in self._iterate_pages(urls.get_parent(prefix) + "/"):
                yield from (file for file in listing if file.url in requested_urls)
            return
        pending_urls, after = deque(sorted(file_urls)), ""
        while pending_urls and (
            page := next(
                filter(None, self._iterate_pages(prefix, max(after, pending_urls[0][:-1]))), None
            )
        ):
            files_by_url, after = {file.url: file for file in page}, page[-1].url
            while pending_urls and pending_urls[0] <= after:
                if file := files_by_url.get(pending_urls.popleft()):
                    yield file

    def _iterate_pages(self, prefix: str, after: str = "") -> Iterator[list[FileInfo]]:
        """Yield pages of the objects under `prefix`. An empty page need not be the last."""
        start_key = after.split("/", 3)[3] if after.count("/") > 2 else ""
        for response in self._list_objects(prefix, start_key):
            yield _build_page(prefix, response)

    def _list_objects(self, prefix: str, start_key: str = "", **parameters: str) -> Iterator[Any]:
        """Yield each response of ListObjectsV2 for the URL `prefix`, after the key `start_key`."""
        _, _, bucket, key = prefix.split("/", 3)
        position = {"StartAfter": start_key} if start_key else {}
        while True:
            try:
                response = self.fs.call_s3(
                    "list_objects_v2", Bucket=bucket, Prefix=key, **position, **parameters
                )
            except FileNotFoundError:
                raise InputError(f"There is no bucket named {bucket}.") from None
            yield response
            if not response["IsTruncated"]:
                return
            position = {"ContinuationToken": response["NextContinuationToken"]}

    def list_names(self, url: str) -> list[str]:
        """Return the names directly in the directory `url`."""
        try:
            paths = self.fs.ls(url, detail=False)
        except FileNotFoundError:
            return []
        root = self.fs._strip_protocol(url).rstrip("/")
        return [path.rstrip("/").rpartition("/")[2] for path in paths if path.rstrip("/") != root]

    def read_bytes(self, url: str, start: int | None = None, end: int | None = None) -> bytes:
        """Return bytes `start` to `end`, or raise `FileNotFoundError`."""
        return self.fs.cat_file(url, start=start, end=end)

    def download_file(self, url: str, target: Path) -> None:
        """Copy the object `url` to `target`."""
        self.fs.get_file(url, str(target))

    def upload_file(self, source: Path, url: str) -> None:
        """Copy `source` to the object `url`."""
        self.fs.put_file(str(source), url)

    def write_bytes(self, url: str, content: bytes, durable: bool) -> None:
        """Replace the file atomically."""
        self.fs.pipe_file(url, content)

    def create_if_absent(self, url: str, content: bytes) -> bool:
        """Create the file atomically, and return False if another writer did."""
        for attempt in range(MAX_CREATE_ATTEMPTS):
            try:
                self.fs.pipe_file(url, content, mode="create")
                return True
            except OSError as error:
                if get_error_code(error) == "ConditionalRequestConflict":  # Nobody has won yet.
                    time.sleep(0.05 * 2**attempt)
                    continue
                if (
                    not isinstance(error, FileExistsError)
                    and get_error_code(error) != "PreconditionFailed"
                ):
                    raise
                # A retried request can collide with its own first attempt.
                with suppress(FileNotFoundError):
                    return self.read_bytes(url) == content
        raise StorageError(
            f"Cannot create {url}: it conflicted with other writers {MAX_CREATE_ATTEMPTS} times."
        )

    def remove_file(self, url: str) -> None:
        """Remove the file if it exists."""
        with suppress(FileNotFoundError):
            self.fs.rm_file(url)


class HttpFilesystem(RemoteFilesystem):
    """Read-only access to the files that a table lists by HTTP URL."""

    def __init__(self) -> None:
        self.s3 = False
        self.fs = fsspec.filesystem(
            "http", skip_instance_cache=True, client_kwargs={"trust_env": True}
        )

    def stat_file(self, url: str) -> FileInfo | None:
        """Return a file's metadata, or None for status 404 or 410. Retry transient errors."""
        for attempt in count():
            try:
                return _build_file_info(url, self.fs.info(url))
            except FileNotFoundError as error:  # fsspec raises this for every failure.
                cause = error.__cause__ or error
                status = getattr(cause, "status", None)
                if status in (404, 410) or cause is error:
                    return None
                if status not in (429, 500, 502, 503, 504) or attempt == MAX_HTTP_RETRIES:
                    raise cause from None
                time.sleep(0.2 * 2**attempt)
        raise AssertionError

    def list_names(self, url: str) -> list[str]:
        return []

    def find_files(self, url: str, enter: Callable[[str], bool], prefix: str) -> Iterator[FileInfo]:
        raise InputError(
            f"There is no file {urls.redact_url(url)}, and HTTP directories cannot be listed. "
            "Give a table of the files' URLs."
        )

    def write_bytes(self, url: str, content: bytes, durable: bool = False) -> None:
        raise InputError(f"Cannot write to {urls.redact_url(url)}. Use a directory or a bucket.")

    def create_if_absent(self, url: str, content: bytes) -> bool:
        self.write_bytes(url, content)
        return False


def _split_literal_path(
    split_path: Callable[[str], tuple[str, str, str | None]], path: str
) -> tuple[str, str, None]:
    """Return the bucket and the whole key of `path`, and no version.

    s3fs's `split_path` truncates a key at `?versionId=`, and would read or remove another object.
    """
    bucket, key, _ = split_path(path.replace("?versionId=", "\0"))
    return bucket, key.replace("\0", "?versionId="), None


def get_remote_filesystem(url: str) -> RemoteFilesystem:
    """Return the cached client for the bucket or host of `url`."""
    protocol, _, rest = url.partition("://")
    if protocol not in (*S3_PROTOCOLS, *HTTP_PROTOCOLS, *OTHER_BUCKET_PROTOCOLS):
        known_protocols = ", ".join(f"{name}://" for name in ("s3", "gs", "abfs", "https"))
        raise InputError(
            f"Cannot use {protocol}:// addresses. Use a path, or one of {known_protocols}."
        )
    # A long-lived program may be given new credentials or another endpoint, and a forked child
    # cannot use its parent's connections.
    connection_key = [
        item for item in os.environ.items() if item[0].startswith(("AWS_", "ASC_ANON"))
    ]
    return _create_filesystem(protocol, rest.partition("/")[0], (os.getpid(), *connection_key))


@lru_cache(maxsize=64)
def _create_filesystem(protocol: str, host: str, connection_key: object) -> RemoteFilesystem:
    return HttpFilesystem() if protocol in HTTP_PROTOCOLS else RemoteFilesystem(protocol, host)


def _build_url(bucket_url: str, key: str) -> str:
    """Return the URL of `key` in the bucket of `bucket_url`, which may have a key of its own."""
    return "/".join([*bucket_url.split("/", 3)[:3], key])


def _build_page(bucket_url: str, response: dict[str, Any]) -> list[FileInfo]:
    return [
        _build_file_info(_build_url(bucket_url, entry["Key"]), entry | {"size": entry["Size"]})
        for entry in response.get("Contents", [])
    ]


def _build_file_info(url: str, info: dict[str, Any]) -> FileInfo:
    modified_at = next(filter(None, map(info.get, MODIFICATION_TIME_FIELDS)), 0)
    version = info.get("ETag") or info.get("etag") or modified_at or info.get("Last-Modified")
    modified_at = (
        datetime.fromisoformat(modified_at) if isinstance(modified_at, str) else modified_at
    )
    seconds = modified_at.timestamp() if isinstance(modified_at, datetime) else float(modified_at)
    return FileInfo(url, info["size"] or 0, f"{info['size']}-{version}" if version else "", seconds)
