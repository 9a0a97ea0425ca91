"""Content hashes of files. A file is identified by the hash of its bytes, not by its path."""

import time
from collections.abc import Iterable
from functools import partial

import xxhash

from asc_pipeline.errors import FileChangedError
from asc_pipeline.execution.jobs import Executor, Job, JobContext, split_batches
from asc_pipeline.extraction.file_metadata_cache import FileScanResult, merge_scan_results
from asc_pipeline.formatting import format_count
from asc_pipeline.schemas.clips import FileInfo
from asc_pipeline.storage.filesystem import cache, objects, urls
from asc_pipeline.storage.store import Store

# File timestamps are coarse, so a file this recent could change again and keep its stat signature.
SETTLING_SECONDS = 2
MAX_JOB_FILE_COUNT = 5000
MAX_JOB_BYTES = 4e9
READ_BLOCK_BYTES = 1 << 20


def hash_files(
    files: Iterable[FileInfo], store: Store | None, executor: Executor
) -> FileScanResult:
    """Hash `files` in parallel. If `store` is open for writing, cache the hashes there."""
    if not (unique_files := list(dict.fromkeys(files))):
        return FileScanResult()
    is_local = urls.is_local(unique_files[0].url)
    writable_store = store if store and store.writable else None
    concurrency = max(executor.workers, 1 if is_local else objects.MAX_CONCURRENT_REQUESTS)
    jobs = [
        Job(partial(_hash_batch, writable_store, batch), len(batch))
        for batch in split_batches(unique_files, _get_job_fraction, concurrency)
    ]
    title = f"Reading {format_count(len(unique_files), 'new file')}"
    (scan_result,) = executor.run(title, jobs, "disk" if is_local else "remote", merge_scan_results)
    return scan_result


def hash_file(file: FileInfo) -> FileScanResult:
    """Return the hash of `file`, or else how it has changed since it was listed."""
    is_recent = urls.is_local(file.url) and time.time() - file.changed_at <= SETTLING_SECONDS
    hasher = xxhash.xxh3_128()
    try:
        with (
            cache.open_local_copy(file) as local_path,
            objects.translate_storage_errors("read", file.url),
            local_path.open("rb") as stream,
        ):
            while block := stream.read(READ_BLOCK_BYTES):
                hasher.update(block)
    except FileChangedError as error:
        return FileScanResult(changed={file: str(error)})
    uncacheable_files = {file} if is_recent or not file.stat_signature else set()
    return FileScanResult({file: hasher.hexdigest()}, uncacheable_files=uncacheable_files)


def _get_job_fraction(file: FileInfo) -> float:
    return 1 / MAX_JOB_FILE_COUNT + file.size / MAX_JOB_BYTES


def _hash_batch(store: Store | None, files: list[FileInfo], context: JobContext) -> FileScanResult:
    file_results = []
    for file_index, file in enumerate(files):
        context.report_progress(file_index / len(files))
        file_results.append(hash_file(file))
    scan_result = merge_scan_results(file_results)
    if store:
        scan_result.save_to_store(store)
    return scan_result
