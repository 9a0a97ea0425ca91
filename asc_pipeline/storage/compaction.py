"""Merging of the small shards that nightly jobs leave, while other jobs use the table.

The new shard's record has the offset of each old shard, so a reader that misses one can follow it.
"""

import shutil
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.errors import CorruptDataError, StoreBusyError
from asc_pipeline.schemas.keys import digest_bytes
from asc_pipeline.schemas.records import ShardRecord
from asc_pipeline.storage import layout
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.leases import acquire_lease
from asc_pipeline.storage.migrations import format_1
from asc_pipeline.storage.shard_metadata import (
    PATCH_COORDINATE_NAMES,
    TableDescription,
    read_patch_coordinates,
)
from asc_pipeline.storage.shards import Shard
from asc_pipeline.storage.tables import FeatureTable

MAX_SMALL_SHARD_COUNT = 16
# A shard is small if it is below both limits. A merged shard has up to four times either.
SMALL_SHARD_BYTES, SMALL_SHARD_CLIP_COUNT = 16e6, 5_000


def compact_small_shards(table: FeatureTable, describe: Callable[[], TableDescription]) -> None:
    """Merge the small shards of `table`, if there are many and no other job is merging.

    The caller must hold a run lease.
    """
    shards = {location.shard for location in table.locations.values()}
    if sum(shard.shard_bytes < SMALL_SHARD_BYTES for shard in shards) <= MAX_SMALL_SHARD_COUNT:
        return
    store_url = table.url.rpartition(f"/{layout.TABLES_DIRECTORY}/")[0]
    # A corrupt shard is repaired by the job that needs its rows.
    with suppress(StoreBusyError, CorruptDataError), acquire_lease(store_url, "merge"):
        records = table.list_shards()
        relative_sizes = {
            name: max(
                table.get_shard(name, record.shape).shard_bytes / SMALL_SHARD_BYTES,
                len(record.keys) / SMALL_SHARD_CLIP_COUNT,
            )
            for name, record in records.items()
        }
        small_names = [name for name, size in relative_sizes.items() if size < 1]
        while len(small_names) > MAX_SMALL_SHARD_COUNT // 4:
            merge_group, group_size = {}, 0.0
            while small_names and group_size < 3:
                name = small_names.pop()
                merge_group[name] = records[name]
                group_size += relative_sizes[name]
            _merge_shards(table, merge_group, describe())
        _remove_merged_shards(table)
    table.refresh()


def _merge_shards(
    table: FeatureTable, records: Mapping[str, ShardRecord], description: TableDescription
) -> None:
    """Commit one shard that concatenates the shards of `records`."""
    shard_contents = objects.map_concurrently(
        lambda name: _read_shard(table.get_shard(name, records[name].shape), records[name]),
        records,
        storage_url=table.url,
    )
    patch_count, rows, replaces = 0, {}, dict[str, int]()
    coordinates: list[dict[str, NDArray[Any]]] = []
    for (name, record), (_, coordinate_files) in zip(records.items(), shard_contents, strict=True):
        for key, offset, layout_index in zip(
            record.keys, record.offsets, record.layout_indices, strict=True
        ):
            rows[key] = (patch_count + offset, record.layouts[layout_index])
        replaces[name] = patch_count
        replaces |= {older: patch_count + offset for older, offset in record.replaces.items()}
        coordinates.append(
            read_patch_coordinates(coordinate_files)
            if coordinate_files
            else format_1.create_empty_coordinates(record.shape[0])
        )
        patch_count += record.shape[0]
    merged_name = uuid.uuid4().hex
    merged_shard = table.get_shard(merged_name, (patch_count, *record.shape[1:]))
    content = b"".join([*(chunks for chunks, _ in shard_contents), merged_shard.build_index()])
    objects.write_bytes(merged_shard.data_url, content, durable=True)
    merged_coordinates = {
        name: np.concatenate([arrays[name] for arrays in coordinates])
        for name in PATCH_COORDINATE_NAMES
    }
    table.commit(merged_name, merged_shard.shape, rows, description, merged_coordinates, replaces)


def _read_shard(shard: Shard, record: ShardRecord) -> tuple[bytes, dict[str, bytes]]:
    """Return the verified chunks of `shard`, and its verified coordinate files by path."""
    chunks = objects.read_bytes(shard.data_url, 0, shard.shape[0] * shard.chunk_bytes) or b""
    shard.decode_chunks(chunks, shard.shape[0])
    return chunks, read_coordinate_files(shard, record)


def read_coordinate_files(shard: Shard, record: ShardRecord) -> dict[str, bytes]:
    """Return the verified files of the patch coordinates of `shard` by path; none in format 1."""
    coordinate_files = {}
    for path, expected_digest in record.metadata_digests.items():
        if path.startswith(PATCH_COORDINATE_NAMES):
            coordinate_files[path] = objects.read_bytes(f"{shard.url}/{path}") or b""
            if digest_bytes(coordinate_files[path]) != expected_digest:
                raise CorruptDataError(shard.url, "is missing or modified")
    return coordinate_files


def _remove_merged_shards(table: FeatureTable) -> None:
    """Remove every merged shard, records first. This also completes a killed merge."""
    merged_names = {name for record in table.list_shards().values() for name in record.replaces}
    for directory in (layout.RECORDS_DIRECTORY, layout.SHARDS_DIRECTORY):
        directory_url = f"{table.url}/{directory}"
        obsolete_urls = [
            file.url
            for file in objects.find_files(directory_url)
            if file.url.removeprefix(f"{directory_url}/").partition(".")[0] in merged_names
        ]
        objects.map_concurrently(objects.remove_file, obsolete_urls, storage_url=table.url)
    if urls.is_local(table.url):  # Unlike a bucket, a disk keeps empty directories.
        for name in merged_names:
            shutil.rmtree(table.get_shard(name, ()).url, ignore_errors=True)
