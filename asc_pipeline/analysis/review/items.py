"""List items to review: suspected label errors, search matches, or a sample of detections."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice

from asc_pipeline.analysis.archive_embedding import embed_archive, ensure_embedded
from asc_pipeline.analysis.archive_session import ArchiveSession
from asc_pipeline.analysis.review.item_filter import ItemFilter
from asc_pipeline.analysis.similarity.queries import SearchQuery
from asc_pipeline.analysis.similarity.search_index import MAX_MATCH_COUNT, search_archive
from asc_pipeline.audio.fingerprint_search import get_duration
from asc_pipeline.datasets.corrections.audio_overlap import parse_clip_key
from asc_pipeline.datasets.corrections.event_corrections import select_events
from asc_pipeline.datasets.recording_identity import Identity
from asc_pipeline.errors import InputError
from asc_pipeline.execution.jobs import JobContext
from asc_pipeline.experiments.reporting.label_issues import describe_agreement, limit_to_duration
from asc_pipeline.extraction.materialization import resolve_dataset
from asc_pipeline.inference.model import Model
from asc_pipeline.inference.timelines import find_stored_features, group_by_file, predict_clips
from asc_pipeline.models.postprocessing.timeline import Timeline
from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.schemas.clips import Clip, Event
from asc_pipeline.schemas.decision_options import DecisionOptions
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.predictions import Prediction
from asc_pipeline.schemas.records import RunRecord
from asc_pipeline.schemas.suggestions import Match, Suggestion, Suggestions
from asc_pipeline.storage.checksummed_io import read_blob
from asc_pipeline.storage.filesystem import urls

BATCH_CLIP_COUNT = 200


def list_label_issues(model: Model, item_count: int, item_filter: ItemFilter) -> Suggestions:
    """Return the training clips most likely to be mislabelled, as the model's run ranked them.

    Raises:
        InputError: If `model` is an export, or its run has no such ranking.
    """
    if not (run := item_filter.run) or not model.store:
        raise InputError("An export does not list its training clips. Give its run, or AUDIO.")
    if "doubts" not in run.files:
        raise InputError(f"{run.reference} has no ranking of its labels. Run it again to make one.")
    ranking_json = read_blob(model.store.url, run.files["doubts"])
    ranking = Suggestions.model_validate_json(ranking_json, extra="ignore")
    items = list(islice(_describe_label_issues(ranking.suggestions, run, item_filter), item_count))
    notes = []
    if not ranking.suggestions and item_filter.held_out_audio.keys:
        message = "Test clips are never offered, and this run has predictions for no other clip."
        notes.append(Diagnostic("only-test-predictions", message))
    return ranking.model_copy(update={"suggestions": items, "notes": notes})


def _describe_label_issues(
    items: Sequence[Suggestion], run: RunRecord, item_filter: ItemFilter
) -> Iterator[Suggestion]:
    """Yield the undecided items, completed from the manifest, whichever release ranked them."""
    rows_by_filename = item_filter.history.load_manifest(run)
    test_keys = set(item_filter.held_out_audio.keys)
    is_timed = get_problem_type(run.result.task).is_timed
    for item in items:
        filename_rows = rows_by_filename.get(urls.get_name(item.path), ())
        file_rows = [row for row in filename_rows if row["path"] == item.path]
        if not file_rows:
            raise InputError(f"The manifest of {run.reference} is corrupt. Run it again.")
        time_range = (item.start, item.end)
        exact_rows = (row for row in file_rows if (row["start"], row["end"]) == time_range)
        clip_row = next(exact_rows, file_rows[0])
        content_hash = parse_clip_key(clip_row["key"]).content
        identity = Identity(content_hash, item_filter.history.fingerprints.get(content_hash, ""))
        if clip_row["key"] in test_keys or item_filter.is_decided(
            item.source, identity, *time_range
        ):
            continue
        event_rows = file_rows if is_timed else []
        events = {Event(*fields) for row in event_rows for fields in json.loads(row["events"])[0]}
        completed_item = item.model_copy(
            update={
                **identity._asdict(),
                "group": clip_row["group"] or "",
                "site": clip_row.get("site") or "",
                "events": select_events(events, item.start or 0, item.end or 0),
                "reason": describe_agreement(item.label, item.predicted),
            }
        )
        if is_timed and identity.fingerprint:
            yield from limit_to_duration(completed_item, get_duration(identity.fingerprint))
        else:
            yield completed_item


def list_matches(
    archive: ArchiveSession,
    query: SearchQuery,
    label: str,
    item_count: int,
    item_filter: ItemFilter,
) -> Suggestions:
    """Return the best undecided matches of a search, each proposed as `label`."""
    match_count = 2 * item_count
    while True:
        result = search_archive(archive, query, match_count)
        allowed_items = _describe_matches(archive, result.matches, label, item_filter)
        items = list(islice(allowed_items, item_count))
        is_exhausted = len(result.matches) < match_count or match_count >= MAX_MATCH_COUNT
        if len(items) == item_count or is_exhausted:
            return Suggestions(
                run="", suggestions=items, skipped=result.skipped, notes=result.notes
            )
        match_count *= 8


def _describe_matches(
    archive: ArchiveSession, matches: Sequence[Match], label: str, item_filter: ItemFilter
) -> Iterator[Suggestion]:
    """Yield the matches that are neither decided nor test audio. Long ones give their peak."""
    max_seconds = 1.5 * archive.feature_space.recipe.audio.segment_seconds
    resolved = resolve_dataset(archive.dataset, archive.session.store, archive.session.executor)
    clips_by_source = {
        urls.redact_url(file.url): file_clips
        for file, file_clips in group_by_file(resolved.dataset.clips).items()
    }
    for match in matches:
        is_long = match.end - match.start > max_seconds
        start, end = match.peak if is_long else (match.start, match.end)
        earlier_clips = [
            clip for clip in clips_by_source[match.source] if (clip.start or 0) <= start
        ]
        clip = max(earlier_clips, key=lambda clip: clip.start or 0)
        is_decided = item_filter.is_decided(
            match.source, item_filter.identify_clip(clip), start, end
        )
        if is_decided or item_filter.is_test_audio(clip, start, end):
            continue
        item = Suggestion(
            path=match.path,
            source=match.source,
            start=start,
            end=end,
            label=None,
            predicted=label,
            reason=f"like the examples ({match.score:.2f})",
        )
        yield item_filter.describe_item(item, clip)


def sample_detections(
    archive: ArchiveSession,
    model: Model,
    label: str,
    item_count: int,
    min_confidence: float,
    item_filter: ItemFilter,
) -> Suggestions:
    """Return a random sample of the detections of `label`, which a larger sample extends."""
    session = archive.session
    if session.read_only:
        dataset = ensure_embedded(archive)
    else:
        dataset = session.retry_after_repair(lambda: embed_archive(archive).dataset)
    resolved = resolve_dataset(dataset, session.store, session.executor)
    feature_sources = find_stored_features(model, dataset.clips, resolved, session.store)
    decision_rule = model.create_decision_rule(DecisionOptions.from_arguments(min_confidence))[0]
    is_timed = model.problem_type.is_timed
    # A surplus replaces test audio, which is too slow to search every detection for.
    max_candidate_count = MAX_MATCH_COUNT if item_filter.held_out_audio.keys else item_count

    def get_sampling_key(candidate: tuple[Suggestion, Clip]) -> str:
        item = candidate[0]
        return compute_digest([model.identity, item.source, item.start])

    candidates: list[tuple[Suggestion, Clip]] = []
    detection_count = 0
    job_context = JobContext(cache=session.executor.cache)
    for offset in range(0, len(feature_sources), BATCH_CLIP_COUNT):
        batch_sources = feature_sources[offset : offset + BATCH_CLIP_COUNT]
        timelines = predict_clips(model, batch_sources, False, job_context)
        for (clip, *_), timeline in zip(batch_sources, timelines, strict=True):
            if not isinstance(timeline, Timeline):  # The clip could not be read.
                continue
            entries = decision_rule.decode_predictions(clip, timeline, timeline=True)
            detections = _describe_detections(clip, entries, label, is_timed=is_timed)
            candidates += [(item, clip) for item in detections]
            detection_count += len(detections)
        candidates.sort(key=get_sampling_key)
        del candidates[max_candidate_count:]

    allowed_items = (
        item_filter.describe_item(item, clip)
        for item, clip in candidates
        if not item_filter.is_test_audio(clip, item.start, item.end)
    )
    items = list(islice(allowed_items, item_count))
    note = Diagnostic(
        "sampled-detections",
        f"Drew {len(items):,} of {detection_count:,} detections of {label} at random.",
        label=label,
        sample_count=len(items),
        detection_count=detection_count,
    )
    return Suggestions(
        run=model.run, suggestions=items, skipped=dataset.skipped, notes=[*dataset.notes, note]
    )


def _describe_detections(
    clip: Clip, entries: Sequence[Prediction], label: str, *, is_timed: bool
) -> list[Suggestion]:
    """Return an item for each of the clip's predictions that includes `label`."""
    events = [
        Event(entry.start or 0, entry.end or 0, entry.label)
        for entry in entries
        if is_timed and entry.label
    ]
    return [
        Suggestion(
            path=entry.path,
            start=entry.start,
            end=entry.end,
            label=None,
            predicted=";".join(entry.labels or [label]),
            confidence=entry.probabilities[label],
            reason="drawn at random",
            source=urls.redact_url(clip.file.url),
            events=select_events(events, entry.start or 0, entry.end or 0),
        )
        for entry in entries
        if label in (entry.labels or [entry.label or ""])
    ]
