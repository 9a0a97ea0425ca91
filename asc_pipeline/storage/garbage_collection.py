"""Removal of the stored items that no retained run or batch directory references."""

import platform
import time
from collections import defaultdict
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from asc_pipeline.errors import AscError, CorruptDataError, InputError, StorageError
from asc_pipeline.schemas.records import (
    Artifact,
    BatchRecord,
    MetadataCacheRecord,
    RunRecord,
    ShardRecord,
)
from asc_pipeline.schemas.results import ArchiveCost, GarbageCollectionResult
from asc_pipeline.storage import layout
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.inventory import ItemKind, StoredItem, list_stored_items, remove_item
from asc_pipeline.storage.leases import acquire_lease
from asc_pipeline.storage.manifests import read_manifest
from asc_pipeline.storage.runs import LABELLED_SCOPES, get_backup_path
from asc_pipeline.storage.store import Store

SECONDS_PER_DAY = 86_400
# The kinds of item whose reachability depends on the content of their record
INSPECTED_KINDS = (ItemKind.SHARD, ItemKind.ARTIFACT, ItemKind.METADATA_CACHE, ItemKind.BATCH)

ItemWithRecord = tuple[StoredItem, object]


@dataclass
class ReachableSet:
    """The paths, table rows and content hashes that some runs and batch directories reference."""

    paths: set[str | None] = field(default_factory=set)
    content_hashes: set[str] = field(default_factory=set)
    clip_keys_by_table: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    content_hashes_by_table: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def add_run(self, store: Store, run: RunRecord) -> None:
        """Add the files, artifacts and table rows of `run`."""
        result_paths = (blob.path for blob in run.files.values())
        self.paths |= {*run.artifacts, *result_paths, get_backup_path(run)}
        has_manifest = layout.MANIFEST_FILE in run.files
        clip_keys = set(read_manifest(store.url, run)["key"] if has_manifest else [])
        self.content_hashes |= {key.partition("/")[0] for key in clip_keys}
        for table_key in set(run.tables.values()):
            self.clip_keys_by_table[table_key] |= clip_keys

    def add_batch(self, batch: BatchRecord) -> None:
        """Add every row that the tables of `batch` have for its recordings."""
        self.content_hashes.update(batch.content_hashes)
        for table_key in batch.tables:
            self.content_hashes_by_table[table_key].update(batch.content_hashes)

    def has_row(self, table_key: str, clip_key: str) -> bool:
        """Return whether the row `clip_key` of a table is reachable."""
        return (
            clip_key in self.clip_keys_by_table[table_key]
            or clip_key.partition("/")[0] in self.content_hashes_by_table[table_key]
        )

    def has_item(self, item: StoredItem, record: object) -> bool:
        """Return whether any part of `item`, whose record is `record`, is reachable."""
        if isinstance(record, ShardRecord):
            return any(self.has_row(item.identifier[0], key) for key in record.keys)
        if isinstance(record, MetadataCacheRecord):
            # A content hash is the prefix of an entry's key, or its value.
            key_prefixes = (key.partition("@")[0] for key in record.entries)
            return not self.content_hashes.isdisjoint([*key_prefixes, *record.entries.values()])
        return item.identifier[0] in self.paths


class CollectionPlan(NamedTuple):
    """What a collection would remove, and the cost of the archives that remain."""

    expired_runs: list[RunRecord]
    garbage_items: list[StoredItem]
    archive_costs: list[ArchiveCost]


def collect_garbage(
    store: Store, *, keep: int = 3, grace_days: float = 3, dry_run: bool = False
) -> GarbageCollectionResult:
    """Remove old runs, and the items that no remaining run references.

    Each name's newest model is retained, as are the models and deep features that a batch
    directory uses.

    Args:
        store: The store to collect.
        keep: The number of newest runs to retain for each name and for each alias.
        grace_days: How long to retain items that no run references; a killed run may resume.
        dry_run: Report without removing anything.

    Raises:
        AscError: A record is unreadable or an alias is dangling, so reachability is unknown.
            Nothing has then been removed.
    """
    root = store.require_existing().url
    with nullcontext(lambda: None) if dry_run else acquire_lease(root, "gc") as check_lease:
        try:
            plan = _plan_collection(store, keep, time.time() - grace_days * SECONDS_PER_DAY)
        except (CorruptDataError, InputError) as error:
            raise AscError(f"Nothing was removed. {error}") from error

        def remove_garbage(item: StoredItem) -> None:
            check_lease()
            remove_item(root, item)

        if not dry_run:
            # Run records go first, so that a killed collection leaves no run with missing parts.
            run_items = [item for item in plan.garbage_items if item.kind is ItemKind.RUN]
            other_items = [item for item in plan.garbage_items if item.kind is not ItemKind.RUN]
            objects.map_concurrently(remove_garbage, run_items, storage_url=root)
            objects.map_concurrently(remove_garbage, other_items, storage_url=root)
    garbage_files = [file for item in plan.garbage_items for file in item.files]
    return GarbageCollectionResult(
        runs=[run.reference for run in plan.expired_runs],
        objects=len(garbage_files),
        bytes=sum(file.size for file in garbage_files),
        dry_run=dry_run,
        archives=plan.archive_costs,
    )


def _plan_collection(store: Store, keep: int, cutoff_time: float) -> CollectionPlan:
    """Find the garbage. Unreferenced items modified since `cutoff_time` are retained."""
    runs, items = store.runs.list_runs(), list_stored_items(store.url)
    records = objects.map_concurrently(_read_inspected_record, items, storage_url=store.url)
    entries = list(zip(items, records, strict=True))
    batches = [record for record in records if isinstance(record, BatchRecord)]
    batches = list(filter(_batch_may_exist, batches))

    retained_references = _select_retained_runs(store, runs, keep)
    retained_references.update(*(batch.runs for batch in batches))
    live_set, expired_set = ReachableSet(), ReachableSet()
    for batch in batches:
        live_set.add_batch(batch)
    for run in runs:
        (live_set if run.reference in retained_references else expired_set).add_run(store, run)
    expired_runs = [run for run in runs if run.reference not in retained_references]
    expired_urls = {store.runs.get_record_url(run.name, run.number) for run in expired_runs}

    def is_garbage(item: StoredItem, record: object) -> bool:
        if item.kind in (ItemKind.RUN, ItemKind.PROMOTION):
            return item.url in expired_urls
        if item.kind is ItemKind.BATCH:
            return record not in batches
        if item.kind is ItemKind.INDEX or live_set.has_item(item, record):
            return False
        modified_at = max(file.changed_at for file in item.files)
        return expired_set.has_item(item, record) or modified_at < cutoff_time

    retained_blob_paths = {
        record.blob.path
        for item, record in entries
        if isinstance(record, Artifact) and not is_garbage(item, record)
    }
    garbage_items = [
        item
        for item, record in entries
        if is_garbage(item, record) and item.identifier[0] not in retained_blob_paths
    ]
    garbage_items += _find_stale_indexes(items, garbage_items)

    newest_archive_runs = {run.name: run for run in runs if run.scope == "archive"}
    archives: list[RunRecord | BatchRecord] = [*newest_archive_runs.values(), *batches]
    archive_costs = [_compute_archive_cost(store, archive, entries) for archive in archives]
    return CollectionPlan(expired_runs, garbage_items, archive_costs)


def _read_inspected_record(item: StoredItem) -> object:
    return item.read_record() if item.kind in INSPECTED_KINDS else None


def _find_stale_indexes(
    items: list[StoredItem], garbage_items: list[StoredItem]
) -> list[StoredItem]:
    """Return the indexes of the record logs that lose a record."""
    records_part, index_part = f"/{layout.RECORDS_DIRECTORY}/", f"/{layout.INDEX_DIRECTORY}/"
    log_urls = {item.url.rpartition(records_part)[0] for item in garbage_items} - {""}
    return [item for item in items if item.url.rpartition(index_part)[0] in log_urls]


def _batch_may_exist(batch: BatchRecord) -> bool:
    """Return False only if the batch directory is reachable from this host and is gone."""
    if batch.host and batch.host != platform.node():
        return True
    with suppress(StorageError):
        is_unmounted = batch.host and not objects.list_names(urls.get_parent(batch.directory))
        return bool(is_unmounted or objects.list_names(batch.directory))
    return True


def _compute_archive_cost(
    store: Store, archive: RunRecord | BatchRecord, entries: list[ItemWithRecord]
) -> ArchiveCost:
    """Return the duration of `archive`, and its pro rata bytes of the shards that it uses."""
    reachable = ReachableSet()
    if isinstance(archive, RunRecord):
        reachable.add_run(store, archive)
    else:
        reachable.add_batch(archive)
    total_bytes, seconds_by_clip = 0.0, dict[str, float]()
    for item, record in entries:
        if isinstance(record, ShardRecord):
            clip_seconds = {
                clip_key: record.layouts[layout_index][-1].end
                for clip_key, layout_index in zip(record.keys, record.layout_indices, strict=True)
                if reachable.has_row(item.identifier[0], clip_key)
            }
            shard_bytes = sum(file.size for file in item.files)
            total_bytes += shard_bytes * len(clip_seconds) / len(record.keys)
            seconds_by_clip |= clip_seconds
    return ArchiveCost(
        name=archive.reference if isinstance(archive, RunRecord) else archive.directory,
        hours=sum(seconds_by_clip.values()) / 3600,
        bytes=round(total_bytes),
    )


def _select_retained_runs(store: Store, runs: list[RunRecord], keep: int) -> set[str]:
    """Return the references of the runs that their name or an alias retains."""
    references = set()
    for alias in store.runs.list_aliases():
        promotions = store.runs.list_promotions(alias, keep)
        if promotions:
            current_run = store.runs.resolve_promoted_run(alias, promotions[0])
            references |= {current_run.reference, *promotions[0].best}
        references |= {promotion.run for promotion in promotions}
    runs_by_name: dict[str, list[RunRecord]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: -run.number):
        # An archive run with options covers one period, and supersedes only runs of that period.
        newer_runs = [
            newer_run
            for newer_run in runs_by_name[run.name]
            if newer_run.scope != "archive" or newer_run.options in ((), run.options)
        ]
        # This covers the newest model, and a job array's folds until a run gathers them.
        is_superseded = any(layout.MODEL_FILE in newer_run.files for newer_run in newer_runs)
        is_current = run.scope in LABELLED_SCOPES and not is_superseded
        is_newest_of_scope = all(newer_run.scope != run.scope for newer_run in newer_runs)
        if len(newer_runs) < keep or is_current or (run.scope == "archive" and is_newest_of_scope):
            references.add(run.reference)
        runs_by_name[run.name].append(run)
    return references
