"""One update of a batch directory: list, scan, plan and apply."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from asc_pipeline.datasets.loaders.period_selection import list_period
from asc_pipeline.datasets.loaders.sources import load_audio
from asc_pipeline.datasets.recording_metadata.origins import Origins
from asc_pipeline.errors import InputError, UnreadableAudioError
from asc_pipeline.execution.executors import open_executor
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.extraction.audio_diagnostics import diagnose_audio
from asc_pipeline.inference.batch.decision import resolve_decision
from asc_pipeline.inference.batch.embedding_cache import open_embedding_cache
from asc_pipeline.inference.batch.entries import format_source, load_entries
from asc_pipeline.inference.batch.excerpts import link_excerpts
from asc_pipeline.inference.batch.identity import AudioIndex
from asc_pipeline.inference.batch.ingestion_log import update_ingestion_log
from asc_pipeline.inference.batch.options import BatchOptions
from asc_pipeline.inference.batch.period_scope import PeriodScope
from asc_pipeline.inference.batch.plan_diagnostics import diagnose_plan
from asc_pipeline.inference.batch.plan_execution import BatchContext, apply_batch_update
from asc_pipeline.inference.batch.planning import plan_batch_update
from asc_pipeline.inference.batch.presence import find_missing_recordings, match_with_lookups
from asc_pipeline.inference.batch.scanning import get_recording_id, scan_recordings
from asc_pipeline.inference.batch.validation import check_has_clips
from asc_pipeline.inference.flag_totals import FlagTotals
from asc_pipeline.inference.model import Model
from asc_pipeline.inference.timelines import get_required_urls
from asc_pipeline.schemas.batches import BatchState, BatchUpdateResult
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.storage.checksummed_io import encode_record, read_record_if_valid
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.filesystem.outputs import check_output_directory
from asc_pipeline.storage.leases import acquire_lease

STATE_FILENAME = ".state.json"  # Parquet readers skip hidden files.


def update_batch_predictions(
    model: Model,
    audio: Sequence[str],
    output_directory: str,
    options: BatchOptions,
    execution: ExecutionOptions,
) -> BatchUpdateResult:
    """Update `output_directory` with the predictions for `audio`. See `predict_batch`.

    Jobs run on the model's device, whatever `execution.device` is.
    """
    model.create_decision_rule(options.decision)  # Rejects invalid values before any work.
    timeline = options.timeline or model.problem_type.is_timed
    origins = Origins(
        options.time_pattern,
        options.site_pattern,
        options.clock_zone,
        tuple(options.clock_corrections),
    )
    directory = check_output_directory(output_directory)
    load_dataset = partial(load_audio, audio, options.audio_root, options.columns)
    listing = list_period(load_dataset, options.period, origins)
    dataset = listing.dataset.with_clips(_deduplicate_clips(listing.dataset.clips))
    check_has_clips(listing.has_audio, dataset.skipped)
    with (
        open_executor(
            replace(execution, device=model.device),
            required_urls=get_required_urls(model, dataset),
            cache=model.cache,
        ) as executor,
        acquire_lease(directory, "batch", executor.progress.print_message) as check_lease,
        open_embedding_cache(model, executor) as cache,
    ):
        entries = load_entries(directory, timeline=timeline)
        known_urls = [*(clip.file.url for clip in dataset.clips), *(entry.url for entry in entries)]
        origins = origins.with_neighbours(known_urls)
        state = read_record_if_valid(f"{directory}/{STATE_FILENAME}", BatchState) or BatchState()
        scope = PeriodScope.from_listing(replace(listing, dataset=dataset), entries, origins)
        dataset, clips = scope.dataset, scope.dataset.clips
        recordings, inspections = scan_recordings(
            audio, clips, scope.entries, state, origins, cache.store, executor
        )
        recordings = scope.filter_recordings(recordings)
        entries_listed_first = [entry for recording in recordings for entry in recording.entries]
        if options.period:  # Rows outside it also show which thresholds the directory has.
            entries_listed_first += entries
        decision, decision_options, decision_diagnostics = resolve_decision(
            model, options.decision, state.options, entries_listed_first
        )
        excerpts = link_excerpts(recordings, state.excerpts, executor)
        audio_index = AudioIndex.from_recordings(recordings)
        matches = match_with_lookups(recordings, audio_index)
        plan = plan_batch_update(
            recordings, matches, audio_index, decision, origins, relabel=options.relabel
        )
        missing_ids = [
            get_recording_id(recording)
            for recording in scope.filter_missing(find_missing_recordings(recordings))
            if recording not in matches.representatives
        ]
        new_state = BatchState(
            options=decision_options,
            inspections=inspections,
            excerpts=excerpts,
            missing=sorted(missing_ids),
        )
        new_state = scope.merge_state(state, new_state, recordings)
        if new_state != state:
            check_lease()
            objects.write_bytes(
                f"{directory}/{STATE_FILENAME}", encode_record(new_state), durable=True
            )
        context = BatchContext(directory, model, decision, timeline, cache, executor, check_lease)
        results, unreachable_paths = apply_batch_update(plan, entries, context)
        failures = [skipped for result in results for skipped in result.skipped]
        check_lease()
        update_ingestion_log(
            directory,
            model,
            recordings,
            plan.pending_clips,
            failures,
            is_backfill=options.period.has_ended,
        )
    predicted_count = len(plan.pending_clips) + len(plan.unlisted_clips) - len(unreachable_paths)
    unchanged_count = len(clips) - len(plan.pending_clips)
    if clips:  # A period without recordings is not an error.
        usable_count = unchanged_count + predicted_count - len(failures)
        check_has_clips(
            usable_count, [*dataset.skipped, *failures], error_type=UnreadableAudioError
        )
    metadata_by_path = {
        path: metadata for result in results for path, metadata in result.metadata_by_path.items()
    }
    flag_totals = FlagTotals.merge_totals(result.flag_totals for result in results)
    return BatchUpdateResult(
        run=model.run,
        out=urls.redact_url(directory),
        labelled=predicted_count - len(failures),
        labelled_seconds=sum(flag_totals.seconds_by_flag.values()),
        unchanged=unchanged_count,
        moved=plan.moved_count,
        outdated=plan.listed_outdated_count,
        skipped=[*dataset.skipped, *failures],
        notes=[
            *dataset.notes,
            *diagnose_audio(metadata_by_path, model.card.audio),
            *flag_totals.diagnose_flags(has_times=timeline),
            *origins.diagnose_origins(plan.listed_origins),
            *decision_diagnostics,
            *cache.diagnostics,
            *diagnose_plan(plan, model.run, unreachable_paths),
        ],
        columns=dataset.columns,
    )


def _deduplicate_clips(clips: Sequence[Clip]) -> list[Clip]:
    """Return `clips` without those that are listed twice, directly or through a link."""
    clips_by_source = {format_source(clip): clip for clip in clips}
    for clip in clips:
        if clips_by_source[format_source(clip)].file.url != clip.file.url:
            raise InputError(f"Several URLs differ only in their query: {clip.path}.")
    first_clips: dict[tuple[str, float | None, float | None], Clip] = {}
    unique_clips = []
    for clip in clips_by_source.values():
        first_clip = first_clips.setdefault((clip.file.stat_signature, clip.start, clip.end), clip)
        if first_clip is clip or not urls.is_same_location(first_clip.file.url, clip.file.url):
            unique_clips.append(clip)
    return unique_clips
