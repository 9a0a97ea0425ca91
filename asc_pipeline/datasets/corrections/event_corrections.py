"""Application of one row of a label table to a recording's events."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import product

from asc_pipeline.datasets.corrections.decisions import Decision, split_labels
from asc_pipeline.schemas.base import Seconds
from asc_pipeline.schemas.clips import Event
from asc_pipeline.schemas.keys import compute_digest

TIME_TOLERANCE_SECONDS = 0.002
MAX_LEGACY_ITEM_SECONDS, MAX_LEGACY_SHIFT_SECONDS = 11, 14


def correct_events(
    events: Sequence[Event],
    row: Decision,
    labels: Sequence[str],
    unify_spelling: Callable[[str], str],
    protected_events: Collection[Event] = (),
) -> list[Event]:
    """Return `events` as `row` corrects them.

    Args:
        events: The recording's annotations.
        row: It must have an end.
        labels: The classes that occur in the row's time range.
        unify_spelling: Returns the data set's spelling of a label.
        protected_events: Events that other rows of the same table added. They are never removed.
    """
    start, end = row.start or 0, row.end or 0
    if row.decision == "discarded":
        return [*events, Event(start, end, "")]
    if row.events is not None:
        return _apply_edit(events, row, unify_spelling)
    if row.complete_for:
        checked_classes = set(map(unify_spelling, row.complete_for))
    elif row.is_reviewed:  # Release 0.2.0 showed no annotation except those in `given`.
        checked_classes = set(map(unify_spelling, split_labels(row.get_cell("given"))))
    else:
        checked_classes = {event.label for event in events}
    original_range = _recover_item_range(row) or (start, end)
    kept_events = [
        part
        for event in events
        for part in (
            _subtract_range(event, *original_range)
            if event.label in checked_classes
            and event.label not in labels
            and event not in protected_events
            else [event]
        )
    ]
    for label in labels:
        matching_events = [
            other
            for other in kept_events
            if other.label == label and _overlaps_range(other, *original_range)
        ]
        # One range cannot say how several calls moved, so they stay as they are.
        if row.get_cell("retimed") and len(matching_events) == 1 and label in checked_classes:
            kept_events.remove(matching_events.pop())
        if all(
            event in protected_events and event[:2] != (start, end) for event in matching_events
        ):
            kept_events.append(Event(start, end, label))
    return kept_events


def select_events(events: Iterable[Event], start: Seconds, end: Seconds) -> tuple[Event, ...]:
    """Return the labelled events that overlap the time range, unclipped and in order."""
    return tuple(
        sorted(event for event in events if event.label and _overlaps_range(event, start, end))
    )


def _apply_edit(
    events: Sequence[Event], row: Decision, unify_spelling: Callable[[str], str]
) -> list[Event]:
    """Remove the events that were shown and that the reviewer deleted, and add the new ones."""

    def unify_labels(raw_events: Iterable[Event]) -> list[Event]:
        return [event._replace(label=unify_spelling(event.label)) for event in raw_events]

    reviewed_events, start, end = unify_labels(row.events or ()), row.start or 0, row.end or 0
    if row.shown_events is None:
        checked_classes = set(map(unify_spelling, row.complete_for))
        shown_events = [
            other
            for other in events
            if other.label in checked_classes and _overlaps_range(other, start, end)
        ]
    else:
        shown_events = unify_labels(row.shown_events)
    kept_events = [
        event
        for event in events
        if _contains_event(reviewed_events, event) or not _contains_event(shown_events, event)
    ]
    hidden_events = [event for event in kept_events if not _contains_event(shown_events, event)]

    def is_annotated(event: Event) -> bool:
        """Return whether it exists, or is an accepted detection of an annotated event."""
        return _contains_event(kept_events, event) or (
            _contains_event(shown_events, event)
            and any(
                other.label == event.label and _overlaps_range(other, *event[:2])
                for other in hidden_events
            )
        )

    return [*kept_events, *(event for event in reviewed_events if not is_annotated(event))]


def _recover_item_range(row: Decision) -> tuple[Seconds, Seconds] | None:
    """Return the range that a training item had before release 0.2.0's page retimed it.

    That page overwrote the range. It was in integer seconds, and the item's name is its digest.
    """
    if not (row.get_cell("retimed") and row.is_dataset_clip):
        return None
    start_second, item_name = math.floor(row.start or 0), row.get_cell("item")
    prefix = [row.get_cell("run"), "", "", row.path]
    starts = range(start_second - MAX_LEGACY_SHIFT_SECONDS, start_second + MAX_LEGACY_SHIFT_SECONDS)
    for start, length in product(map(float, starts), range(1, MAX_LEGACY_ITEM_SECONDS + 1)):
        if item_name == f"i{compute_digest([*prefix, start, start + length])[:15]}":
            return start, start + length
    return None


def _overlaps_range(event: Event, start: Seconds, end: Seconds) -> bool:
    return event.start < end and (event.end > start or event.start >= start)


def _contains_event(events: Iterable[Event], event: Event) -> bool:
    return any(
        other.label == event.label
        and max(abs(other.start - event.start), abs(other.end - event.end))
        <= TIME_TOLERANCE_SECONDS
        for other in events
    )


def _subtract_range(event: Event, start: Seconds, end: Seconds) -> list[Event]:
    if not _overlaps_range(event, start, end):
        return [event]
    parts = (event._replace(end=start), event._replace(start=end))
    return [part for part in parts if part.end > part.start]
