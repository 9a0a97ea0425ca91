"""Plan and run a purge. Every step is idempotent, and a journal lets a killed purge resume."""

from collections.abc import Sequence
from typing import NamedTuple

from asc_pipeline.analysis.erasure.batch_erasure import erase_from_batch
from asc_pipeline.analysis.erasure.cache_erasure import erase_from_cache
from asc_pipeline.analysis.erasure.exclusive_access import acquire_exclusive_access
from asc_pipeline.analysis.erasure.purge_diagnostics import diagnose_purge
from asc_pipeline.analysis.erasure.record_erasure import erase_from_items
from asc_pipeline.analysis.erasure.run_erasure import RunEraser, get_run_directory
from asc_pipeline.analysis.erasure.shard_erasure import (
    AffectedShard,
    erase_shard_rows,
    find_affected_shards,
    remove_dead_shards,
)
from asc_pipeline.errors import AscError, CorruptDataError, InputError
from asc_pipeline.execution.progress import Progress
from asc_pipeline.experiments.usage.batch_usage import (
    is_batch_directory,
    iterate_batch_recordings,
    read_batch_records,
)
from asc_pipeline.experiments.usage.recording_lookup import (
    RecordingSet,
    find_recordings,
    resolve_links,
)
from asc_pipeline.experiments.usage.run_usage import find_run_usage
from asc_pipeline.schemas.purges import PurgeJournal, PurgeResult, TrainedModel
from asc_pipeline.storage import layout
from asc_pipeline.storage.checksummed_io import encode_record, read_record
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.inventory import list_stored_items
from asc_pipeline.storage.store import Store


class PurgePlan(NamedTuple):
    """What a purge erases, and the report of it."""

    recordings: RecordingSet
    directories: list[str]
    shards: list[AffectedShard]
    journal: PurgeJournal
    result: PurgeResult


def purge_recordings(
    audio: Sequence[str],
    store: Store,
    batch_directories: Sequence[str],
    progress: Progress,
    *,
    dry_run: bool,
) -> PurgeResult:
    """Erase what was derived from `audio`, and finish any killed purge. See `purge_audio`."""
    for directory in batch_directories:
        if not is_batch_directory(directory) and directory not in _read_journal(store).directories:
            raise InputError(f"--batch={urls.redact_url(directory)} is not a batch directory.")

    def list_directories() -> list[str]:
        known_directories = {record.directory for record in read_batch_records(store).values()}
        directories = {*batch_directories, *known_directories, *_read_journal(store).directories}
        # Two names of one directory would wait for each other's lease.
        return sorted(set(map(resolve_links, filter(is_batch_directory, directories))))

    def create_plan() -> PurgePlan:
        try:
            with progress.open_bar("Finding the recordings", 1):
                return _create_plan(audio, store, list_directories(), dry_run=dry_run)
        except CorruptDataError as error:
            raise AscError(f"Nothing was erased. {error}") from error

    if dry_run:
        return create_plan().result
    with acquire_exclusive_access(store.url, list_directories, progress.print_message):
        plan = create_plan()
        _execute_plan(plan, store, progress)
    return plan.result


def _create_plan(
    audio: Sequence[str], store: Store, directories: list[str], *, dry_run: bool
) -> PurgePlan:
    """Find everything that the recordings, and those of a killed purge, appear in."""
    pending = _read_journal(store)
    known = RecordingSet(frozenset(pending.content_hashes), frozenset(pending.urls))
    recordings = find_recordings(audio, store, directories, known=known)
    content_hashes = recordings.content_hashes

    run_directories = dict(pending.run_directories)
    for run in store.runs.list_runs():
        if RunEraser(store, run, recordings).is_affected:
            run_directories.setdefault(run.reference, get_run_directory(run))
    trained_runs = dict.fromkeys(pending.trained_runs) | {
        usage.run.reference: None
        for usage in find_run_usage(store, content_hashes)
        if usage.is_trained_on
    }
    journal = PurgeJournal(
        content_hashes=sorted(content_hashes),
        urls=sorted(recordings.urls),
        directories=directories,
        run_directories=run_directories,
        trained_runs=list(trained_runs),
    )

    shards = find_affected_shards(store, content_hashes)
    row_counts = {
        urls.redact_url(directory): sum(
            recording.row_count
            for recording in iterate_batch_recordings(directory)
            if recording.content_hash in content_hashes
        )
        for directory in directories
    }
    result = PurgeResult(
        dry_run=dry_run,
        recordings=journal.urls,
        affected_runs=list(run_directories),
        trained_models=_describe_models(store, journal.trained_runs),
        feature_row_count=sum(len(shard.erased_keys) for shard in shards),
        shard_count=len(shards),
        batch_row_counts={directory: count for directory, count in row_counts.items() if count},
        remaining_files=sorted(objects.stat_files(filter(_is_absolute, recordings.urls))),
        unreachable_directories=[
            f"{record.host}:{record.directory}" if record.host else record.directory
            for record in read_batch_records(store).values()
            if resolve_links(record.directory) not in directories
            and not content_hashes.isdisjoint(record.content_hashes)
        ],
    )
    notes = diagnose_purge(result, recordings, len(pending.urls))
    return PurgePlan(
        recordings, directories, shards, journal, result.model_copy(update={"notes": notes})
    )


def _execute_plan(plan: PurgePlan, store: Store, progress: Progress) -> None:
    """Write the journal, erase everything, and remove the journal last."""
    recordings, run_directories = plan.recordings, plan.journal.run_directories
    store.open_for_writing()
    objects.write_bytes(_get_journal_url(store), encode_record(plan.journal), durable=True)
    runs = [run for run in store.runs.list_runs() if run.reference in run_directories]
    step_count = len(plan.directories) + len(runs) + len(plan.shards) + 1
    with progress.open_bar("Erasing", step_count) as advance_bar:
        for directory in plan.directories:
            erase_from_batch(directory, recordings)
            advance_bar(1)
        for run in runs:
            RunEraser(store, run, recordings).rewrite_run(run_directories[run.reference])
            advance_bar(1)
        for shard in plan.shards:
            erase_shard_rows(shard)
            advance_bar(1)
        items = list_stored_items(store.url)
        remove_dead_shards(store, items)
        erase_from_items(store, items, recordings, run_directories)
        erase_from_cache(store, recordings.content_hashes)
    objects.remove_file(_get_journal_url(store))
    store.refresh()


def _describe_models(store: Store, references: Sequence[str]) -> list[TrainedModel]:
    """Return each of the runs `references` with the aliases that point at it.

    An alias of a missing run raises `InputError`, so that a repair can still restore that run.
    """
    promotions = {
        alias: store.runs.resolve_promoted_run(alias, promotion).reference
        for alias in store.runs.list_aliases()
        if (promotion := store.runs.get_current_promotion(alias)) and promotion.run
    }
    return [
        TrainedModel(
            run=reference, aliases=[alias for alias, run in promotions.items() if run == reference]
        )
        for reference in references
    ]


def _is_absolute(url: str) -> bool:
    return urls.normalize_url(url) == url


def _get_journal_url(store: Store) -> str:
    return f"{store.url}/{layout.PURGE_JOURNAL_PATH}"


def _read_journal(store: Store) -> PurgeJournal:
    """Return the journal of a killed purge, or an empty one."""
    return read_record(_get_journal_url(store), PurgeJournal) or PurgeJournal()
