"""Renames and removals that wait for other programs to close the file.

Windows and SMB shares raise `PermissionError` while a reader, an indexer or a virus scanner has
the file open.
"""

import time
from collections.abc import Callable
from pathlib import Path

RETRY_DELAYS_SECONDS = tuple(0.01 * 2**attempt for attempt in range(9))  # 5.1 s in total


def replace_file(source: Path, target: Path | str) -> None:
    """Rename `source` to `target` atomically, retrying after a `PermissionError`."""
    _retry_while_locked(lambda: source.replace(target))


def remove_file(path: Path) -> None:
    """Remove `path` if it exists, retrying after a `PermissionError`."""
    _retry_while_locked(lambda: path.unlink(missing_ok=True))


def _retry_while_locked(operation: Callable[[], object]) -> None:
    for delay in RETRY_DELAYS_SECONDS:
        try:
            operation()
            return
        except PermissionError:
            time.sleep(delay)
    operation()
