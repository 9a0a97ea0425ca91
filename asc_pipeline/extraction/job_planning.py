"""Divides the missing rows of feature tables into jobs of about one shard each.

Missing deep features are computed from stored patches if there are any, and otherwise directly
from the audio.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from asc_pipeline.execution.jobs import Job, split_batches
from asc_pipeline.extraction.embedders import Embedder, uses_pytorch
from asc_pipeline.extraction.file_metadata_cache import FileScanResult
from asc_pipeline.extraction.patch_tables import PatchTable
from asc_pipeline.extraction.shard_jobs import (
    PendingClip,
    StoredClip,
    write_shard_from_patches,
    write_shards_from_audio,
)
from asc_pipeline.extraction.stream import TableDefinition
from asc_pipeline.schemas.clips import FileInfo
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.store import Store

MAX_SHARD_CLIP_COUNT = 1000
MAX_SHARD_AUDIO_BYTES = 150e6  # Uncompressed, for a job that stores patches
MAX_FEATURE_SHARD_AUDIO_BYTES = 4 * MAX_SHARD_AUDIO_BYTES  # Deep features are much smaller.
MAX_SHARD_PATCH_VALUE_COUNT = 1e8  # About 5,000 patches of Zheng et al. (2018)
BYTES_PER_PATCH_VALUE = 2

PCM_SUFFIXES = (".wav", ".wave", ".bwf", ".rf64", ".w64", ".aif", ".aiff", ".aifc", ".au", ".caf")
COMPRESSION_RATIOS = dict.fromkeys(PCM_SUFFIXES, 1) | {".flac": 3, ".wv": 3, ".opus": 12}
DEFAULT_COMPRESSION_RATIO = 8


def plan_shard_jobs(
    pending_clips: Sequence[PendingClip],
    tables: Sequence[TableDefinition],
    store: Store,
    *,
    worker_count: int,
    needs_fingerprints: bool,
) -> list[Job[FileScanResult]]:
    """Return jobs that write the missing rows of `pending_clips`, balanced over `worker_count`."""
    embedders = {table.key: table for table in tables if not isinstance(table, PatchTable)}
    clips_by_file: dict[FileInfo, list[PendingClip]] = defaultdict(list)
    stored_clips_by_table: dict[str, list[StoredClip]] = defaultdict(list)
    for pending_clip in pending_clips:
        if stored_inputs := _locate_stored_patches(pending_clip, embedders, store):
            for table_key, stored_clip in stored_inputs.items():
                stored_clips_by_table[table_key].append(stored_clip)
        else:
            clips_by_file[pending_clip.clip.file].append(pending_clip)

    jobs = _plan_decoding_jobs(clips_by_file, tables, store, worker_count, needs_fingerprints)
    for table_key, stored_clips in stored_clips_by_table.items():
        jobs += _plan_embedding_jobs(embedders[table_key], stored_clips, store, worker_count)
    return jobs


def _locate_stored_patches(
    pending_clip: PendingClip, embedders: Mapping[str, Embedder], store: Store
) -> dict[str, StoredClip]:
    """Return the stored patches for each missing table, or nothing if any must be decoded."""
    clip, stored_inputs = pending_clip.clip, {}
    for table_key in pending_clip.missing_tables:
        embedder = embedders.get(table_key)
        if not embedder or not embedder.patch_table.is_storable:
            return {}
        if not (location := store.get_table(embedder.patch_table.key).locations.get(clip.key)):
            return {}
        stored_inputs[table_key] = StoredClip(clip, location)
    return stored_inputs


def _plan_decoding_jobs(
    clips_by_file: Mapping[FileInfo, list[PendingClip]],
    tables: Sequence[TableDefinition],
    store: Store,
    worker_count: int,
    needs_fingerprints: bool,
) -> list[Job[FileScanResult]]:
    """Return jobs that each decode a batch of files, and write all of their missing tables."""
    stores_patches = any(isinstance(table, PatchTable) for table in tables)
    max_audio_bytes = MAX_SHARD_AUDIO_BYTES if stores_patches else MAX_FEATURE_SHARD_AUDIO_BYTES

    def get_shard_fraction(file: FileInfo) -> float:
        ratio = COMPRESSION_RATIOS.get(urls.get_suffix(file.url), DEFAULT_COMPRESSION_RATIO)
        clip_count = len(clips_by_file[file])
        return max(file.size * ratio / max_audio_bytes, clip_count / MAX_SHARD_CLIP_COUNT)

    jobs = []
    for files in split_batches(list(clips_by_file), get_shard_fraction, worker_count):
        batch_clips = {file: clips_by_file[file] for file in files}
        write_shards = partial(
            write_shards_from_audio, store, tables, needs_fingerprints, batch_clips
        )
        jobs.append(Job(write_shards, sum(map(get_shard_fraction, files)), uses_pytorch(tables)))
    return jobs


def _plan_embedding_jobs(
    embedder: Embedder, stored_clips: Sequence[StoredClip], store: Store, worker_count: int
) -> list[Job[FileScanResult]]:
    """Return jobs that each embed a batch of stored patches, which they read sequentially."""

    def get_shard_fraction(stored_clip: StoredClip) -> float:
        location = stored_clip.location
        value_count = location.patch_count * location.shard.chunk_bytes / BYTES_PER_PATCH_VALUE
        return value_count / MAX_SHARD_PATCH_VALUE_COUNT

    sorted_clips = sorted(
        stored_clips, key=lambda stored: (stored.location.shard.url, stored.location.offset)
    )
    return [
        Job(
            partial(write_shard_from_patches, store, embedder, batch),
            sum(map(get_shard_fraction, batch)),
            runs_network=uses_pytorch([embedder]),
        )
        for batch in split_batches(sorted_clips, get_shard_fraction, worker_count)
    ]
