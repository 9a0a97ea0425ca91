"""Erase recordings' rows from the shards that they share with other recordings.

A new shard replaces each old one in a single commit. The erased patches become NaN, so all others
keep their offsets, and a reader without a lease follows the replacement as it follows a merge.
"""

import io
import json
import os
import uuid
from collections.abc import Sequence, Set
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.errors import CorruptDataError
from asc_pipeline.experiments.usage.run_usage import get_content_hash
from asc_pipeline.schemas.keys import digest_bytes
from asc_pipeline.schemas.records import ShardRecord
from asc_pipeline.storage import layout
from asc_pipeline.storage.compaction import read_coordinate_files
from asc_pipeline.storage.filesystem import cache, objects
from asc_pipeline.storage.inventory import ItemKind, StoredItem, remove_item
from asc_pipeline.storage.migrations import format_1
from asc_pipeline.storage.reader import BLOCK_BYTES
from asc_pipeline.storage.shard_metadata import (
    GROUP_METADATA_PATH,
    TableDescription,
    read_patch_coordinates,
)
from asc_pipeline.storage.shards import Shard, write_chunks
from asc_pipeline.storage.store import Store
from asc_pipeline.storage.tables import FeatureTable


class AffectedShard(NamedTuple):
    """A committed shard, and the keys of its rows that are to be erased."""

    table: FeatureTable
    name: str
    record: ShardRecord
    erased_keys: frozenset[str]


def find_affected_shards(store: Store, content_hashes: Set[str]) -> list[AffectedShard]:
    """Return the live shards of every table that have a row of any of `content_hashes`."""
    affected_shards = []
    for table in list_tables(store):
        for name, record in table.list_shards().items():
            if keys := {key for key in record.keys if get_content_hash(key) in content_hashes}:
                affected_shards.append(AffectedShard(table, name, record, frozenset(keys)))
    return affected_shards


def list_tables(store: Store) -> list[FeatureTable]:
    """Return every table of `store`. Reading them writes no index."""
    tables_url = f"{store.url}/{layout.TABLES_DIRECTORY}"
    return [
        FeatureTable(f"{tables_url}/{key}", writable=False)
        for key in objects.list_names(tables_url)
    ]


def erase_shard_rows(affected: AffectedShard) -> None:
    """Supersede or uncommit the shard. `remove_dead_shards` then removes its files."""
    if not affected.erased_keys.issuperset(affected.record.keys):
        with suppress(CorruptDataError):  # The job that needs its other rows recomputes them.
            return _commit_replacement(affected)
    # Otherwise the shards that were merged into it, if a kill left any, would be live again.
    for name in (*affected.record.replaces, affected.name):
        objects.remove_file(affected.table.record_log.get_record_url(name))


def remove_dead_shards(store: Store, items: Sequence[StoredItem]) -> None:
    """Remove the shards that are superseded, uncommitted or incomplete. No job may be writing."""
    live_shards = {
        (table.url.rpartition("/")[2], name)
        for table in list_tables(store)
        for name in table.list_shards()
    }
    dead_items = [
        item for item in items if item.kind is ItemKind.SHARD and item.identifier not in live_shards
    ]
    objects.map_concurrently(
        lambda item: remove_item(store.url, item), dead_items, storage_url=store.url
    )


def _commit_replacement(affected: AffectedShard) -> None:
    """Commit a copy of the shard without the erased rows and without unreferenced patches."""
    table, old_name, record, erased_keys = affected
    old_shard = table.get_shard(old_name, record.shape)
    coordinate_files = read_coordinate_files(old_shard, record)
    coordinates = (
        read_patch_coordinates(coordinate_files)
        if coordinate_files
        else format_1.create_empty_coordinates(record.shape[0])
    )
    rows, is_erased = {}, np.ones(record.shape[0], bool)
    for key, offset, layout_index in zip(
        record.keys, record.offsets, record.layout_indices, strict=True
    ):
        if key not in erased_keys:
            segments = record.layouts[layout_index]
            rows[key] = (offset, segments)
            is_erased[offset : offset + sum(len(segment.patches) for segment in segments)] = False
    # A merged shard may hold a retained clip twice, and a reader may follow the other copy.
    is_erased &= [key not in rows for key in coordinates["clip"].tolist()]
    for name, empty_values in format_1.create_empty_coordinates(record.shape[0]).items():
        coordinates[name][is_erased] = empty_values[is_erased]
    description, new_name = _read_description(old_shard, record), uuid.uuid4().hex
    _copy_chunks(old_shard, table.get_shard(new_name, record.shape), is_erased)
    replaces = record.replaces | {old_name: 0}
    table.commit(new_name, record.shape, rows, description, coordinates, replaces)


def _copy_chunks(source: Shard, target: Shard, is_erased: NDArray[np.bool_]) -> None:
    """Copy the data file in blocks, with NaN in the patches of the (patch,) mask `is_erased`."""
    empty_chunk = io.BytesIO()
    write_chunks(empty_chunk, np.full((1, *source.shape[1:]), np.nan, np.float16))
    chunks_per_block = max(1, BLOCK_BYTES // source.chunk_bytes)
    with (
        objects.translate_storage_errors("write", target.data_url),
        cache.open_for_upload(target.data_url) as path,
        path.open("wb") as file,
    ):
        for start in range(0, source.shape[0], chunks_per_block):
            stop = min(source.shape[0], start + chunks_per_block)
            byte_range = (start * source.chunk_bytes, stop * source.chunk_bytes)
            block = objects.read_bytes(source.data_url, *byte_range) or b""
            source.decode_chunks(block, stop - start)
            chunks = np.frombuffer(block, np.uint8).reshape(stop - start, -1).copy()
            chunks[is_erased[start:stop]] = np.frombuffer(empty_chunk.getvalue(), np.uint8)
            file.write(chunks.data)
        file.write(target.build_index())
        file.flush()
        os.fsync(file.fileno())  # The audio of the other rows may no longer exist.


def _read_description(shard: Shard, record: ShardRecord) -> TableDescription:
    """Return the settings and frequencies that `shard` stores; neither in format 1."""
    import zarr
    from zarr.core.buffer.cpu import Buffer

    files = {}
    for path, expected_digest in record.metadata_digests.items():
        if path == GROUP_METADATA_PATH or path.startswith("frequency/"):
            files[path] = objects.read_bytes(f"{shard.url}/{path}") or b""
            if digest_bytes(files[path]) != expected_digest:
                raise CorruptDataError(shard.url, "is missing or modified")
    attributes = json.loads(files.pop(GROUP_METADATA_PATH, b"{}")).get("attributes", {})
    buffers = {path: Buffer.from_bytes(content) for path, content in files.items()}
    frequencies = np.asarray(zarr.open_array(buffers, path="frequency")[:]) if files else None
    return TableDescription(
        attributes.get(layout.SETTINGS_ATTRIBUTE, {}),
        None if frequencies is None else frequencies.tolist(),
    )
