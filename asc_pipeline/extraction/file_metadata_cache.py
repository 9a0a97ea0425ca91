"""The store's cache of what reading files reveals: hashes, audio metadata and decoding errors."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version

from asc_pipeline.schemas.clips import AudioMetadata, Clip, Dataset, FileInfo
from asc_pipeline.schemas.keys import digest_bytes
from asc_pipeline.schemas.records import MetadataCacheRecord
from asc_pipeline.storage.record_log import RecordLog
from asc_pipeline.storage.store import Store

AUDIO_METADATA_VERSION = 2  # Increment it whenever the same file should give different metadata.
LEGACY_METADATA_VERSION = 1

# Stored names
FINGERPRINT_KEY_SUFFIX = "+signature"
RECORD_LOG_PATHS = ("memos/hashes", "memos/recordings", "memos/unreadable")


@dataclass
class FileScanResult:
    """What is known of some files. One job fills it in, and `merge_scan_results` joins several.

    Attributes:
        hashes: The content hash of each file.
        audio_metadata: By content hash.
        unreadable: The decoding error of each clip, by `get_failure_key`.
        changed: How each file has changed since it was listed.
        uncacheable_files: Files that could change and keep their stat signature. Their hashes are
            not saved.
        legacy_facts: Audio metadata of `LEGACY_METADATA_VERSION`, by content hash.
    """

    hashes: dict[FileInfo, str] = field(default_factory=dict)
    audio_metadata: dict[str, AudioMetadata] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    changed: dict[FileInfo, str] = field(default_factory=dict)
    uncacheable_files: set[FileInfo] = field(default_factory=set)
    legacy_metadata: dict[str, AudioMetadata] = field(default_factory=dict)

    def apply_to_dataset(self, dataset: Dataset) -> Dataset:
        """Return `dataset` with its content hashes, and without unreadable or changed clips."""
        repaired_hashes = {
            content_hash
            for content_hash, metadata in self.audio_metadata.items()
            if metadata.repaired
        }

        def update_clip(clip: Clip) -> Clip:
            content_hash = self.hashes.get(clip.file, clip.content_hash)
            is_repaired = content_hash in repaired_hashes
            if content_hash == clip.content_hash and not is_repaired:
                return clip
            return clip.with_content_hash(content_hash, is_repaired)

        dataset = dataset.with_clips(map(update_clip, dataset.clips))
        if not self.changed and not self.unreadable:
            return dataset
        return dataset.exclude_clips(
            lambda clip: self.changed.get(clip.file) or self.unreadable.get(get_failure_key(clip))
        )

    def save_to_store(self, store: Store) -> None:
        """Append the hashes, audio metadata and decoding errors to the store's record logs."""
        hash_entries = {
            _compute_file_key(file): content_hash
            for file, content_hash in self.hashes.items()
            if file not in self.uncacheable_files
        }
        metadata_entries = {}
        for content_hash, metadata in self.audio_metadata.items():
            suffix = "" if metadata.acoustic_fingerprint is None else FINGERPRINT_KEY_SUFFIX
            metadata_key = f"{content_hash}@{AUDIO_METADATA_VERSION}{suffix}"
            metadata_entries[metadata_key] = metadata.to_text()
        entries_by_log = (hash_entries, metadata_entries, self.unreadable)
        for record_log, entries in zip(_open_record_logs(store), entries_by_log, strict=True):
            if entries:
                record_log.add_record(MetadataCacheRecord.model_construct(entries=entries))


def merge_scan_results(scan_results: Iterable[FileScanResult]) -> FileScanResult:
    """Return the union of `scan_results`. Later entries replace earlier ones."""
    merged_result = FileScanResult()
    for scan_result in scan_results:
        for field_name, entries in vars(scan_result).items():
            getattr(merged_result, field_name).update(entries)
    return merged_result


def load_file_metadata(files: Iterable[FileInfo], store: Store | None) -> FileScanResult:
    """Return the cached hashes of `files`, and all cached metadata and decoding errors."""
    if not store or not store.exists:
        return FileScanResult()
    hash_entries, metadata_entries, failure_entries = (
        {
            entry_key: entry_value
            for record in record_log.read_records(merge=store.writable).values()
            for entry_key, entry_value in record.entries.items()
        }
        for record_log in _open_record_logs(store)
    )
    parse_metadata = cache(AudioMetadata.from_text)  # Without fingerprints, most texts are equal.

    def select_metadata(metadata_version: int) -> dict[str, AudioMetadata]:
        # Entries with a fingerprint come last, so they replace those without.
        suffixes = (f"@{metadata_version}", f"@{metadata_version}{FINGERPRINT_KEY_SUFFIX}")
        return {
            metadata_key.removesuffix(suffix): parse_metadata(metadata_text)
            for suffix in suffixes
            for metadata_key, metadata_text in metadata_entries.items()
            if metadata_key.endswith(suffix)
        }

    hashes = {
        file: content_hash
        for file in files
        if (content_hash := hash_entries.get(_compute_file_key(file)))
    }
    return FileScanResult(
        hashes,
        select_metadata(AUDIO_METADATA_VERSION),
        failure_entries,
        legacy_metadata=select_metadata(LEGACY_METADATA_VERSION),
    )


def compact_file_metadata(store: Store) -> None:
    """Merge the records that many jobs have written, so that the next run makes fewer requests."""
    for record_log in _open_record_logs(store):
        record_log.compact_records()


def get_failure_key(clip: Clip) -> str:
    """Return the key of a decoding error. It changes with each decoder release, forcing a retry."""
    return f"{clip.content_hash}@{clip.start or 0}/{clip.end}/{_get_decoder_versions()}"


@cache
def _get_decoder_versions() -> str:
    return "/".join(map(version, ("asc-pipeline", "soundfile", "av")))


def _open_record_logs(store: Store) -> list[RecordLog[MetadataCacheRecord]]:
    return [RecordLog(f"{store.url}/{path}", MetadataCacheRecord) for path in RECORD_LOG_PATHS]


def _compute_file_key(file: FileInfo) -> str:
    return digest_bytes(f"{file.url}\0{file.stat_signature}".encode(errors="surrogateescape"))
