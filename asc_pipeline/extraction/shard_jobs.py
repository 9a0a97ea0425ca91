"""The jobs that write shards: from audio, or from patches that are already stored."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import chain, islice
from typing import NamedTuple

from asc_pipeline.errors import FileChangedError, UnreadableAudioError
from asc_pipeline.execution.jobs import JobContext
from asc_pipeline.extraction.embedders import Embedder, FloatArray, uses_pytorch
from asc_pipeline.extraction.file_metadata_cache import (
    FileScanResult,
    get_failure_key,
    merge_scan_results,
)
from asc_pipeline.extraction.hashing import hash_file
from asc_pipeline.extraction.stream import (
    AudioSource,
    FeatureStream,
    TableDefinition,
    open_audio_file,
)
from asc_pipeline.schemas.clips import Clip, FileInfo
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.filesystem.cache import open_local_copy
from asc_pipeline.storage.filesystem.objects import MAX_CONCURRENT_REQUESTS
from asc_pipeline.storage.reader import FeatureReader
from asc_pipeline.storage.store import Store
from asc_pipeline.storage.tables import ClipLocation, ShardWriter

# The number of patch values to embed in one call
CPU_BATCH_VALUE_COUNT = 400_000
ACCELERATOR_BATCH_VALUE_COUNT = 16_000_000


class PendingClip(NamedTuple):
    """A clip and the keys of the tables that lack it. With none, only its metadata is missing."""

    clip: Clip
    missing_tables: tuple[str, ...]


class StoredClip(NamedTuple):
    """A clip and the location of its stored patches."""

    clip: Clip
    location: ClipLocation


def write_shards_from_audio(
    store: Store,
    tables: Sequence[TableDefinition],
    needs_fingerprints: bool,
    clips_by_file: Mapping[FileInfo, list[PendingClip]],
    context: JobContext,
) -> FileScanResult:
    """Decode each file once, and write a shard for each table that any of the clips lacks."""
    stream = FeatureStream(tables, context.device, context.cache)
    file_results = []
    with ExitStack() as stack:
        writers = {
            table_key: stack.enter_context(ShardWriter(store.get_table(table_key), table.describe))
            for table_key, table in stream.outputs.items()
        }
        prefetched_files = stack.enter_context(closing(_prefetch_files(clips_by_file)))
        for file_index, (file, hash_result) in enumerate(prefetched_files):
            file_results.append(hash_result)
            if hash_result.changed:
                continue
            content_hash = hash_result.hashes.get(file) or clips_by_file[file][0].clip.content_hash
            pending_clips = [
                PendingClip(clip._replace(content_hash=content_hash), missing_tables)
                for clip, missing_tables in clips_by_file[file]
            ]
            file_context = context.for_part(file_index, len(clips_by_file))
            file_results.append(
                _write_file(pending_clips, stream, writers, needs_fingerprints, file_context)
            )
        scan_result = merge_scan_results(file_results)
        scan_result.save_to_store(store)
    return scan_result


def _write_file(
    pending_clips: list[PendingClip],
    stream: FeatureStream,
    writers: Mapping[str, ShardWriter],
    needs_fingerprints: bool,
    context: JobContext,
) -> FileScanResult:
    """Write the rows of one file's clips. If the file is unreadable or changes, discard them."""
    from asc_pipeline.audio.metadata import extract_audio_metadata

    first_clip, scan_result = pending_clips[0].clip, FileScanResult()
    written_keys = []
    try:
        with open_audio_file(first_clip.file) as recording:
            metadata = extract_audio_metadata(recording, compute_fingerprint=needs_fingerprints)
            for clip_index, (clip, missing_tables) in enumerate(pending_clips):
                if metadata.repaired != clip.repaired:
                    # That changes the clip's key, so every table lacks it.
                    clip, missing_tables = clip._replace(repaired=metadata.repaired), tuple(writers)
                clip_writers = {table_key: writers[table_key] for table_key in missing_tables}
                clip_context = context.for_part(clip_index, len(pending_clips))
                try:
                    _write_clip(recording, clip, stream, clip_writers, clip_context)
                    written_keys.append(clip.key)
                except UnreadableAudioError as error:
                    scan_result.unreadable[get_failure_key(clip)] = str(error)
                    for writer in writers.values():
                        writer.discard_clips([])  # Only the unfinished clip
            metadata = metadata._replace(note=recording.note)
            scan_result.audio_metadata[first_clip.content_hash] = metadata
        return scan_result
    except UnreadableAudioError as error:
        failures = {get_failure_key(clip): str(error) for clip, _ in pending_clips}
        scan_result = FileScanResult(unreadable=failures)
    except FileChangedError as error:
        scan_result = FileScanResult(changed={first_clip.file: str(error)})
    for writer in writers.values():
        writer.discard_clips(written_keys)
    return scan_result


def _write_clip(
    source: AudioSource,
    clip: Clip,
    stream: FeatureStream,
    writers: Mapping[str, ShardWriter],
    context: JobContext,
) -> None:
    """Append the row of `clip` to each of `writers`, which are by table key."""
    if not writers:
        return
    for block in stream(source, clip, context, tuple(writers)):
        for table_key, segment_features in block.items():
            for segment, values in segment_features:
                writers[table_key].append_segment(segment, values)
    for writer in writers.values():
        writer.finish_clip(clip)


def _prefetch_files(
    clips_by_file: Mapping[FileInfo, list[PendingClip]],
) -> Generator[tuple[FileInfo, FileScanResult]]:
    """Yield each file and any new hash. Threads download and hash while the caller decodes."""

    def fetch_file(file: FileInfo) -> FileScanResult:
        if not clips_by_file[file][0].clip.content_hash:
            return hash_file(file)
        if not urls.is_local(file.url):
            with suppress(FileChangedError), open_local_copy(file):  # Decoding will report it.
                pass
        return FileScanResult()

    is_local = urls.is_local(next(iter(clips_by_file)).url)
    pool = ThreadPoolExecutor(1 if is_local else MAX_CONCURRENT_REQUESTS)
    try:
        yield from zip(clips_by_file, pool.map(fetch_file, clips_by_file), strict=True)
    finally:
        pool.shutdown(cancel_futures=True)


def write_shard_from_patches(
    store: Store, embedder: Embedder, stored_clips: Sequence[StoredClip], context: JobContext
) -> FileScanResult:
    """Write one shard of deep features from stored patches. No file is read or scanned."""
    embed_segments = embedder.create_embed_function(context.device, context.cache)
    reader = FeatureReader([location for _, location in stored_clips])
    batches = _iterate_batches(reader, _choose_batch_value_count(embedder, context.device), context)
    features = chain.from_iterable(context.map(embed_segments, batches))
    with ShardWriter(store.get_table(embedder.key), embedder.describe) as writer:
        for clip, location in stored_clips:
            clip_features = islice(features, len(location.segments))
            for segment, values in zip(location.segments, clip_features, strict=True):
                writer.append_segment(segment, values)
            writer.finish_clip(clip)
    return FileScanResult()


def _choose_batch_value_count(embedder: Embedder, device: str | None) -> int:
    if uses_pytorch([embedder]):
        from asc_pipeline.models.devices import choose_devices

        if choose_devices(device)[0].type != "cpu":
            return ACCELERATOR_BATCH_VALUE_COUNT
    return CPU_BATCH_VALUE_COUNT


def _iterate_batches(
    reader: FeatureReader, batch_value_count: int, context: JobContext
) -> Iterator[list[FloatArray]]:
    """Yield the segments' patches in lists of about `batch_value_count` values."""
    batch, read_count, total_count = [], 0, reader.shape[0]
    for patches in reader.iterate_segment_values():
        batch.append(patches)
        read_count += len(patches)
        if len(batch) * patches.size >= batch_value_count or read_count == total_count:
            context.report_progress(read_count / total_count)
            yield batch
            batch = []
