"""Upgrades the cached audio metadata of release 0.2.0, without decoding the files.

This reads audio headers, which the storage layer cannot import, so it is not in
`storage/migrations`.
"""

from dataclasses import replace

from asc_pipeline.datasets.recording_metadata.header import is_decoding_outdated
from asc_pipeline.extraction.file_metadata_cache import FileScanResult
from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.store import Store


def migrate_audio_metadata(scan_result: FileScanResult, store: Store) -> FileScanResult:
    """Return `scan_result` with current metadata for each file that has only legacy metadata.

    The header of each such file is read. If it decodes as before, its metadata is saved under the
    current version and its features keep their keys. Otherwise it is marked as `repaired`, which
    changes `Clip.key`, so that its features and metadata are computed again.
    """
    legacy_metadata, current_metadata = scan_result.legacy_metadata, scan_result.audio_metadata
    files_by_hash = {
        content_hash: file
        for file, content_hash in scan_result.hashes.items()
        if content_hash in legacy_metadata and content_hash not in current_metadata
    }
    if not (files := list(files_by_hash.values())):
        return scan_result
    outdated_flags = objects.map_concurrently(is_decoding_outdated, files, storage_url=files[0].url)
    valid_metadata, outdated_metadata = {}, {}
    for content_hash, is_outdated in zip(files_by_hash, outdated_flags, strict=True):
        metadata = legacy_metadata[content_hash]
        if is_outdated:
            outdated_metadata[content_hash] = metadata._replace(
                repaired=True, acoustic_fingerprint=None
            )
        else:
            valid_metadata[content_hash] = metadata
    if store.writable:
        FileScanResult(audio_metadata=valid_metadata).save_to_store(store)
    merged_metadata = current_metadata | valid_metadata | outdated_metadata
    return replace(scan_result, audio_metadata=merged_metadata)
