"""Conversions to and from data sets of events, in which a clip is an annotated recording."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from asc_pipeline.datasets.groups import BLOCK_GROUPING, set_grouping
from asc_pipeline.datasets.labels import join_clip_labels
from asc_pipeline.errors import InputError, UnreadableAudioError
from asc_pipeline.formatting import format_count
from asc_pipeline.schemas.clips import Clip, Dataset, Event, FileInfo
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.filesystem.cache import open_local_copy

DEFAULT_EVENT_LABEL = "event"  # The label of every event, if no annotation has one
MIN_RECORDING_COUNT = 3  # Fewer recordings are split into blocks for cross-validation.
BLOCKS_PER_FOLD = 2
MAX_BOUNDARY_SHIFT_SECONDS = 10
MIN_LABEL_COVERAGE = 0.8  # Time ranges that cover less of their files are probably events.


def convert_ranges_to_events(dataset: Dataset) -> Dataset:
    """Merge a table's rows into a clip per recording. A row with only a path adds no event.

    Raises:
        InputError: If a labelled row has no end, or a recording's rows differ in group or fold.
    """
    rows_by_file: dict[FileInfo, list[Clip]] = defaultdict(list)
    for row in dataset.clips:
        if row.label and row.end is None:
            raise InputError(f"Row {row.row} has a label and no end. Events need a start and end.")
        rows_by_file[row.file].append(row)
    clips = [_merge_rows(rows) for rows in rows_by_file.values()]
    dataset = replace(dataset, clips=clips, task="events")
    return dataset.with_notes(*diagnose_unlabelled_events(clips))


def _merge_rows(rows: Sequence[Clip]) -> Clip:
    """Merge one recording's rows. An extra column keeps its value only if all rows agree."""
    first_row, *other_rows = rows
    for row in other_rows:
        if (row.group, row.tested_in) != (first_row.group, first_row.tested_in):
            raise InputError(
                f"Rows {first_row.row} and {row.row} put {first_row.path} in different groups or "
                "folds. All events of a recording must have the same group and fold."
            )
    events = {
        Event(row.start or 0, row.end or 0, row.label or "") for row in rows if row.end is not None
    }
    shared_cells = {
        heading: cell if all(row.extra_columns[heading] == cell for row in other_rows) else ""
        for heading, cell in first_row.extra_columns.items()
    }
    return first_row._replace(
        start=None,
        end=None,
        extra_columns=shared_cells,
        events=tuple(sorted(events)),
        model_labelled=all(row.model_labelled for row in rows),
    )


def convert_events_to_tags(dataset: Dataset) -> Dataset:
    """Tag each recording with the labels of its events."""
    clips = [clip._replace(events=None, tags=clip.classes) for clip in dataset.clips]
    return replace(dataset, clips=clips, task="tags")


def convert_events_to_classes(dataset: Dataset) -> Dataset:
    """Make each event of non-zero duration a clip with one label."""
    clips = [
        clip._replace(events=None, start=start, end=end, label=label or None)
        for clip in dataset.clips
        for start, end, label in clip.events or ()
        if start < end
    ]
    return replace(dataset, clips=clips, task="classes")


def split_into_blocks(dataset: Dataset, fold_count: int, min_block_seconds: float) -> Dataset:
    """Split recordings into blocks of time, so that different folds can test different blocks.

    `dataset` is returned unchanged if it has its own folds, or if the number of fully annotated
    recordings is zero or at least `MIN_RECORDING_COUNT`.
    """
    partial_clips, complete_clips = [], []
    for clip in dataset.clips:
        if clip.annotated or clip.partly_annotated:
            partial_clips.append(clip)
        elif clip.events is not None:
            complete_clips.append(clip)
    recording_count = len({clip.file for clip in complete_clips})
    if not 0 < recording_count < MIN_RECORDING_COUNT:
        return dataset
    if any(clip.tested_in for clip in dataset.clips):
        return dataset

    blocks_per_clip = math.ceil(BLOCKS_PER_FOLD * fold_count / len(complete_clips))
    blocks = [
        join_clip_labels(block)
        for clip in complete_clips
        for block in _split_recording(clip, blocks_per_clip, min_block_seconds)
    ]
    return set_grouping(dataset.with_clips([*blocks, *partial_clips]), BLOCK_GROUPING)


@lru_cache(maxsize=1024)
def read_duration(file: FileInfo) -> float:
    """Return a recording's duration in seconds, or raise `UnreadableAudioError`."""
    from asc_pipeline.audio.decoding.decoder import open_recording

    try:
        with open_local_copy(file) as path, open_recording(path) as recording:
            return recording.seconds
    except UnreadableAudioError as error:
        raise UnreadableAudioError(f"Cannot read {urls.redact_url(file.url)}: {error}.") from None


def _split_recording(clip: Clip, max_block_count: int, min_block_seconds: float) -> list[Clip]:
    """Split `clip` into blocks of similar duration, each with the events that overlap it."""
    events = clip.events or ()
    duration = read_duration(clip.file)
    block_count = max(1, min(max_block_count, int(duration // min_block_seconds)))
    max_shift = min(MAX_BOUNDARY_SHIFT_SECONDS, duration / block_count / 4)
    boundaries = [
        _choose_boundary(events, block_index * duration / block_count, max_shift)
        for block_index in range(1, block_count)
    ]
    return [
        clip._replace(
            start=start,
            end=end,
            group=None,
            is_block=True,
            events=tuple(
                event for event in events if event.end >= start and event.start < (end or math.inf)
            ),
        )
        for start, end in zip([0.0, *boundaries], [*boundaries, None], strict=True)
    ]


def _choose_boundary(events: Sequence[Event], target_time: float, max_shift: float) -> float:
    """Return the integer second near `target_time` that divides the fewest events."""
    nearby_events = [
        event
        for event in events
        if event.start < target_time + max_shift and event.end > target_time - max_shift
    ]

    def compute_cost(time: float) -> tuple[int, float]:
        divided_count = sum(event.start < time < event.end for event in nearby_events)
        return divided_count, abs(time - target_time)

    shifts = range(-int(max_shift), int(max_shift) + 1)
    return min((float(round(target_time) + shift) for shift in shifts), key=compute_cost)


def diagnose_sparse_labels(clips: Iterable[Clip]) -> list[Diagnostic]:
    """Suggest `--task events` if the clips' time ranges cover little of their files."""
    ranges_by_file = defaultdict(list)
    for clip in clips:
        if clip.end is not None:
            ranges_by_file[clip.file].append((clip.start or 0, clip.end))
    file_ranges = ranges_by_file.values()
    labelled_seconds = sum(end - start for ranges in file_ranges for start, end in ranges)
    # The last end is a lower bound of a file's duration, and needs no decoding.
    min_total_seconds = sum(max(end for _, end in ranges) for ranges in file_ranges)
    if labelled_seconds >= MIN_LABEL_COVERAGE * min_total_seconds:
        return []
    coverage = labelled_seconds / min_total_seconds
    message = (
        f"The labelled time ranges cover at most {coverage:.0%} of their files. The model is not "
        "trained on the audio between them, and will give it one of these labels. To detect when "
        "these sounds occur, pass --task events."
    )
    return [Diagnostic("sparse-labels", message, coverage=coverage)]


def diagnose_unlabelled_events(clips: Sequence[Clip]) -> list[Diagnostic]:
    """Report events that have no label, and events that have `DEFAULT_EVENT_LABEL`."""
    labels = [event.label for clip in clips for event in clip.events or ()]
    diagnostics = []
    if event_count := labels.count(""):
        message = (
            f"Found {format_count(event_count, 'event')} with no label, whose time is excluded "
            "from training and scoring."
        )
        diagnostics.append(Diagnostic("unlabelled-events", message, event_count=event_count))
    if DEFAULT_EVENT_LABEL in labels:
        message = f"Annotations that have no labels at all get the class {DEFAULT_EVENT_LABEL!r}."
        diagnostics.append(Diagnostic("default-event-label", message, label=DEFAULT_EVENT_LABEL))
    return diagnostics
