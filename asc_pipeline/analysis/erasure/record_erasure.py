"""Erase recordings from a store's caches, indexes and unreferenced files. No job may be writing."""

import html
from collections.abc import Iterable, Mapping, Sequence

from asc_pipeline.analysis.erasure.batch_erasure import redact_record_file
from asc_pipeline.analysis.erasure.redaction import Redactor
from asc_pipeline.analysis.erasure.run_erasure import get_staging_directory
from asc_pipeline.errors import CorruptDataError
from asc_pipeline.experiments.steps.duplicates import FindDuplicatesStep
from asc_pipeline.experiments.steps.scoring import ScoreFoldStep
from asc_pipeline.experiments.usage.recording_lookup import RecordingSet
from asc_pipeline.schemas.records import BatchRecord, MetadataCacheRecord
from asc_pipeline.storage import layout
from asc_pipeline.storage.checksummed_io import encode_record
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.inventory import ItemKind, StoredItem, remove_item
from asc_pipeline.storage.manifests import decode_parquet
from asc_pipeline.storage.runs import get_backup_path
from asc_pipeline.storage.store import Store

# No model needs these steps' results, which hold content hashes and predictions for single clips.
PER_CLIP_PREFIXES = tuple(
    f"{layout.ARTIFACTS_DIRECTORY}/{step.stage}/" for step in (FindDuplicatesStep, ScoreFoldStep)
)


def erase_from_items(
    store: Store,
    items: Sequence[StoredItem],
    recordings: RecordingSet,
    run_directories: Mapping[str, str],
) -> None:
    """Rewrite or remove each of `items` that may hold a recording, other than shards and runs.

    Args:
        store: A store whose runs are already redacted.
        items: All its items.
        recordings: What to erase.
        run_directories: The directory of each run that used the recordings, by `NAME@N`.
    """
    root, redactor = store.url, Redactor((), recordings.content_hashes)
    retained_paths: set[str | None] = set()
    for run in store.runs.list_runs():
        retained_paths |= {get_backup_path(run), *(blob.path for blob in run.files.values())}
        if run.reference not in run_directories:
            retained_paths.update(run.artifacts)
    items = [item for item in items if item.identifier[0] not in retained_paths]
    # A killed run or a lost record leaves result files that no run references.
    file_names = set(map(urls.get_name, recordings.urls))
    obsolete_directories = set(map(get_staging_directory, run_directories.values())) | {
        urls.get_parent(item.identifier[0])
        for item in items
        if item.kind is ItemKind.RESULT and _may_mention(item.url, file_names, redactor)
    }

    def erase_from_item(item: StoredItem) -> None:
        path = item.identifier[0]
        if item.kind in (ItemKind.INDEX, ItemKind.METADATA_CACHE, ItemKind.BATCH):
            if _may_mention(item.url, (), redactor):
                _erase_from_record(root, item, redactor)
        elif (
            item.kind is ItemKind.TEMPORARY
            or path.startswith(PER_CLIP_PREFIXES)
            or urls.get_parent(path) in obsolete_directories
        ):
            remove_item(root, item)

    # An index outranks the record that it copies, and an artifact's record commits its blob.
    for phase_items in (
        [item for item in items if item.kind in (ItemKind.INDEX, ItemKind.ARTIFACT)],
        [item for item in items if item.kind not in (ItemKind.INDEX, ItemKind.ARTIFACT)],
    ):
        objects.map_concurrently(erase_from_item, phase_items, storage_url=root)


def _may_mention(url: str, file_names: Iterable[str], redactor: Redactor) -> bool:
    """Return whether a file has a content hash or any of `file_names`, or is a corrupt table."""
    content = objects.read_bytes(url) or b""
    if url.endswith(".parquet"):
        try:
            return redactor.has_hash(" ".join(decode_parquet(content, ["key"])["key"].to_pylist()))
        except ValueError, OSError, KeyError:
            return True
    text = content.decode(errors="replace")
    text = html.unescape(text) if url.endswith(".html") else text
    return redactor.has_hash(text) or any(name in text for name in file_names)


def _erase_from_record(root: str, item: StoredItem, redactor: Redactor) -> None:
    """Rewrite a record without the content hashes. An index, or an empty cache, is removed."""
    try:
        record = item.read_record()
    except CorruptDataError:
        record = None
    if isinstance(record, BatchRecord):
        return redact_record_file(item.url, redactor)
    if isinstance(record, MetadataCacheRecord):
        entries = {
            key: value
            for key, value in record.entries.items()
            if not redactor.has_hash(f"{key} {value}")
        }
        if entries:
            return objects.write_bytes(
                item.url, encode_record(MetadataCacheRecord(entries=entries))
            )
    remove_item(root, item)
