"""Find a store's batch directories, and the recordings that each one lists."""

from collections.abc import Iterator
from typing import NamedTuple

from asc_pipeline.inference.batch import parts
from asc_pipeline.inference.batch.entries import RANGE_SEPARATOR
from asc_pipeline.inference.batch.update import STATE_FILENAME
from asc_pipeline.schemas.batches import BatchState
from asc_pipeline.schemas.records import BatchRecord
from asc_pipeline.storage import layout
from asc_pipeline.storage.checksummed_io import read_record, read_record_if_valid
from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.store import Store


class BatchRecording(NamedTuple):
    """One version of a file that a batch directory lists."""

    url: str
    content_hash: str
    acoustic_fingerprint: str  # Empty if it is unknown, or the file is silent
    row_count: int


def read_batch_records(store: Store) -> dict[str, BatchRecord]:
    """Return the store's record of each batch directory, by the record's URL."""
    files = objects.find_files(f"{store.url}/{layout.BATCHES_DIRECTORY}")
    return {
        file.url: record
        for file in files
        if file.url.endswith(".json") and (record := read_record(file.url, BatchRecord))
    }


def is_batch_directory(directory: str) -> bool:
    """Return whether `directory` has the parts or the state of a batch prediction."""
    hidden_urls = (f"{directory}/{name}" for name in (STATE_FILENAME, parts.MERGE_FILENAME))
    return any(map(objects.stat_file, hidden_urls)) or bool(parts.list_parts(directory))


def iterate_batch_recordings(directory: str) -> Iterator[BatchRecording]:
    """Yield the recordings of each part of `directory`, then those in its state, without rows."""
    part_urls = [file.url for file in parts.list_parts(directory)]
    for recordings in objects.map_concurrently(
        list_part_recordings,
        [*part_urls, f"{directory}/{parts.MERGE_FILENAME}"],
        storage_url=directory,
    ):
        yield from recordings
    state = read_record_if_valid(f"{directory}/{STATE_FILENAME}", BatchState) or BatchState()
    for url, inspection in state.inspections.items():
        yield BatchRecording(url, inspection.content, inspection.signature, 0)


def list_part_recordings(part_url: str) -> list[BatchRecording]:
    """Return an entry for each clip that has rows in the part; none if the part is absent."""
    column_names = ["source", "content", "signature"]
    if (table := parts.read_part(part_url, column_names)) is None:
        return []
    groups = table.group_by(table.column_names, use_threads=False).aggregate([([], "count_all")])
    return [
        BatchRecording(
            row["source"].partition(RANGE_SEPARATOR)[0],
            row["content"],
            row.get("signature") or "",
            row["count_all"],
        )
        for row in groups.to_pylist()
    ]
