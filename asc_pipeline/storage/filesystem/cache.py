"""A size-limited cache of remote objects on the local disk."""

import os
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from weakref import WeakKeyDictionary

from asc_pipeline.errors import ArchivedError, FileChangedError
from asc_pipeline.schemas.clips import FileInfo
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.settings import load_settings
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.filesystem.file_retries import remove_file, replace_file
from asc_pipeline.storage.filesystem.local import create_temporary_path, is_same_version
from asc_pipeline.storage.filesystem.write_guards import check_write

MAX_RESERVED_FRACTION = 0.8


class FileCache:
    """A least-recently-used cache of `limit` bytes, which never evicts a pinned file."""

    def __init__(self, directory: Path, limit: int) -> None:
        self.directory, self.limit = directory, limit
        self._lock = threading.Lock()
        self._pin_counts: Counter[Path] = Counter()
        self._fetch_locks = [threading.Lock() for _ in range(1024)]
        self._reservations: WeakKeyDictionary[object, dict[str, int]] = WeakKeyDictionary()
        self._spare_bytes = 0  # What can be added before the size is measured again

    def get_path(self, url: str, version: str = "") -> Path:
        """Return the cache path for one version of `url`."""
        return self.directory / compute_digest([url, version])

    @contextmanager
    def pin_file(self, path: Path, fill: Callable[[Path], None]) -> Iterator[Path]:
        """Yield `path`, protected from eviction. If it is not cached, `fill` writes it first."""
        with self._lock:
            self._pin_counts[path] += 1
        try:
            with self._fetch_locks[hash(path) % len(self._fetch_locks)]:
                try:
                    os.utime(path)
                except FileNotFoundError:
                    temporary_path = create_temporary_path(path)
                    try:
                        fill(temporary_path)
                        self.add(temporary_path, path)
                    finally:
                        remove_file(temporary_path)
            yield path
        finally:
            with self._lock:
                self._pin_counts -= Counter([path])
                self._evict_files()

    def reserve_capacity(self, reader: object, sizes: Mapping[str, int]) -> set[str]:
        """Reserve capacity for `reader`, and return the URLs in `sizes` that fit.

        Other live readers' reservations count against the limit. Otherwise the training and
        validation readers would evict each other's files in every epoch.
        """
        with self._lock:
            reserved_sizes = {
                url: size
                for reservation in self._reservations.values()
                for url, size in reservation.items()
            }
            free_bytes = MAX_RESERVED_FRACTION * self.limit - sum(reserved_sizes.values())
            reader_sizes = {}
            for url, size in sizes.items():
                if url in reserved_sizes:
                    reader_sizes[url] = size
                elif size <= free_bytes:
                    reader_sizes[url] = size
                    free_bytes -= size
            self._reservations[reader] = reader_sizes
            return set(reader_sizes)

    def add(self, source: Path, path: Path) -> None:
        """Move the file `source` into the cache at `path`."""
        with self._lock:
            self._spare_bytes -= source.stat().st_size
            replace_file(source, path)
            self._evict_files()

    def _evict_files(self) -> None:
        if self._spare_bytes >= 0:
            return
        files = sorted(
            objects.find_files(self.directory.as_posix()), key=lambda file: file.changed_at
        )
        total_bytes = sum(file.size for file in files)
        target = self.limit if total_bytes <= self.limit else 0.9 * self.limit
        newest_time = max((file.changed_at for file in files), default=0)
        for file in files:
            path = Path(file.url)
            being_written = path.suffix == ".tmp" and file.changed_at > newest_time - 3600
            if total_bytes > target and path not in self._pin_counts and not being_written:
                with suppress(OSError):  # Windows refuses while another process reads it.
                    path.unlink()
                    total_bytes -= file.size
        self._spare_bytes = min(
            self.limit - total_bytes, self.limit // 10
        )  # Other processes add files too.


def get_local_cache() -> FileCache:
    """Return this process's cache, as `ASC_CACHE` and `ASC_CACHE_GB` configure it."""
    return _create_cache(os.environ.get("ASC_CACHE"), os.environ.get("ASC_CACHE_GB"), os.getpid())


@cache
def _create_cache(*environment: object) -> FileCache:
    settings = load_settings()
    directory = settings.cache / "objects"
    with objects.translate_storage_errors("create", str(directory)):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return FileCache(directory, int(settings.cache_gb * 1e9))


def download_file(url: str, target: Path) -> None:
    """Copy the remote object `url` to `target`."""
    from asc_pipeline.storage.filesystem.remote import get_remote_filesystem

    with objects.translate_storage_errors("read", url, may_be_absent=True):
        get_remote_filesystem(url).download_file(url, target)


@contextmanager
def open_local_copy(file: FileInfo) -> Iterator[Path]:
    """Yield a local path with the listed version of `file`, or raise `FileChangedError`."""

    def check_unchanged() -> None:
        current = objects.stat_file(file.url)
        if current is None:
            raise FileChangedError("it is gone, or a broken link")
        if not is_same_version(current, file):
            raise FileChangedError("it changed while it was being read")

    def fetch_file(target: Path) -> None:
        try:
            download_file(file.url, target)
        except ArchivedError:  # The audio may be valid, so this failure is not cached.
            raise FileChangedError("it is in cold storage, such as Glacier; restore it") from None
        except FileNotFoundError:
            pass
        check_unchanged()

    if urls.is_local(file.url):
        check_unchanged()
        try:
            with objects.translate_storage_errors("read", file.url):
                Path(file.url).open("rb").close()  # A decoder would report invalid audio.
            yield Path(file.url)
        finally:
            check_unchanged()
    else:
        cache = get_local_cache()
        version = file.stat_signature or uuid.uuid4().hex  # Without one, nothing is reused.
        with cache.pin_file(cache.get_path(file.url, version), fetch_file) as path:
            yield path


@contextmanager
def open_for_upload(url: str) -> Iterator[Path]:
    """Yield a path for a large immutable object, and publish it at `url` on success."""
    is_local = urls.is_local(url)
    target = Path(url) if is_local else get_local_cache().get_path(url)
    with objects.translate_storage_errors("write", url):
        temporary_path = create_temporary_path(target)
    try:
        yield temporary_path
        check_write(url)
        with objects.translate_storage_errors("write", url):
            if is_local:
                replace_file(temporary_path, target)
            else:
                from asc_pipeline.storage.filesystem.remote import get_remote_filesystem

                get_remote_filesystem(url).upload_file(temporary_path, url)
                get_local_cache().add(temporary_path, target)  # The next stage is about to read it.
    finally:
        remove_file(temporary_path)
