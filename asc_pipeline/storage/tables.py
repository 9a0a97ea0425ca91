"""Feature tables: each clip's patches or deep features, as rows in immutable shards."""

import threading
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from types import TracebackType
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.errors import CorruptDataError, InputError
from asc_pipeline.schemas.clips import Clip, Segment
from asc_pipeline.schemas.keys import digest_bytes
from asc_pipeline.schemas.records import ShardRecord
from asc_pipeline.storage.filesystem import cache, objects
from asc_pipeline.storage.layout import RECORDS_DIRECTORY, SHARDS_DIRECTORY
from asc_pipeline.storage.record_log import RecordLog
from asc_pipeline.storage.shard_metadata import TableDescription, build_zarr_metadata
from asc_pipeline.storage.shards import Shard, write_chunks


class ClipLocation(NamedTuple):
    """The `patch_count` consecutive patches of a clip, from patch `offset` of `shard`."""

    key: str
    shard: Shard
    offset: int
    patch_count: int
    segments: tuple[Segment, ...]

    def select_segment(self, segment_index: int) -> ClipLocation:
        """Return the location of one of the clip's segments."""
        segment, earlier_segments = self.segments[segment_index], self.segments[:segment_index]
        offset = self.offset + sum([len(earlier.patches) for earlier in earlier_segments])
        return ClipLocation(self.key, self.shard, offset, len(segment.patches), (segment,))


class FeatureTable:
    """The shards and commit records below `url`. Only a `writable` table writes an index."""

    def __init__(self, url: str, *, writable: bool = True) -> None:
        self.url, self.writable = url, writable
        self.record_log = RecordLog(url, ShardRecord)
        self._locations: dict[str, ClipLocation] | None = None
        self._locations_lock = threading.Lock()

    def get_shard(self, name: str, shape: tuple[int, ...]) -> Shard:
        """Return the shard `name`, which need not exist."""
        return Shard(f"{self.url}/{SHARDS_DIRECTORY}/{name}.zarr", shape)

    def list_shards(self) -> dict[str, ShardRecord]:
        """Return the records of the shards that are committed, complete and not yet merged."""
        listing = objects.find_files(self.url)
        records_prefix = f"{self.url}/{RECORDS_DIRECTORY}/"
        while True:
            file_sizes = {file.url: file.size for file in listing}
            complete_records = {}
            for name, record in self.record_log.read_records(listing, merge=self.writable).items():
                shard = self.get_shard(name, record.shape)
                if file_sizes.get(shard.data_url) == shard.shard_bytes:
                    complete_records[name] = record
            if len(complete_records) == sum(url.startswith(records_prefix) for url in file_sizes):
                break
            # A concurrent merge can make a listing inconsistent, so repeat until it is stable.
            previous_listing, listing = listing, objects.find_files(self.url)
            if listing == previous_listing:
                break
        merged_names = {name for record in complete_records.values() for name in record.replaces}
        return {
            name: record for name, record in complete_records.items() if name not in merged_names
        }

    @property
    def locations(self) -> dict[str, ClipLocation]:
        """Return each clip's location by clip key, cached until `refresh`."""
        with self._locations_lock:
            if self._locations is None:
                self._locations = {
                    location.key: location
                    for name, record in self.list_shards().items()
                    for location in self._iterate_locations(name, record)
                }
            return self._locations

    def refresh(self) -> None:
        """Discard the cached locations."""
        with self._locations_lock:
            self._locations = None

    def _iterate_locations(self, name: str, record: ShardRecord) -> Iterable[ClipLocation]:
        shard, layouts = self.get_shard(name, record.shape), record.layouts
        patch_counts = [sum(len(segment.patches) for segment in layout) for layout in layouts]
        rows = zip(record.keys, record.offsets, record.layout_indices, strict=True)
        return (
            ClipLocation(key, shard, offset, patch_counts[layout_index], layouts[layout_index])
            for key, offset, layout_index in rows
        )

    def commit(
        self,
        name: str,
        shape: tuple[int, ...],
        rows: Mapping[str, tuple[int, tuple[Segment, ...]]],
        description: TableDescription,
        patch_coordinates: Mapping[str, NDArray[Any]],
        replaces: Mapping[str, int] = {},
    ) -> None:
        """Write the Zarr metadata and then the record of a shard whose data file is complete.

        Args:
            name: The shard's name.
            shape: The shape of its values, (patch, ...).
            rows: Each clip's patch offset and segments, by clip key.
            description: The table's settings.
            patch_coordinates: Arrays of shape (patch,), by coordinate name.
            replaces: The patch offset of each shard that was merged into this one, by name.
        """
        metadata_files = build_zarr_metadata(shape, description, patch_coordinates)
        shard_url = self.get_shard(name, shape).url
        objects.map_concurrently(
            lambda path: objects.write_bytes(f"{shard_url}/{path}", metadata_files[path]),
            metadata_files,
            storage_url=self.url,
        )
        layouts: dict[tuple[Segment, ...], int] = {}  # Most clips share one, which is stored once.
        record = ShardRecord.model_construct(
            shape=shape,
            keys=list(rows),
            offsets=[offset for offset, _ in rows.values()],
            layout_indices=[
                layouts.setdefault(layout, len(layouts)) for _, layout in rows.values()
            ],
            layouts=list(layouts),
            metadata_digests={
                path: digest_bytes(content) for path, content in metadata_files.items()
            },
            replaces=dict(replaces),
        )
        self.record_log.add_record(record, name)

    def locate_clips(self, keys: Iterable[str]) -> list[ClipLocation]:
        """Return the location of each clip key. Raise `CorruptDataError` if one is missing."""
        locations = self.locations
        try:
            return [locations[key] for key in keys]
        except KeyError:
            raise CorruptDataError(self.url, "has lost rows") from None


def find_replacement_shard(shard: Shard) -> tuple[Shard, int] | None:
    """Return the shard that `shard` was merged into and its patch offset there, or None."""
    table_url, _, directory_name = shard.url.rpartition(f"/{SHARDS_DIRECTORY}/")
    table, shard_name = (
        FeatureTable(table_url, writable=False),
        directory_name.removesuffix(".zarr"),
    )
    for name, record in table.list_shards().items():
        if shard_name in record.replaces:
            return table.get_shard(name, record.shape), record.replaces[shard_name]
    return None


class ShardWriter:
    """A context manager that streams clips into a new shard, and commits it on success."""

    def __init__(self, table: FeatureTable, describe: Callable[[], TableDescription]) -> None:
        self.table, self.describe, self.name = table, describe, uuid.uuid4().hex
        self._exit_stack = ExitStack()
        self._file: BinaryIO | None = None
        self._shard = table.get_shard(self.name, (0,))
        self._pending_segments: list[Segment] = []
        self._rows: dict[str, tuple[Clip, int, tuple[Segment, ...]]] = {}

    def __enter__(self) -> Self:
        return self

    def append_segment(self, segment: Segment, values: NDArray[np.floating]) -> None:
        """Append the (patch, ...) `values` of one segment of the current clip."""
        patch_count, patch_shape = self._shard.shape[0], self._shard.shape[1:]
        if patch_count and patch_shape != values.shape[1:]:
            raise InputError(f"Expected patches of {patch_shape}, got {values.shape[1:]}.")
        self._shard = self._shard._replace(shape=(patch_count + len(values), *values.shape[1:]))
        with objects.translate_storage_errors("write", self._shard.data_url):
            if self._file is None:
                path = self._exit_stack.enter_context(cache.open_for_upload(self._shard.data_url))
                self._file = self._exit_stack.enter_context(path.open("wb"))
            write_chunks(self._file, values)
        self._pending_segments.append(segment)

    def finish_clip(self, clip: Clip) -> None:
        """Assign to `clip` the segments appended since the previous clip."""
        segments, self._pending_segments = tuple(self._pending_segments), []
        offset = self._shard.shape[0] - sum(len(segment.patches) for segment in segments)
        self._rows[clip.key] = (clip, offset, segments)

    def discard_clips(self, keys: Iterable[str]) -> None:
        """Discard the current clip and `keys`. Their chunks stay in the file, unreferenced."""
        self._pending_segments = []
        for key in keys:
            self._rows.pop(key, None)

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error or not self._rows or not self._file:
            with suppress(OSError):  # On a full disk, closing fails as writing did.
                self._exit_stack.__exit__(GeneratorExit, GeneratorExit(), None)  # Skips the upload.
            return
        with objects.translate_storage_errors("write", self._shard.data_url), self._exit_stack:
            self._file.write(self._shard.build_index())
        rows = {key: (offset, segments) for key, (_, offset, segments) in self._rows.items()}
        coordinates = self._build_coordinates()
        self.table.commit(self.name, self._shard.shape, rows, self.describe(), coordinates)

    def _build_coordinates(self) -> dict[str, NDArray[Any]]:
        """Return each patch's clip key, path and start in its file; empty for a discarded clip."""
        patch_count = self._shard.shape[0]
        keys, paths, starts = [""] * patch_count, [""] * patch_count, np.full(patch_count, np.nan)
        for key, (clip, offset, segments) in self._rows.items():
            start_times = [
                (clip.start or 0) + segment.start + patch_start
                for segment in segments
                for patch_start in segment.patches
            ]
            patch_range = slice(offset, offset + len(start_times))
            keys[patch_range] = [key] * len(start_times)
            paths[patch_range] = [clip.path] * len(start_times)
            starts[patch_range] = start_times
        return {"clip": np.array(keys, "T"), "path": np.array(paths, "T"), "start": starts}
