"""The Parquet parts of a batch directory.

A clip's rows are stored in one part, and every change replaces one part atomically. No storage can
replace several files atomically, so parts are never merged: new rows are appended to small parts.
"""

import re
import uuid
from collections.abc import Callable, Iterator, Set
from datetime import UTC, datetime
from typing import Any

from asc_pipeline.errors import InputError
from asc_pipeline.inference.batch.table_schema import (
    add_missing_columns,
    derive_time_columns,
    get_schema,
)
from asc_pipeline.schemas.clips import FileInfo
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.manifests import decode_parquet, encode_parquet

PART_NAME_PATTERN = re.compile(r"part-\d{8}T\d{12}-[0-9a-f]{32}\.parquet")
MERGE_FILENAME = ".merging"  # The rows of a merge that release 0.2.0 did not finish

Row = dict[str, Any]
EntryKey = tuple[str, str]  # A clip's `source` and `content`


def list_parts(directory: str) -> list[FileInfo]:
    """Return the parts in `directory`, oldest first."""
    files = objects.find_files(directory, prefix="part-")
    return [file for file in files if PART_NAME_PATTERN.fullmatch(file.url[len(directory) + 1 :])]


def create_part_url(directory: str) -> str:
    """Return the URL of a new part."""
    return f"{directory}/part-{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex}.parquet"


def read_part(part_url: str, columns: list[str] | None) -> Any:
    """Return a pyarrow table with those of `columns` that the part has, or None if it is absent."""
    part_bytes = objects.read_bytes(part_url)
    try:
        return None if part_bytes is None else decode_parquet(part_bytes, columns)
    except (ValueError, OSError) as error:
        raise InputError(
            f"{urls.redact_url(part_url)} is corrupt. Remove it to predict its clips again."
        ) from error


def rewrite_part(part_url: str, transform: Callable[[list[Row]], list[Row]]) -> None:
    """Replace the part's rows with `transform(rows)`. A part without rows is removed."""
    table = read_part(part_url, None)
    _write_part(part_url, _build_table(transform([] if table is None else table.to_pylist())))


def replace_rows(part_url: str, removed_keys: Set[EntryKey], new_rows: list[Row]) -> None:
    """Remove the rows of `removed_keys` and append `new_rows`, in one atomic write."""
    import pyarrow

    table, old_table = _build_table(new_rows), read_part(part_url, None)
    if old_table is not None:
        retained_table = old_table.filter([key not in removed_keys for key in _get_keys(old_table)])
        table = pyarrow.concat_tables([add_missing_columns(retained_table), table])
    _write_part(part_url, table)


def list_merged_parts(merged_table: Any) -> list[str]:
    """Return the names of the parts whose rows a `MERGING` table holds."""
    names = merged_table.schema.metadata[b"replaces"].decode().split()
    return list(filter(PART_NAME_PATTERN.fullmatch, names))


def recover_interrupted_merge(directory: str) -> None:
    """Restore the rows that only the `MERGING` file holds. No step hides or repeats a row."""
    if (merged_table := read_part(f"{directory}/{MERGE_FILENAME}", None)) is None:
        return
    first_url, *other_urls = (f"{directory}/{name}" for name in list_merged_parts(merged_table))
    tables = (read_part(url, ["source", "content"]) for url in other_urls)
    visible_keys = {key for table in tables if table is not None for key in _get_keys(table)}
    table = merged_table.filter([key not in visible_keys for key in _get_keys(merged_table)])
    _write_part(first_url, table.replace_schema_metadata())
    objects.remove_file(f"{directory}/{MERGE_FILENAME}")


def _get_keys(table: Any) -> Iterator[EntryKey]:
    return zip(table["source"].to_pylist(), table["content"].to_pylist(), strict=True)


def _build_table(rows: list[Row]) -> Any:
    import pyarrow

    return pyarrow.Table.from_pylist(rows, get_schema())


def _write_part(part_url: str, table: Any) -> None:
    if not len(table):
        return objects.remove_file(part_url)
    objects.write_bytes(part_url, encode_parquet(derive_time_columns(table)), durable=True)
