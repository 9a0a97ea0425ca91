"""The local file system. fsspec's is not atomic, follows no links and rounds timestamps."""

import errno
import os
import shutil
import stat
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from asc_pipeline.schemas.clips import FileInfo
from asc_pipeline.storage.filesystem.file_retries import remove_file, replace_file

NOT_FOUND_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
WINDOWS_EPOCH = 116_444_736_000_000_000  # 1970, in tenths of a microsecond since 1601


class LocalFilesystem:
    """The storage primitives for local paths."""

    def stat_file(self, url: str) -> FileInfo | None:
        """Return a file's metadata, or None if `url` is not a file."""
        try:
            status = os.stat(url)  # noqa: PTH116 (Path costs more than the call)
        except OSError as error:
            if error.errno in NOT_FOUND_ERRNOS:
                return None
            raise
        except ValueError:  # A name with a null character
            return None
        return _build_file_info(url, status) if stat.S_ISREG(status.st_mode) else None

    def find_files(self, url: str, enter: Callable[[str], bool], prefix: str) -> Iterator[FileInfo]:
        """Yield the files below `url` whose relative path starts with `prefix`."""
        if not Path(url).is_dir():
            return
        pending_directories: deque[tuple[str, tuple[str, ...]]] = deque([(url.rstrip("/"), ())])
        while pending_directories:
            directory, ancestors = pending_directories.popleft()
            real_path = os.path.realpath(directory)
            if any(Path(ancestor).is_relative_to(real_path) for ancestor in ancestors):
                continue  # A symbolic link to an ancestor.
            # Another process may remove a directory or a file while it is being listed.
            with suppress(FileNotFoundError), os.scandir(directory + "/") as entries:
                for entry in entries:
                    path = f"{directory}/{entry.name}"
                    if not ancestors and not entry.name.startswith(prefix):
                        continue
                    if Path(path).is_dir() if entry.is_symlink() else entry.is_dir():
                        if enter(path):
                            pending_directories.append((path, (*ancestors, real_path)))
                    elif file := self.stat_file(path):
                        yield file
                    elif entry.is_symlink():
                        yield FileInfo(path, 0, "", 0)  # Broken: it is reported when it is read.

    def list_names(self, url: str) -> list[str]:
        """Return the names directly in the directory `url`."""
        return [path.name for path in Path(url).iterdir()] if Path(url).is_dir() else []

    def read_bytes(self, url: str, start: int | None = None, end: int | None = None) -> bytes:
        """Return bytes `start` to `end`, or raise `FileNotFoundError`."""
        with Path(url).open("rb") as file:
            file.seek(start or 0)
            return file.read(-1 if end is None else end - (start or 0))

    def write_bytes(self, url: str, content: bytes, durable: bool) -> None:
        """Replace the file atomically."""
        with _stage_file(url, content, durable) as temporary_path:
            with suppress(OSError):  # A private file stays private.
                shutil.copymode(url, temporary_path)
            replace_file(temporary_path, url)

    def create_if_absent(self, url: str, content: bytes) -> bool:
        """Create the file atomically, and return False if another writer did."""
        with _stage_file(url, content, durable=True) as temporary_path:
            try:
                try:
                    os.link(temporary_path, url)
                except FileExistsError, FileNotFoundError:
                    raise
                except OSError:  # exFAT and some network drives have no hard links.
                    Path(url).touch(exist_ok=False)
                    replace_file(temporary_path, url)
            except FileExistsError:
                # NFS reports this for a successful link whose first reply was lost.
                return temporary_path.stat().st_nlink > 1
        return True

    def remove_file(self, url: str) -> None:
        """Remove the file if it exists."""
        remove_file(Path(url))


def _build_file_info(url: str, status: os.stat_result) -> FileInfo:
    changed_ns = _get_windows_change_time(url) if os.name == "nt" else status.st_ctime_ns
    stat_signature = f"{status.st_size}-{status.st_mtime_ns}-{changed_ns}-{status.st_ino}"
    return FileInfo(url, status.st_size, stat_signature if changed_ns else "", changed_ns / 1e9)


def _get_windows_change_time(url: str) -> int:
    """Return the change time in nanoseconds, or 0. On Windows `st_ctime` is the creation time."""
    import ctypes
    import msvcrt

    basic_info = (ctypes.c_int64 * 5)()  # FILE_BASIC_INFO, whose fourth field is ChangeTime
    with suppress(OSError), Path(url).open("rb") as file:
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))  # type: ignore[attr-defined]
        get_file_information = ctypes.windll.kernel32.GetFileInformationByHandleEx  # type: ignore[attr-defined]
        if get_file_information(handle, 0, basic_info, ctypes.sizeof(basic_info)) and basic_info[3]:
            return (basic_info[3] - WINDOWS_EPOCH) * 100
    return 0


def is_same_version(current: FileInfo, listed: FileInfo) -> bool:
    """Return whether a file is unchanged. Inodes are ignored, since they differ between hosts."""
    if "://" in current.url:
        return current.stat_signature == listed.stat_signature
    return current.stat_signature.rpartition("-")[0] == listed.stat_signature.rpartition("-")[0]


def create_temporary_path(path: Path) -> Path:
    """Create the parent of `path`, and return a unique hidden path in it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".asc-{uuid.uuid4().hex}.tmp")


@contextmanager
def _stage_file(url: str, content: bytes, durable: bool) -> Iterator[Path]:
    """Yield a temporary file beside `url` that holds `content`, and then remove it."""
    temporary_path = create_temporary_path(Path(url))
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        yield temporary_path
    finally:
        remove_file(temporary_path)
