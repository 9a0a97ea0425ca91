"""The CSV table of decisions. Each write replaces the file atomically, so it survives a kill."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from asc_pipeline.datasets.corrections.decisions import Decision, read_decisions
from asc_pipeline.errors import InputError
from asc_pipeline.inference.outputs.tables import format_csv
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.settings import load_settings
from asc_pipeline.storage.filesystem import objects, urls

COLUMNS = (
    *("path", "start", "end", "label", "decision", "given", "predicted", "confidence"),
    *("retimed", "run", "sample", "draw", "item", "reviewed_at"),
    *("group", "site", "time", "complete_for", "events", "shown_events", "content", "fingerprint"),
)
HEADER_BYTE_COUNT = 2000
LOCK_TIMEOUT_SECONDS = 60


class DecisionTable:
    """The table at `location`, on disk or in a bucket. Columns that a user adds are preserved."""

    def __init__(self, location: urls.PathOrUrl) -> None:
        self.url = urls.normalize_url(location)
        if urls.get_suffix(self.url) != ".csv":
            raise InputError(f"Expected --labels to end in .csv, got {urls.redact_url(self.url)}.")
        # Without its NUL bytes, a UTF-16 header compares as ASCII.
        header = (objects.read_bytes(self.url) or b"")[:HEADER_BYTE_COUNT].replace(b"\0", b"")
        if header and b"reviewed_at" not in header.lower():
            raise InputError(
                f"{urls.redact_url(self.url)} was not written by `asc review`, and is never "
                "changed. Name a new file; `asc run` takes --labels more than once."
            )
        if urls.is_local(self.url):
            # Processes share this lock whatever their cache directory or symbolic link.
            real_path = Path(self.url).resolve()
            self._write_url = real_path.as_posix()
            self._lock_path = real_path.with_name(f".{real_path.name}.lock")
        else:
            self._write_url = self.url
            self._lock_path = load_settings().cache / "locks" / compute_digest(self.url)

    def read(self) -> list[Decision]:
        """Return all rows, oldest first, or none if the file is missing or empty."""
        file = objects.stat_file(self.url)
        rows = read_decisions(self.url) if file and file.size else []
        return [row._replace(cells=_normalize_column_names(row.cells)) for row in rows]

    @contextmanager
    def lock_rows(self) -> Iterator[list[Decision]]:
        """Exclude other threads and processes from writing, and yield the current rows."""
        lock = FileLock(self._lock_path, timeout=LOCK_TIMEOUT_SECONDS)
        with objects.translate_storage_errors("lock", self.url):
            self._lock_path.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        try:
            yield self.read()
        finally:
            lock.release()

    def replace_row(
        self, rows: Sequence[Decision], item_id: str, cells: dict[str, Any] | None
    ) -> None:
        """Write the table with one item's row replaced. Call this inside `lock_rows`.

        Args:
            rows: The rows that `lock_rows` yielded.
            item_id: The `item` cell of the row to replace.
            cells: The new row by column, which goes last, or None to delete the row.
        """
        records: list[dict[str, Any]] = []
        previous_cells: dict[str, str] = {}
        for row in rows:
            if row.cells.get("item") == item_id:
                previous_cells = row.cells
            else:
                records.append(row.cells | {"start": row.start, "end": row.end})
        if cells:
            timestamp = datetime.now(UTC).isoformat(timespec="seconds")
            records.append(previous_cells | cells | {"item": item_id, "reviewed_at": timestamp})
        column_names = dict.fromkeys([*COLUMNS, *(name for row in rows for name in row.cells)])
        columns = {name: [record.get(name) for record in records] for name in column_names}
        objects.write_bytes(self._write_url, format_csv(columns).encode(), durable=True)


def _normalize_column_names(cells: dict[str, str]) -> dict[str, str]:
    """Return `cells` with the names of `COLUMNS` in lower case, however a user retyped them."""
    return {name.lower() if name.lower() in COLUMNS else name: cell for name, cell in cells.items()}
