"""Application of tables of reviewed labels to a data set, which corrects and adds clips."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from asc_pipeline.datasets.corrections.added_clips import ClipFactory, RowRejectedError
from asc_pipeline.datasets.corrections.decision_files import MISSING, Resolution, resolve_files
from asc_pipeline.datasets.corrections.decisions import Decision, read_decisions, split_labels
from asc_pipeline.datasets.corrections.event_corrections import (
    TIME_TOLERANCE_SECONDS,
    correct_events,
)
from asc_pipeline.datasets.label_kinds import get_label_kind
from asc_pipeline.datasets.labels import normalize_spelling, unify_spellings
from asc_pipeline.datasets.loaders.events import read_duration
from asc_pipeline.datasets.loaders.tags import split_tags
from asc_pipeline.datasets.provenance import CONFIRMATION_HINT, is_unedited_prediction
from asc_pipeline.datasets.recording_identity import IdentityCache, RecordingHistory
from asc_pipeline.errors import InputError, UnreadableAudioError
from asc_pipeline.formatting import format_count, format_names
from asc_pipeline.schemas.clips import AnnotatedRange, Clip, Dataset, Event, FileInfo, Skipped
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.storage.filesystem import urls

CONTEXT_SECONDS = 10  # A reviewed event is embedded with the audio around it, as in prediction.
NO_LABEL_REASON = "it has no label"
OTHER_LABEL = "other"  # The label that the page offers for the wrong matches of a search


def apply_corrections(
    dataset: Dataset,
    tables: Sequence[urls.PathOrUrl],
    group_by: str | None,
    group_pattern: str | None,
    history: RecordingHistory | None = None,
) -> Dataset:
    """Return `dataset` with the labels of `tables`. A later row overrides an earlier one.

    `group_by` and `group_pattern` are the options that grouped `dataset`. `history` saves reading
    files, and identifies the recordings in tables of release 0.2.0.
    """
    if not tables:
        return dataset
    dataset, history = unify_spellings(dataset, "label"), history or RecordingHistory()
    table_urls, identity_cache = list(map(urls.normalize_url, tables)), IdentityCache(history)
    table_rows = [
        history.migrate_decisions([row for row in read_decisions(url) if row.decision != "skipped"])
        for url in table_urls
    ]
    resolutions = resolve_files(
        [row for rows in table_rows for row in rows], dataset.clips, identity_cache
    )
    factory = ClipFactory(dataset, group_by, group_pattern, identity_cache)
    factory.expect_files([file for resolution in resolutions for file in resolution.files])
    editor, pending_resolutions = _LabelEditor(dataset, factory), iter(resolutions)
    for url, rows in zip(table_urls, table_rows, strict=True):
        dataset = _apply_table(
            dataset, editor, url, [(row, next(pending_resolutions)) for row in rows]
        )
    classes = set(dataset.classes)
    return dataset.with_clips(_simplify_completeness(clip, classes) for clip in dataset.clips)


def _apply_table(
    dataset: Dataset, editor: _LabelEditor, url: str, rows: Sequence[tuple[Decision, Resolution]]
) -> Dataset:
    """Return `dataset` with one table's rows applied, and with notes on what they did."""
    name, skipped, model_row_count = urls.get_name(url), list[Skipped](), 0
    label_lists = _parse_labels([row for row, _ in rows], dataset)
    editor.table_events.clear()
    for (row, resolution), labels in zip(rows, label_lists, strict=True):
        is_model_labelled = is_unedited_prediction(row.cells, row.label, row.start, row.end)
        try:
            editor.apply_row(row, resolution, labels, is_model_labelled)
            model_row_count += is_model_labelled
        except RowRejectedError as error:
            skipped.append(Skipped(path=row.path, reason=f"in {name}, {error}", row=row.row))
    if rows and sum(entry.reason.endswith((MISSING, NO_LABEL_REASON)) for entry in skipped) == len(
        rows
    ):
        raise InputError(f"No row can be used. Of {skipped[0].path}: {skipped[0].reason}.")
    clips = [clip for file_clips in editor.clips.values() for clip in file_clips]
    diagnostics = [_describe_changes(name, dataset.clips, clips)]
    if model_row_count:
        message = (
            f"{name} has {format_count(model_row_count, 'unedited prediction')}. A clip that a "
            f"model labelled is trained on but never scored. {CONFIRMATION_HINT}"
        )
        diagnostics.append(
            Diagnostic("unedited-predictions", message, table=name, row_count=model_row_count)
        )
    if unverified_paths := sorted({row.path for row, result in rows if result.is_unverified}):
        message = (
            f"{name} has no content hash for files that have moved or changed format, so they "
            f"were matched by name: {format_names(unverified_paths)}."
        )
        diagnostics.append(
            Diagnostic("matched-by-name", message, table=name, file_count=len(unverified_paths))
        )
    return replace(dataset, clips=clips, skipped=(*dataset.skipped, *skipped)).with_notes(
        *diagnostics
    )


def _parse_labels(rows: Sequence[Decision], dataset: Dataset) -> list[list[str]]:
    """Return each row's labels."""
    if not get_label_kind(dataset.task).is_multi_label:
        return [[row.label] if row.label else [] for row in rows]
    # A table of predicted tags has all of them in `labels`, and only the first in `label`.
    cells = [row.cells.get("labels", row.label) for row in rows]
    label_lists = split_tags(
        [f"{cell};" if row.decision else cell for row, cell in zip(rows, cells, strict=True)]
    )
    return [
        [label for label in labels if label != OTHER_LABEL or not row.is_search_match]
        for row, labels in zip(rows, label_lists, strict=True)
    ]


class _LabelEditor:
    """A data set's clips by file, to which rows are applied in order."""

    def __init__(self, dataset: Dataset, factory: ClipFactory) -> None:
        self.clips: dict[FileInfo, list[Clip]] = defaultdict(list)
        for clip in dataset.clips:
            self.clips[clip.file].append(clip)
        # The events that the current table has added
        self.table_events: dict[FileInfo, set[Event]] = defaultdict(set)
        self._label_kind = get_label_kind(dataset.task)
        self._factory = factory
        self._dataset_files = set(self.clips)
        self._spellings = {normalize_spelling(label): label for label in dataset.classes}

    def apply_row(
        self, row: Decision, resolution: Resolution, labels: Sequence[str], is_model_labelled: bool
    ) -> None:
        """Correct the clips that `row` describes, or add one. Raise if it cannot be applied."""
        is_discarded = row.decision == "discarded"
        if not resolution.files:
            if is_discarded:
                return
            raise RowRejectedError(resolution.problem)
        is_flagged = is_model_labelled and row.get_cell("flag")
        if not labels and not is_discarded and (not self._label_kind.is_multi_label or is_flagged):
            raise RowRejectedError(NO_LABEL_REASON)
        if self._label_kind.is_timed and row.end is None:
            raise InputError(f"For events, a label needs a start and an end. See {row.path}.")
        target_clips = self._find_targets(row, resolution)
        if not target_clips and not is_discarded:
            target_clips = [self._add_clip(resolution.files[0], row, is_model_labelled)]
        labels = list(map(self._unify_spelling, labels))
        for clip in target_clips:
            has_label = clip.label or clip.tags is not None or clip.events is not None
            if is_model_labelled and has_label and not clip.model_labelled:
                continue  # A prediction never overrides a person's label.
            if self._label_kind.is_timed:
                replacements = [self._correct_events(clip, row, labels)]
            elif is_discarded:
                replacements = []
            else:
                corrected = self._correct_labels(clip, row, labels)
                replacements = [corrected._replace(model_labelled=is_model_labelled)]
            index = self.clips[clip.file].index(clip)
            self.clips[clip.file][index : index + 1] = replacements

    def _unify_spelling(self, label: str) -> str:
        return self._spellings.setdefault(normalize_spelling(label), label)

    def _find_targets(self, row: Decision, resolution: Resolution) -> list[Clip]:
        """Return the existing clips that `row` describes, in every copy of its recording."""
        matches = _overlaps_row if self._label_kind.is_timed else _has_same_range
        clips = [
            clip for file in resolution.files for clip in self.clips[file] if matches(clip, row)
        ]
        # A review of an archive's copy of a test clip must not change what the score is based on.
        target_clips = [
            clip
            for clip in clips
            if not clip.test_only
            or clip.file == resolution.named_file
            or row.is_dataset_clip
            or clip.file not in self._dataset_files
        ]
        if clips and not target_clips:
            raise RowRejectedError(f"its audio overlaps the test clip {clips[0].path}")
        if row.decision == "discarded" and not self._label_kind.is_multi_label:
            # Of duplicates under different labels, only the mislabelled one is meant.
            return [
                clip for clip in target_clips if clip.label == row.get_cell("given")
            ] or target_clips
        return target_clips

    def _add_clip(self, file: FileInfo, row: Decision, is_model_labelled: bool) -> Clip:
        start, end = row.start, row.end
        if self._label_kind.is_timed:
            duration = _get_duration(file)
            if (start or 0) >= duration:
                raise RowRejectedError(f"it starts after the file's end at {duration:g} s")
            neighbour_ranges = [
                (clip.start or 0, clip.end or duration) for clip in self.clips[file]
            ]
            row_start, row_end = start or 0, min(end or 0, duration)
            start = max(
                [row_start // CONTEXT_SECONDS * CONTEXT_SECONDS]
                + [stop for _, stop in neighbour_ranges if stop <= row_start]
            )
            end = min(
                [math.ceil(row_end / CONTEXT_SECONDS) * float(CONTEXT_SECONDS), duration]
                + [begin for begin, _ in neighbour_ranges if begin >= row_end]
            )
        clip = self._factory.create_clip(file, (start, end), row, self.clips[file])
        self.clips[file].append(clip := clip._replace(model_labelled=is_model_labelled))
        return clip

    def _get_checked_classes(self, row: Decision, labels: Sequence[str]) -> set[str] | None:
        """Return the classes for which the row's labels are complete, or None for all."""
        if row.complete_for:
            return {*map(self._unify_spelling, row.complete_for), *labels}
        if not row.is_reviewed:
            return None
        # Release 0.2.0 did not record what it offered, so only what it highlighted counts.
        highlighted = split_labels(f"{row.get_cell('given')};{row.get_cell('predicted')}")
        return {*map(self._unify_spelling, highlighted), *labels}

    def _correct_labels(self, clip: Clip, row: Decision, labels: Sequence[str]) -> Clip:
        if not self._label_kind.is_multi_label:
            return clip._replace(label=labels[0])
        checked_classes = self._get_checked_classes(row, labels)
        if clip.tags is None or clip.model_labelled or checked_classes is None:
            complete_for = tuple(sorted(checked_classes)) if checked_classes else None
            return clip._replace(tags=tuple(sorted(set(labels))), complete_for=complete_for)
        tags = tuple(sorted({*clip.tags} - checked_classes | {*labels}))
        if clip.complete_for is None:
            return clip._replace(tags=tags)
        return clip._replace(
            tags=tags, complete_for=tuple(sorted({*clip.complete_for, *checked_classes}))
        )

    def _correct_events(self, clip: Clip, row: Decision, labels: Sequence[str]) -> Clip:
        is_partial = clip.events is None or bool(clip.annotated or clip.partly_annotated)
        previous_events, table_events = clip.events or (), self.table_events[clip.file]
        events = set(
            correct_events(previous_events, row, labels, self._unify_spelling, table_events)
        )
        new_events = events - set(previous_events)
        if not row.is_reviewed:
            table_events |= {event for event in new_events if event[:2] == (row.start, row.end)}
        clip = clip._replace(events=tuple(sorted(events)))
        if not is_partial or row.decision == "discarded":
            return clip
        checked_classes, time_range = (
            self._get_checked_classes(row, labels),
            (row.start or 0, row.end or 0),
        )
        # An event that was moved or extended beyond the row's range is annotated for its own class.
        ranges = {
            AnnotatedRange(start, end, (label,))
            for start, end, label in new_events
            if row.events and (start < time_range[0] or end > time_range[1])
        }
        if checked_classes:
            ranges.add(AnnotatedRange(*time_range, tuple(sorted(checked_classes))))
        else:
            clip = clip._replace(annotated=tuple(sorted({*clip.annotated, time_range})))
        clip = clip._replace(partly_annotated=tuple(sorted({*clip.partly_annotated, *ranges})))
        return self._extend_to_annotations(clip)

    def _extend_to_annotations(self, clip: Clip) -> Clip:
        """Extend an added clip over annotations past its edges, unless another clip has them."""
        ranges = [
            *clip.annotated,
            *(labelled_range[:2] for labelled_range in clip.partly_annotated),
        ]
        other_clips = [other for other in self.clips[clip.file] if other.start != clip.start]
        clip_start = clip.start or 0
        previous_end = max(
            (other.end or 0 for other in other_clips if (other.start or 0) < clip_start), default=0
        )
        next_start = min(
            (other.start or 0 for other in other_clips if (other.start or 0) > clip_start),
            default=_get_duration(clip.file),
        )
        return clip._replace(
            start=min(clip.start or 0.0, max(previous_end, min(start for start, _ in ranges))),
            end=clip.end and max(clip.end, min(next_start, max(end for _, end in ranges))),
        )


def _simplify_completeness(clip: Clip, classes: set[str]) -> Clip:
    """Mark labels that are complete for all of `classes` as complete without qualification."""
    if clip.complete_for is not None and classes <= set(clip.complete_for):
        return clip._replace(complete_for=None)
    if not (
        complete_ranges := [
            labelled_range
            for labelled_range in clip.partly_annotated
            if classes <= set(labelled_range.classes)
        ]
    ):
        return clip
    return clip._replace(
        annotated=tuple(
            sorted({*clip.annotated, *(labelled_range[:2] for labelled_range in complete_ranges)})
        ),
        partly_annotated=tuple(
            labelled_range
            for labelled_range in clip.partly_annotated
            if labelled_range not in complete_ranges
        ),
    )


def _describe_changes(
    table_name: str, old_clips: Sequence[Clip], new_clips: Sequence[Clip]
) -> Diagnostic:
    """Count the clips that a table corrected, added and discarded."""
    old_labels, new_labels = (
        {
            (clip.file, clip.start, clip.end): (clip.classes, clip.events, clip.annotated)
            for clip in clips
        }
        for clips in (old_clips, new_clips)
    )
    kept_keys = old_labels.keys() & new_labels.keys()
    corrected_count = sum(old_labels[key] != new_labels[key] for key in kept_keys)
    added_count = len(new_labels) - len(kept_keys)
    discarded_count = len(old_labels) - len(kept_keys)
    return Diagnostic(
        "label-corrections",
        f"{table_name} corrects {format_count(corrected_count, 'clip')}, adds {added_count:,} "
        f"and discards {discarded_count:,}.",
        table=table_name,
        corrected_count=corrected_count,
        added_count=added_count,
        discarded_count=discarded_count,
    )


def _overlaps_row(clip: Clip, row: Decision) -> bool:
    return (clip.start or 0) < (row.end or 0) and (row.start or 0) < (clip.end or math.inf)


def _has_same_range(clip: Clip, row: Decision) -> bool:
    """Return whether they have the same time range. A row with no times is the entire file."""
    if abs((clip.start or 0) - (row.start or 0)) > TIME_TOLERANCE_SECONDS:
        return False
    if (clip.end is None) == (row.end is None):
        return abs((clip.end or 0) - (row.end or 0)) <= TIME_TOLERANCE_SECONDS
    return abs((clip.end or row.end or 0) - _get_duration(clip.file)) < 0.05


def _get_duration(file: FileInfo) -> float:
    try:
        return read_duration(file)
    except UnreadableAudioError:
        return math.inf  # The run lists the file as unreadable.
