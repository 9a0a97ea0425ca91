"""Brings feature tables up to date with a data set, computing only the rows that are missing."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from asc_pipeline.errors import StorageError
from asc_pipeline.execution.jobs import Executor
from asc_pipeline.extraction.file_metadata_cache import (
    FileScanResult,
    compact_file_metadata,
    load_file_metadata,
    merge_scan_results,
)
from asc_pipeline.extraction.hashing import hash_files
from asc_pipeline.extraction.job_planning import plan_shard_jobs
from asc_pipeline.extraction.metadata_migration import migrate_audio_metadata
from asc_pipeline.extraction.shard_jobs import PendingClip
from asc_pipeline.extraction.stream import TableDefinition
from asc_pipeline.formatting import format_count
from asc_pipeline.schemas.clips import AudioMetadata, Clip, Dataset, FileInfo
from asc_pipeline.storage.compaction import compact_small_shards
from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.store import Store

ComputedKeys = dict[str, set[str]]  # The keys of clips, by the key of a table
ClipExtent = tuple[FileInfo, float | None, float | None]  # Identifies a clip before it is hashed.


class ResolvedDataset(NamedTuple):
    """A data set, with what the store knows of its files.

    Attributes:
        dataset: Without the clips that are known to be unreadable. Its clips have content hashes
            if the store had anything to reuse.
        audio_metadata: By content hash.
        needs_fingerprints: Whether the metadata must include acoustic fingerprints, as it must for
            labelled clips.
    """

    dataset: Dataset
    audio_metadata: Mapping[str, AudioMetadata]
    needs_fingerprints: bool

    def lacks_metadata(self, clip: Clip) -> bool:
        """Return whether the file of `clip` must be decoded for its metadata or fingerprint."""
        metadata = self.audio_metadata.get(clip.content_hash)
        return not metadata or (self.needs_fingerprints and metadata.acoustic_fingerprint is None)

    def select_clips(self, keys: Set[str]) -> ResolvedDataset:
        """Return a copy with only the clips whose key is in `keys`."""
        selected_clips = (clip for clip in self.dataset.clips if clip.key in keys)
        return self._replace(dataset=self.dataset.with_clips(selected_clips))


def resolve_dataset(
    dataset: Dataset,
    store: Store,
    executor: Executor,
    *,
    needs_fingerprints: bool = False,
    hash_all: bool = False,
) -> ResolvedDataset:
    """Look up each clip in the store, hashing the files whose stat signatures are new.

    An empty store has nothing to reuse. Unless `hash_all` is set, hashing is then left to
    `materialize_tables`, which reads each file once to both hash and decode it.
    """
    scan_result = load_file_metadata((clip.file for clip in dataset.clips), store)
    if hash_all or (store.exists and objects.list_names(f"{store.url}/tables")):
        new_files = (clip.file for clip in dataset.clips if clip.file not in scan_result.hashes)
        scan_result = merge_scan_results([scan_result, hash_files(new_files, store, executor)])
    scan_result = migrate_audio_metadata(scan_result, store)
    return ResolvedDataset(
        scan_result.apply_to_dataset(dataset), scan_result.audio_metadata, needs_fingerprints
    )


def find_pending_clips(
    resolved: ResolvedDataset, tables: Sequence[TableDefinition], store: Store
) -> list[PendingClip]:
    """Return the clips that lack metadata or a row in any of `tables`, one for each clip key."""
    rows_by_table = {table.key: store.get_table(table.key).locations for table in tables}
    unique_clips = {
        clip.key if clip.content_hash else clip_index: clip
        for clip_index, clip in enumerate(resolved.dataset.clips)
    }
    complete_keys = set(unique_clips).intersection(*rows_by_table.values())
    return [
        PendingClip(clip, tuple(key for key, rows in rows_by_table.items() if clip_key not in rows))
        for clip_key, clip in unique_clips.items()
        if clip_key not in complete_keys or resolved.lacks_metadata(clip)
    ]


def materialize_tables(
    resolved: ResolvedDataset,
    tables: Sequence[TableDefinition],
    store: Store,
    executor: Executor,
    title: str,
) -> tuple[ResolvedDataset, ComputedKeys]:
    """Give every readable clip a row in each of `tables`, under the progress bar `title`.

    Returns:
        The data set without its unreadable clips, and the keys of the rows that were computed.

    Raises:
        StorageError: If a row is still missing after it was written.
    """
    attempted_extents: set[ClipExtent] = set()
    computed_keys: ComputedKeys = {table.key: set() for table in tables}
    # If a file changed while it was read, a duplicate of it is attempted in another round.
    while pending_clips := find_pending_clips(resolved, tables, store):
        missing_by_extent = {_get_extent(clip): missing for clip, missing in pending_clips}
        if not attempted_extents.isdisjoint(missing_by_extent):
            raise StorageError(f"Shards that were written to {store.url} cannot be read back.")
        attempted_extents |= missing_by_extent.keys()
        resolved = _write_shards(resolved, pending_clips, tables, store, executor, title)
        for clip in resolved.dataset.clips:
            if (missing_tables := missing_by_extent.get(_get_extent(clip))) is None:
                continue
            # A clip that was decoded only for metadata gets a new key if it needed repair.
            is_rekeyed = clip.repaired and not missing_tables
            for table_key in computed_keys if is_rekeyed else missing_tables:
                computed_keys[table_key].add(clip.key)
    for table in tables:
        if computed_keys[table.key]:
            compact_small_shards(store.get_table(table.key), table.describe)
    # Sorting makes the order independent of which run skipped each clip.
    skipped = sorted(
        resolved.dataset.skipped, key=lambda entry: (entry.path, entry.row or 0, entry.reason)
    )
    sorted_dataset = replace(resolved.dataset, skipped=tuple(skipped))
    return resolved._replace(dataset=sorted_dataset), computed_keys


def _get_extent(clip: Clip) -> ClipExtent:
    return clip.file, clip.start, clip.end


def _write_shards(
    resolved: ResolvedDataset,
    pending_clips: Sequence[PendingClip],
    tables: Sequence[TableDefinition],
    store: Store,
    executor: Executor,
    title: str,
) -> ResolvedDataset:
    """Compute the rows of `pending_clips`. Return `resolved` with what reading them revealed."""
    jobs = plan_shard_jobs(
        pending_clips,
        tables,
        store,
        worker_count=executor.workers,
        needs_fingerprints=resolved.needs_fingerprints,
    )
    bar_title = f"{title} of {format_count(len(pending_clips), 'clip')}"
    try:
        (scan_result,) = executor.run(bar_title, jobs, "cores", merge_scan_results)
    finally:
        for table in tables:
            store.get_table(table.key).refresh()
    if scan_result.audio_metadata:
        compact_file_metadata(store)
    earlier_result = FileScanResult(audio_metadata=dict(resolved.audio_metadata))
    scan_result = merge_scan_results([earlier_result, scan_result])
    return resolved._replace(
        dataset=scan_result.apply_to_dataset(resolved.dataset),
        audio_metadata=scan_result.audio_metadata,
    )
