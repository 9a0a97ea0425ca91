"""Application of a plan to a batch directory. Each write leaves the directory valid."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import batched
from typing import NamedTuple

from asc_pipeline.execution.jobs import Executor, Job, split_batches
from asc_pipeline.extraction.embedders import uses_pytorch
from asc_pipeline.formatting import format_count
from asc_pipeline.inference.batch import parts
from asc_pipeline.inference.batch.decision import Decision
from asc_pipeline.inference.batch.embedding_cache import EmbeddingCache
from asc_pipeline.inference.batch.entries import Entry
from asc_pipeline.inference.batch.part_allocation import Month, PartAllocator, get_month
from asc_pipeline.inference.batch.part_writer import PartResult, PartWriter
from asc_pipeline.inference.batch.parts import EntryKey, Row
from asc_pipeline.inference.batch.planning import BatchPlan, PendingClip
from asc_pipeline.inference.batch.rows import update_row
from asc_pipeline.inference.model import Model
from asc_pipeline.schemas.clips import FileInfo

MAX_JOB_FILE_COUNT, MAX_JOB_BYTES = 250, 250e6  # Bounds the work that an interruption loses.
ROUND_PARTS_PER_WORKER = 16  # A round's rows are written before the next round is embedded.


@dataclass(frozen=True)
class BatchContext:
    """The directory to write, and the resources of one call."""

    directory: str
    model: Model
    decision: Decision
    timeline: bool
    cache: EmbeddingCache
    executor: Executor
    check_lease: Callable[[], None]


class AppliedPlan(NamedTuple):
    """The result of `apply_batch_update`."""

    results: list[PartResult]
    unreachable_paths: list[str]  # Unlisted clips that needed inference, and have no deep features


def apply_batch_update(
    plan: BatchPlan, entries: Sequence[Entry], context: BatchContext
) -> AppliedPlan:
    """Apply `plan` to the directory that holds `entries`. The caller holds its lease."""
    model, cache, executor = context.model, context.cache, context.executor
    _rewrite_existing_rows(plan, context)
    runs_by_content = {entry.content: entry.run for entry in entries}
    if runs_by_content:  # The directory may have been renamed.
        cache.register_directory(context.directory, runs_by_content)
    reachable_clips, unreachable_paths = [], []
    for pending_clip in plan.unlisted_clips:
        if cache.find_source(pending_clip.clip).rows:
            reachable_clips.append(pending_clip)
        else:
            unreachable_paths.append(pending_clip.clip.path)
    updated_entries = {old_entry.key: new_entry for old_entry, new_entry in plan.updates}
    allocator = PartAllocator(
        context.directory, (updated_entries.get(entry.key, entry) for entry in entries)
    )
    clips_by_part = _assign_parts(
        [*plan.pending_clips, *reachable_clips], allocator, executor.workers
    )
    results: list[PartResult] = []
    for part_urls in batched(
        clips_by_part, ROUND_PARTS_PER_WORKER * executor.workers, strict=False
    ):
        clips = [
            pending_clip.clip for part_url in part_urls for pending_clip in clips_by_part[part_url]
        ]
        sources = cache.get_sources(clips)
        runs_by_content |= {
            source.clip.content_hash: model.run for source in sources if source.rows
        }
        cache.register_directory(context.directory, runs_by_content)
        is_cached = all(source.rows for source in sources)
        uses_torch = not is_cached and uses_pytorch(model.embedders.values())
        remaining_sources, jobs = iter(sources), []
        for part_url in part_urls:
            part_sources = [next(remaining_sources) for _ in clips_by_part[part_url]]
            writer = PartWriter(
                model,
                context.decision,
                context.timeline,
                part_url,
                clips_by_part[part_url],
                part_sources,
            )
            jobs.append(Job(writer, len(part_sources), uses_torch))
        context.check_lease()
        title = f"Labelling {format_count(len(clips), 'clip')}"
        results += executor.run(title, jobs, "disk" if is_cached else "cores")
    return AppliedPlan(results, unreachable_paths)


def _rewrite_existing_rows(plan: BatchPlan, context: BatchContext) -> None:
    """Apply the deletions and updates, with one write for each part."""
    changes_by_part: dict[str, dict[EntryKey, tuple[Entry, Entry] | None]] = defaultdict(dict)
    for entry in plan.deletions:
        changes_by_part[entry.part_url][entry.key] = None
    for old_entry, new_entry in plan.updates:
        changes_by_part[old_entry.part_url][old_entry.key] = old_entry, new_entry

    def transform_rows(part_url: str, rows: list[Row]) -> list[Row]:
        new_rows = []
        for row in rows:
            if (key := (row["source"], row["content"])) not in changes_by_part[part_url]:
                new_rows.append(row)
            elif update := changes_by_part[part_url][key]:
                new_rows.append(update_row(row, *update, context.decision))
        return new_rows

    for part_url in changes_by_part:
        context.check_lease()
        parts.rewrite_part(part_url, partial(transform_rows, part_url))


def _assign_parts(
    pending_clips: Sequence[PendingClip], allocator: PartAllocator, worker_count: int
) -> dict[str, list[PendingClip]]:
    """Return the clips by part URL. A clip goes to the part of the rows that it replaces."""
    clips_by_part: dict[str, list[PendingClip]] = defaultdict(list)
    new_clips: dict[FileInfo, list[PendingClip]] = defaultdict(list)
    for pending_clip in pending_clips:
        if pending_clip.replaced_entries:
            clips_by_part[pending_clip.replaced_entries[0].part_url].append(pending_clip)
        else:
            new_clips[pending_clip.clip.file].append(pending_clip)

    def get_job_fraction(file: FileInfo) -> float:
        return max(1 / MAX_JOB_FILE_COUNT, file.size / MAX_JOB_BYTES)

    def get_clock_time(file: FileInfo) -> datetime:
        return (new_clips[file][0].placement.start_time or datetime.min).replace(tzinfo=None)

    files_by_month: dict[Month, list[FileInfo]] = defaultdict(list)
    for file in sorted(new_clips, key=get_clock_time):  # A large month's parts then span few days.
        files_by_month[get_month(new_clips[file][0].placement.start_time)].append(file)
    for month, month_files in files_by_month.items():
        for files in split_batches(month_files, get_job_fraction, worker_count):
            clips_by_part[allocator.allocate_part(month)] += [
                pending_clip for file in files for pending_clip in new_clips[file]
            ]
    return clips_by_part
