"""Random access to patches or deep features, with checksum verification of every chunk."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.errors import CorruptDataError
from asc_pipeline.schemas.clips import SegmentFeatures
from asc_pipeline.storage.filesystem import cache, objects, urls
from asc_pipeline.storage.filesystem.file_retries import remove_file
from asc_pipeline.storage.shards import Shard
from asc_pipeline.storage.tables import ClipLocation, find_replacement_shard

BLOCK_BYTES = 1 << 24

Values = NDArray[np.float16]


class FeatureReader:
    """The patches of `rows`, indexed from 0 in that order, as an array of `shape`."""

    def __init__(self, rows: Sequence[ClipLocation]) -> None:
        self.rows = rows
        shard_indices: dict[Shard, int] = {}
        self._row_shard_indices = np.array(
            [shard_indices.setdefault(row.shard, len(shard_indices)) for row in rows]
        )
        self._shards = list(shard_indices)
        self._replacements: dict[Shard, tuple[Shard, int]] = {}
        self._row_offsets = np.array([row.offset for row in rows])
        self._row_bounds = np.cumsum([0, *(row.patch_count for row in rows)])
        self.shape = (int(self._row_bounds[-1]), *self._shards[0].shape[1:])
        # Remote shards that fit in the cache are downloaded once. Downloading the others would
        # evict those in every epoch, so the others are read with range requests.
        self._cached_shards: set[Shard] = set()
        if not urls.is_local(self._shards[0].url):
            shard_sizes = {shard.data_url: shard.shard_bytes for shard in self._shards}
            reserved_urls = cache.get_local_cache().reserve_capacity(self, shard_sizes)
            self._cached_shards = {
                shard for shard in self._shards if shard.data_url in reserved_urls
            }

    def read(self, indices: NDArray[np.int64]) -> Values:
        """Return the patches at `indices`, with one request for each range of adjacent chunks."""
        row_indices = np.searchsorted(self._row_bounds, indices, "right") - 1
        shard_indices = self._row_shard_indices[row_indices]
        chunk_indices = self._row_offsets[row_indices] + indices - self._row_bounds[row_indices]
        order = np.lexsort((chunk_indices, shard_indices))
        is_gap = (np.diff(shard_indices[order]) != 0) | (np.diff(chunk_indices[order]) != 1)
        values = np.empty((len(indices), *self.shape[1:]), np.float16)

        def fill_range(positions: NDArray[np.int64]) -> None:
            shard, offset = self._shards[shard_indices[positions[0]]], chunk_indices[positions[0]]
            values[positions] = self._read_range(shard, int(offset), len(positions))

        ranges = np.split(order, np.flatnonzero(is_gap) + 1) if len(order) else []
        is_local = all(
            self._is_downloaded(self._shards[index]) for index in np.unique(shard_indices)
        )
        storage_url = "" if is_local else self._shards[0].url
        objects.map_concurrently(fill_range, ranges, storage_url=storage_url)
        return values

    def iterate_segment_values(self) -> Iterator[Values]:
        """Yield each segment's (patch, ...) values in order, reading `BLOCK_BYTES` at a time."""
        patch_counts = [len(segment.patches) for row in self.rows for segment in row.segments]
        bounds = np.cumsum([0, *patch_counts])
        patches_per_block = BLOCK_BYTES // self._shards[0].chunk_bytes
        start = 0
        while start < len(patch_counts):
            block_end = int(np.searchsorted(bounds, bounds[start] + patches_per_block)) - 1
            stop = max(start + 1, block_end)
            block = self.read(np.arange(bounds[start], bounds[stop]))
            yield from np.split(block, bounds[start + 1 : stop] - bounds[start])
            start = stop

    def iterate_segments(self) -> Iterator[SegmentFeatures]:
        """Yield each segment with its values, in order."""
        segments = (segment for row in self.rows for segment in row.segments)
        return map(SegmentFeatures, segments, self.iterate_segment_values(), strict=True)

    def _is_downloaded(self, shard: Shard) -> bool:
        if shard not in self._cached_shards:
            return False
        return cache.get_local_cache().get_path(shard.data_url).exists()

    def _read_range(self, shard: Shard, offset: int, chunk_count: int) -> Values:
        """Read adjacent chunks, from the replacement shard if `shard` has since been merged."""
        if shard not in self._replacements:
            try:
                return self._read_chunks(shard, offset, chunk_count)
            except CorruptDataError:
                if not (replacement := find_replacement_shard(shard)):
                    raise
                self._replacements[shard] = replacement
        merged_shard, shard_offset = self._replacements[shard]
        return self._read_range(merged_shard, shard_offset + offset, chunk_count)

    def _read_chunks(self, shard: Shard, offset: int, chunk_count: int) -> Values:
        """Read adjacent chunks, through the local cache if `shard` has a reservation there."""
        byte_range = (offset * shard.chunk_bytes, (offset + chunk_count) * shard.chunk_bytes)
        if shard in self._cached_shards:
            local_cache = cache.get_local_cache()
            path = local_cache.get_path(shard.data_url)
            download = partial(cache.download_file, shard.data_url)
            with (
                suppress(CorruptDataError, FileNotFoundError),
                local_cache.pin_file(path, download),
            ):
                content = objects.read_bytes(str(path), *byte_range)
                return shard.decode_chunks(content or b"", chunk_count)
            remove_file(path)  # The cached copy may be the corrupt one, so read the original.
        content = objects.read_bytes(shard.data_url, *byte_range)
        return shard.decode_chunks(content or b"", chunk_count)
