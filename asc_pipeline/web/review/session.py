"""A review session: a list of items, their state in the table, and the saving of decisions."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from asc_pipeline.analysis.review.decision_table import DecisionTable
from asc_pipeline.analysis.review.precision_estimation import (
    describe_precision,
    estimate_precisions,
)
from asc_pipeline.datasets.corrections.decisions import Decision
from asc_pipeline.datasets.labels import normalize_spelling
from asc_pipeline.errors import AscError, InputError
from asc_pipeline.models.problem_types import ProblemType, get_problem_type
from asc_pipeline.schemas.base import Task
from asc_pipeline.schemas.clips import Event
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.reviews import Reviewed
from asc_pipeline.schemas.suggestions import Suggestion
from asc_pipeline.web.review import event_edits
from asc_pipeline.web.review.messages import (
    DecisionRequest,
    ItemState,
    ListedItem,
    ReviewListing,
    ReviewState,
)

MAX_LABEL_LENGTH = 200
LABELLED_DECISIONS = ("accepted", "corrected")


class StaleDecisionError(AscError):
    """A decision was made on a state of its item that the table no longer has."""


@dataclass(frozen=True)
class Review:
    """The items of one review, and the table that stores the decisions on them."""

    run: str  # The model's run reference, or a name for the search
    task: Task
    classes: Sequence[str]
    items: Sequence[Suggestion]
    table: DecisionTable
    sample: str = ""  # The class, if the items are a random sample of its detections
    target_precision: float = 0.9
    draw: str = ""  # Distinguishes samples of different audio or minimum confidence
    retrain_command: str = ""  # Displayed when every item has a decision

    @property
    def problem_type(self) -> ProblemType:
        """The problem type of `task`."""
        return get_problem_type(self.task)

    @cached_property
    def item_ids(self) -> list[str]:
        """The value of each item's `item` cell, which is stable across restarts."""
        identities = (
            [self.run, self.sample, self.draw, item.source, item.start, item.end]
            for item in self.items
        )
        return [f"i{compute_digest(identity)[:15]}" for identity in identities]

    def build_listing(self) -> ReviewListing:
        """Return the description of the items, without their source URLs."""
        listed_items = [
            ListedItem(
                **item.model_dump(include={"path", "start", "end", "reason", "confidence"}),
                given_labels=None if item.label is None else self._split_labels(item.label),
                predicted_labels=self._split_labels(item.predicted),
            )
            for item in self.items
        ]
        return ReviewListing(
            run=self.run,
            task=self.task,
            is_multi_label=self.problem_type.is_multi_label,
            is_timed=self.problem_type.is_timed,
            sample=self.sample,
            retrain_command=self.retrain_command or "asc run DATA --labels FILE",
            items=listed_items,
        )

    def read_state(self) -> ReviewState:
        """Read the table, and return the state of every item."""
        return self._build_state(self.table.read())

    def save_decision(self, request: DecisionRequest) -> ReviewState:
        """Write `request` to the table, and return the new state.

        Raises:
            StaleDecisionError: `request.revision` is not the item's current revision.
            InputError: The item index, a label or an event is invalid.
        """
        if request.item >= len(self.items):
            raise InputError(f"Expected an item index below {len(self.items)}, got {request.item}.")
        with self.table.lock_rows() as rows:
            item_state = self._build_item_states(rows)[request.item]
            is_first_decision = request.revision is None and not item_state.decision
            if request.revision != item_state.revision and not is_first_decision:
                raise StaleDecisionError(
                    f"Not saved: item {request.item + 1} was changed in another tab or program."
                )
            cells = self._build_cells(request, item_state, rows) if request.action else None
            self.table.replace_row(rows, self.item_ids[request.item], cells)
            return self.read_state()

    def read_result(self) -> Reviewed:
        """Return the number of decisions in the table, and the precision of its samples."""
        rows = self.table.read()
        return Reviewed(
            labels=self.table.url,
            decided=sum(row.decision != "skipped" for row in rows),
            precision=estimate_precisions(rows, self.target_precision),
        )

    def _build_state(self, rows: Sequence[Decision]) -> ReviewState:
        class_names: dict[str, str] = {}
        table_labels = (label for row in rows for label in self._split_labels(row.label))
        for name in (*self.classes, *table_labels):
            class_names.setdefault(normalize_spelling(name), name)
        item_indices = {item_id: index for index, item_id in enumerate(self.item_ids)}
        review_rows = [row for row in rows if row.cells.get("item") in item_indices]
        return ReviewState(
            classes=list(class_names.values()),
            items=self._build_item_states(rows),
            last_decided_index=item_indices[review_rows[-1].cells["item"]] if review_rows else None,
            summary=" ".join(
                map(describe_precision, estimate_precisions(review_rows, self.target_precision))
            ),
        )

    def _build_item_states(self, rows: Sequence[Decision]) -> list[ItemState]:
        rows_by_id = {row.cells.get("item"): row for row in rows}
        item_rows = [rows_by_id.get(item_id) for item_id in self.item_ids]
        item_ids = set(self.item_ids)
        other_rows = {
            _get_range_key(row.path, row.start, row.end): row
            for row in rows
            if row.cells.get("item") not in item_ids and row.decision != "skipped"
        }
        item_events: list[list[Event]] = [[] for _ in self.items]
        if self.problem_type.is_timed:
            item_events = event_edits.compute_current_events(self.items, item_rows, rows)

        item_states = []
        for item, row, events in zip(self.items, item_rows, item_events, strict=True):
            other_row = other_rows.get(_get_range_key(item.source, item.start, item.end))
            labels = self._get_proposed_labels(item)
            for labelled_row in (other_row, row):
                if labelled_row and labelled_row.decision in LABELLED_DECISIONS:
                    labels = self._split_labels(labelled_row.label)
            other_review = f"{other_row.decision} {other_row.label}".strip() if other_row else ""
            complete_for = row.cells.get("complete_for", "") if row else ""
            item_state = ItemState(
                decision=row.decision if row else "",
                labels=_list_event_labels(events) if self.problem_type.is_timed else labels,
                events=events,
                complete_for=list(filter(None, complete_for.split(";"))),
                other_review=other_review,
            )
            revision = compute_digest(item_state.model_dump_json(exclude={"complete_for"}))
            item_states.append(item_state.model_copy(update={"revision": revision}))
        return item_states

    def _build_cells(
        self, request: DecisionRequest, item_state: ItemState, rows: Sequence[Decision]
    ) -> dict[str, Any]:
        """Return the table row for `request`, by column."""
        item = self.items[request.item]
        cells = {
            **item.model_dump(include={"start", "end", "predicted", "confidence"}),
            **item.model_dump(include={"content", "fingerprint", "group", "site", "time"}),
            "path": item.source,
            "given": item.label,
            "run": self.run,
            "sample": self.sample,
            "draw": self.draw,
            **dict.fromkeys(("label", "retimed", "complete_for", "events", "shown_events"), ""),
        }
        if request.action != "label":
            return cells | {"decision": "skipped" if request.action == "skip" else "discarded"}

        labels = sorted(set(map(self._validate_label, request.labels)) - {""})
        proposed_labels = self._get_proposed_labels(item)
        displayed_labels = {
            *request.offered_labels,
            *proposed_labels,
            *item_state.labels,
            *self._split_labels(item.predicted),
        }
        is_unchanged = labels == sorted(proposed_labels)
        if not self.problem_type.is_multi_label and len(labels) != 1:
            raise InputError(f"Expected one label, got {len(labels)}.")
        if self.problem_type.is_timed:
            events = event_edits.select_events_by_label(
                item_state.events, labels, item.start, item.end
            )
            if request.events is not None:
                events = event_edits.normalize_events(map(self._validate_event, request.events))
            initial_events = event_edits.get_initial_events(item)
            shown_events = [*initial_events, *item_state.events]
            for row in rows:
                if row.cells.get("item") == self.item_ids[request.item]:
                    shown_events += row.shown_events or ()
            cells["events"] = event_edits.encode_events(events)
            cells["shown_events"] = event_edits.encode_events(shown_events)
            labels, is_unchanged = _list_event_labels(events), events == initial_events
            # A run of release 0.2.0 lists a clip's labels without events, so none were drawn.
            undrawn_labels = set(self._split_labels(item.label))
            displayed_labels -= undrawn_labels - set(_list_event_labels(initial_events))
        complete_for = sorted(name for name in {*displayed_labels, *labels} if ";" not in name)
        return cells | {
            "label": ";".join(labels),
            "decision": "accepted" if is_unchanged else "corrected",
            "complete_for": ";".join(complete_for),
        }

    def _validate_label(self, label: str) -> str:
        """Return `label` with its whitespace collapsed, or raise `InputError`."""
        label = " ".join(label.split())
        if len(label) > MAX_LABEL_LENGTH:
            raise InputError(
                f"Expected a label of at most {MAX_LABEL_LENGTH} characters, got {len(label)}."
            )
        if any(unicodedata.category(character) in ("Cc", "Cs") for character in label):
            raise InputError(f"Expected a label without control characters, got {label!r}.")
        if self.problem_type.is_multi_label and (";" in label or "|" in label):
            raise InputError(f"Expected a label without the separators ; and |, got {label!r}.")
        return label

    def _validate_event(self, event: Event) -> Event:
        """Return `event` with a validated label, or raise `InputError`."""
        label = self._validate_label(event.label)
        if not label or not 0 <= event.start < round(event.end, event_edits.TIME_DECIMALS):
            raise InputError(f"Expected an event with a label and 0 <= start < end, got {event}.")
        return event._replace(label=label)

    def _get_proposed_labels(self, item: Suggestion) -> list[str]:
        return self._split_labels(item.predicted if item.label is None else item.label)

    def _split_labels(self, cell: str | None) -> list[str]:
        if not cell:
            return []
        return list(filter(None, cell.split(";"))) if self.problem_type.is_multi_label else [cell]


def _list_event_labels(events: Sequence[Event]) -> list[str]:
    return sorted({event.label for event in events})


def _get_range_key(source: str, start: float | None, end: float | None) -> tuple[str, float, float]:
    """Return a key that is equal for an item and for the row that was written for it."""
    decimals = event_edits.TIME_DECIMALS
    time_range = round(start or 0, decimals), round(end or 0, decimals)
    return event_edits.normalize_source(source), *time_range
