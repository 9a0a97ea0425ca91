"""Erase recordings from this machine's cache of remote objects."""

import hashlib
import os
import struct
import time
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

import xxhash

from asc_pipeline.analysis.erasure.shard_erasure import list_tables
from asc_pipeline.storage.filesystem import cache, objects, urls
from asc_pipeline.storage.leases import LEASE_TIMEOUT_SECONDS
from asc_pipeline.storage.store import Store

SHARD_TRAILER = struct.Struct("<QQ4x")  # The last chunk's offset and length, and a checksum


def erase_from_cache(store: Store, content_hashes: Set[str]) -> None:
    """Remove cached copies of the recordings, and whatever a remote `store` may have left.

    A cached file's name does not reveal its origin. For a remote store, this therefore removes all
    reports, and all shards but its live ones. Their readers download them again.
    """
    local_cache, is_remote = cache.get_local_cache(), not urls.is_local(store.url)
    live_paths = {
        local_cache.get_path(table.get_shard(name, record.shape).data_url)
        for table in (list_tables(store) if is_remote else ())
        for name, record in table.list_shards().items()
    }

    def should_remove(path: Path) -> bool:
        if path.suffix == ".tmp":  # A recent one may belong to a job on another store.
            return time.time() - path.stat().st_mtime > LEASE_TIMEOUT_SECONDS
        if path.suffix == ".html" or _is_shard_data(path):
            return is_remote and path not in live_paths
        with path.open("rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest() in content_hashes

    for file in objects.find_files(local_cache.directory.as_posix()):
        with (
            suppress(FileNotFoundError),  # Another process has evicted it.
            objects.translate_storage_errors("read", file.url, may_be_absent=True),
        ):
            if should_remove(Path(file.url)):
                objects.remove_file(file.url)


def _is_shard_data(path: Path) -> bool:
    """Return whether the file ends with the index of a shard of its size."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - SHARD_TRAILER.size))
        offset, length = SHARD_TRAILER.unpack(file.read().rjust(SHARD_TRAILER.size, b"\0"))
    return bool(length) and size == (offset // length + 1) * (length + 16) + 4
