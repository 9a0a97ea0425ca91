"""Computes the events to display for each item, from the suggestions and the table's rows."""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from asc_pipeline.datasets.corrections.decisions import Decision
from asc_pipeline.schemas.clips import Event
from asc_pipeline.schemas.suggestions import Suggestion

TIME_DECIMALS = 6


def normalize_source(source: str) -> str:
    """Return a file's URL in NFC, since an editor may save the table in another Unicode form."""
    return unicodedata.normalize("NFC", source)


def normalize_events(events: Iterable[Event]) -> list[Event]:
    """Return the distinct labelled `events` in time order, rounded so that they compare equal."""
    rounded_events = {
        Event(round(float(start), TIME_DECIMALS), round(float(end), TIME_DECIMALS), label)
        for start, end, label in events
        if label
    }
    return sorted(rounded_events)


def encode_events(events: Iterable[Event]) -> str:
    """Return a table cell with a JSON list of `[start, end, label]`."""
    return json.dumps(normalize_events(events), ensure_ascii=False)


def get_initial_events(item: Suggestion) -> list[Event]:
    """Return the annotated or detected events of `item`.

    A search match has a proposed label and no detection, so its time range is the event.
    """
    if item.events or item.label is not None or item.end is None:
        return normalize_events(item.events)
    labels = (item.predicted or "").split(";")
    return normalize_events(Event(item.start or 0, item.end, label) for label in labels)


def select_events_by_label(
    events: Iterable[Event], labels: Collection[str], start: float | None, end: float | None
) -> list[Event]:
    """Return the `events` with one of `labels`, and `start` to `end` for each label with none."""
    selected_events = [event for event in events if event.label in labels]
    if end is not None:
        missing_labels = set(labels) - {event.label for event in selected_events}
        selected_events += [Event(start or 0, end, label) for label in missing_labels]
    return normalize_events(selected_events)


def compute_current_events(
    items: Sequence[Suggestion], item_rows: Sequence[Decision | None], rows: Sequence[Decision]
) -> list[list[Event]]:
    """Return each item's events, after applying all `rows` in order.

    One event can overlap several items, and each of them must display an edit made in another.
    Otherwise accepting the second item would revert the edit.

    Args:
        items: The items under review.
        item_rows: Each item's own row, or None.
        rows: All rows of the table, oldest first.
    """
    initial_events = [get_initial_events(item) for item in items]
    events_by_source: dict[str, set[Event]] = defaultdict(set)
    for item, events in zip(items, initial_events, strict=True):
        events_by_source[normalize_source(item.source)].update(events)
    for row in rows:
        source = normalize_source(row.path)
        if source in events_by_source and row.decision in ("accepted", "corrected"):
            _apply_row(events_by_source[source], row)

    current_events = []
    for item, events, item_row in zip(items, initial_events, item_rows, strict=True):
        # An event that was moved out of the item's time range still belongs to the item.
        item_events = {*events, *(normalize_events(item_row.events or ()) if item_row else ())}
        current_events.append(
            sorted(
                event
                for event in events_by_source[normalize_source(item.source)]
                if event in item_events or _overlaps_range(event, item.start, item.end)
            )
        )
    return current_events


def _apply_row(events: set[Event], row: Decision) -> None:
    """Update one file's `events` in place with the edit that `row` records."""
    if row.events is not None:
        events.difference_update(normalize_events(row.shown_events or ()))
        events.update(normalize_events(row.events))
        return
    # A row of release 0.2.0 has only labels and a time range.
    labels = set(row.label.split(";"))
    proposed_labels = (row.cells.get("given") or row.cells.get("predicted", "")).split(";")
    affected_events = [
        event
        for event in events
        if event.label in {*labels, *proposed_labels} and _overlaps_range(event, row.start, row.end)
    ]
    events.difference_update(affected_events)
    retained_events = [] if row.cells.get("retimed") else affected_events
    events.update(select_events_by_label(retained_events, labels, row.start, row.end))


def _overlaps_range(event: Event, start: float | None, end: float | None) -> bool:
    return event.end > (start or 0) and (end is None or event.start < end)
