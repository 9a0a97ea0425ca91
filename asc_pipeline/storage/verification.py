"""Verification of every stored object against its checksum, and repair of corrupt objects."""

import json
import re
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from itertools import chain

from pydantic import BaseModel

from asc_pipeline.errors import CorruptDataError, InputError, NewerFormatError
from asc_pipeline.schemas.keys import digest_bytes
from asc_pipeline.schemas.records import (
    Artifact,
    Blob,
    LostRunRecord,
    PromotionRecord,
    RunRecord,
    ShardRecord,
)
from asc_pipeline.schemas.results import CorruptObject, VerificationResult
from asc_pipeline.storage import layout
from asc_pipeline.storage.artifacts import CheckpointRepository
from asc_pipeline.storage.checksummed_io import (
    add_checksum,
    encode_record,
    read_blob,
    read_record_body,
    read_record_if_valid,
)
from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.inventory import (
    ID_PATTERN,
    ItemKind,
    StoredItem,
    list_stored_items,
    remove_item,
)
from asc_pipeline.storage.leases import acquire_lease
from asc_pipeline.storage.migrations import format_1
from asc_pipeline.storage.reader import BLOCK_BYTES
from asc_pipeline.storage.runs import StoredRunRecord
from asc_pipeline.storage.shards import Shard
from asc_pipeline.storage.store import Store

DROPPED_MESSAGE = "Dropped; the next run rebuilds it"
RESTORED_MESSAGE = "Restored from its backup"


def verify_store(store: Store, *, repair: bool = False) -> VerificationResult:
    """Read every item of `store`, and report the corrupt ones.

    Uncommitted files are not corrupt; `gc` removes them. With `repair`, run records are restored
    from their backups, and corrupt cached items are removed so that a run recomputes them.
    """
    root = store.require_existing().url
    with acquire_lease(root, "gc") if repair else nullcontext():
        items = list_stored_items(root)
        verifier = _StoreVerifier(store, items, repair)
        item_problems = objects.map_concurrently(verifier.verify_item, items, storage_url=root)
        alias_problems = [verifier.verify_alias(alias) for alias in store.runs.list_aliases()]
        problems = [*chain(*item_problems, *alias_problems), *verifier.find_deleted_runs()]
    problems_by_path = {problem.path: problem for problem in problems}
    return VerificationResult(
        checked=len(items),
        damaged=[problems_by_path[path] for path in sorted(problems_by_path)],
        repaired=bool(problems) and all(problem.repair for problem in problems_by_path.values()),
    )


def drop_corrupt_object(store: Store, corrupt_url: str) -> None:
    """Invalidate the shard or artifact that contains the file `corrupt_url`."""
    path = corrupt_url.removeprefix(store.url + "/")
    table_pattern = f"{layout.TABLES_DIRECTORY}/({ID_PATTERN})"
    if match := re.match(f"{table_pattern}/{layout.SHARDS_DIRECTORY}/({ID_PATTERN})", path):
        objects.remove_file(store.get_table(match[1]).record_log.get_record_url(match[2]))
    elif path.startswith(f"{layout.ARTIFACTS_DIRECTORY}/"):
        objects.remove_file(corrupt_url)  # A record without its blob counts as absent.


class _StoreVerifier:
    """The checks of one verification. Each returns the problems that it found."""

    def __init__(self, store: Store, items: list[StoredItem], repair: bool) -> None:
        self.store, self.repair = store, repair
        self.backup_urls = [item.url for item in items if _is_run_backup(item)]

    def verify_item(self, item: StoredItem) -> list[CorruptObject]:
        """Verify `item` and, for a run, the files that it references."""
        try:
            record = _read_and_verify(self.store, item)
        except NewerFormatError:
            problem = "is from a newer release; upgrade asc-pipeline"
            return [CorruptObject(path=item.url, problem=problem)]
        except CorruptDataError as error:
            if not objects.stat_file(item.url):  # A running job has just replaced it.
                return []
            action = self._repair_item(item, error) if self.repair else None
            return [_describe_error(error, action)]
        run = getattr(record, "root", None)
        return self._verify_run_files(item.url, run) if isinstance(run, RunRecord) else []

    def verify_alias(self, alias: str) -> list[CorruptObject]:
        """Verify that the record of the run that `alias` points at exists."""
        try:
            promotion = self.store.runs.get_current_promotion(alias)
        except CorruptDataError, InputError:  # `verify_item` reports the promotion's record.
            return []
        if not promotion or not promotion.run:
            return []
        name, _, number_text = promotion.run.partition("@")
        url = self.store.runs.get_record_url(name, int(number_text))
        if objects.stat_file(url):
            return []
        return [self._report_missing_run(url, f"is missing, and {alias} points at it")]

    def find_deleted_runs(self) -> list[CorruptObject]:
        """Find each deleted newest record, without which a name resolves to an older run."""
        runs, problems = self.store.runs, []
        backups = objects.map_concurrently(
            _read_run_backup, self.backup_urls, storage_url=self.store.url
        )
        for run in sorted(filter(None, backups), key=lambda run: run.number):
            if 0 < runs.get_last_number(run.name) < run.number:
                url = runs.get_record_url(run.name, run.number)
                problems.append(self._report_missing_run(url, "is missing"))
        return problems

    def _report_missing_run(self, url: str, problem: str) -> CorruptObject:
        action = self._restore_run(url) if self.repair else None
        return CorruptObject(path=url, problem=problem, repair=action)

    def _repair_item(self, item: StoredItem, error: CorruptDataError) -> str:
        """Restore, replace or remove `item`, and return a description of the action."""
        if item.kind is ItemKind.RUN:
            return self._restore_run(item.url)
        if item.kind is ItemKind.PROMOTION:  # Removing it would reinstate the previous model.
            tombstone = PromotionRecord(run="", model="", created=datetime.now(UTC))
            self._write_record(item.url, encode_record(tombstone))
            return "Marked as lost; if it was the alias's newest, promote a run to it again"
        drop_corrupt_object(self.store, error.path)
        remove_item(self.store.url, item)
        return DROPPED_MESSAGE

    def _restore_run(self, url: str) -> str:
        """Restore the record at `url` from its backup, or write a tombstone if there is none."""
        for backup_url in self.backup_urls:
            run = _read_run_backup(backup_url)
            if not run or self.store.runs.get_record_url(run.name, run.number) != url:
                continue
            # Copying the bytes preserves the fields that a newer release added.
            if body := read_record_body(backup_url):
                self._write_record(url, add_checksum(body))
                self._verify_run_files(url, run)  # The backup predates any earlier repair.
                return RESTORED_MESSAGE
        self._write_record(url, encode_record(LostRunRecord(lost=True)))
        return "Marked as lost; the same `asc run` records it again from the cached results"

    def _verify_run_files(self, url: str, run: RunRecord) -> list[CorruptObject]:
        """Verify the blobs of `run`. A repair keeps the valid ones: a model outlives its report."""
        problems = []

        def verify_blob(blob: Blob) -> bool:
            try:
                read_blob(self.store.url, blob)
            except CorruptDataError as error:
                problems.append(_describe_error(error, DROPPED_MESSAGE if self.repair else None))
                return False
            return True

        valid_files = {file_key for file_key, blob in run.files.items() if verify_blob(blob)}
        valid_parts = [blob for blob in run.model_parts if verify_blob(blob)]
        model_files = {layout.MODEL_FILE, layout.TRAINING_AUDIO_FILE}
        if valid_parts != run.model_parts or not model_files <= valid_files:
            valid_files.discard(layout.MODEL_FILE)
        if problems and self.repair:
            self._retain_run_files(url, valid_files)
        return problems

    def _retain_run_files(self, url: str, file_keys: set[str]) -> None:
        """Rewrite a run's record with only `file_keys`, and so that no later run matches it."""
        # Editing the JSON preserves the fields that a newer release added.
        if not (body := read_record_body(url)):
            return
        fields = json.loads(body)
        fields["files"] = {key: blob for key, blob in fields["files"].items() if key in file_keys}
        fields["signature"] = ""
        if layout.MODEL_FILE not in file_keys:
            fields["model_parts"] = []
        self._write_record(url, add_checksum(json.dumps(fields, separators=(",", ":")).encode()))

    def _write_record(self, url: str, envelope: bytes) -> None:
        self.store.open_for_writing()
        objects.write_bytes(url, envelope, durable=True)


def _is_run_backup(item: StoredItem) -> bool:
    return item.identifier[0].endswith(f"/{layout.RUN_BACKUP_FILENAME}")


def _read_run_backup(url: str) -> RunRecord | None:
    with suppress(NewerFormatError):
        return read_record_if_valid(url, RunRecord)
    return None


def _describe_error(error: CorruptDataError, action: str | None) -> CorruptObject:
    return CorruptObject(path=error.path, problem=error.args[1], repair=action)


def _read_and_verify(store: Store, item: StoredItem) -> BaseModel | None:
    """Return the record of `item`, if any. Raise `CorruptDataError` if any file is invalid."""
    if item.kind is ItemKind.CHECKPOINT:
        content = objects.read_bytes(item.url) or b""
        if not CheckpointRepository.is_valid(item.url, content):
            raise CorruptDataError(item.url, "fails its checksum")
    if _is_run_backup(item) and not read_record_if_valid(item.url, StoredRunRecord):
        raise CorruptDataError(item.url, "fails its checksum")
    record = item.read_record()
    if isinstance(record, ShardRecord):
        table_key, shard_name = item.identifier
        shard = store.get_table(table_key).get_shard(shard_name, record.shape)
        _verify_shard_metadata(shard, record)
        _verify_shard_data(shard)
    elif isinstance(record, Artifact):
        read_blob(store.url, record.blob)
    return record


def _verify_shard_metadata(shard: Shard, record: ShardRecord) -> None:
    if not record.metadata_digests:
        format_1.verify_zarr_metadata(shard)
    for path, expected_digest in record.metadata_digests.items():
        url = f"{shard.url}/{path}"
        if digest_bytes(objects.read_bytes(url) or b"") != expected_digest:
            raise CorruptDataError(url, "is missing or modified")


def _verify_shard_data(shard: Shard) -> None:
    """Verify the size, chunk checksums and index of the data file, one block at a time."""
    data_file = objects.stat_file(shard.data_url)
    if not data_file or data_file.size != shard.shard_bytes:
        raise CorruptDataError(shard.data_url, "is missing or truncated")
    chunk_count, chunk_bytes = shard.shape[0], shard.chunk_bytes
    chunks_per_block = max(1, BLOCK_BYTES // chunk_bytes)
    for start in range(0, chunk_count, chunks_per_block):
        stop = min(chunk_count, start + chunks_per_block)
        block = objects.read_bytes(shard.data_url, start * chunk_bytes, stop * chunk_bytes)
        shard.decode_chunks(block or b"", stop - start)
    stored_index = objects.read_bytes(shard.data_url, chunk_count * chunk_bytes, shard.shard_bytes)
    if stored_index != shard.build_index():
        raise CorruptDataError(shard.data_url, "has a corrupt index")
