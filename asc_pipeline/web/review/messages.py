"""The JSON messages between the review page and its server. Times are seconds in the file."""

from typing import Literal

from pydantic import ConfigDict, Field

from asc_pipeline.schemas.base import Schema, Seconds, Task
from asc_pipeline.schemas.clips import Event

MAX_LABEL_COUNT = 1000
MAX_EVENT_COUNT = 2000


class ListedItem(Schema):
    """The immutable description of one item."""

    path: str
    start: Seconds | None
    end: Seconds | None
    reason: str
    confidence: float | None
    given_labels: list[str] | None = Field(description="Null unless it is a training clip")
    predicted_labels: list[str]


class ReviewListing(Schema):
    """The part of a review that no decision changes."""

    run: str
    task: Task
    is_multi_label: bool
    is_timed: bool
    sample: str
    retrain_command: str
    items: list[ListedItem]


class ItemState(Schema):
    """What the table currently says about one item."""

    decision: str = Field(description="The `decision` cell of its row; empty if it has no row")
    labels: list[str] = Field(description="As decided, or else as proposed")
    events: list[Event]
    complete_for: list[str]
    other_review: str = Field(description="Another review's decision on the same time range")
    revision: str = Field("", description="A digest of the other fields")


class ReviewState(Schema):
    """What the table currently says about every item."""

    classes: list[str] = Field(description="The model's classes, then those that reviewers added")
    items: list[ItemState]
    last_decided_index: int | None
    summary: str


class DecisionRequest(Schema):
    """A decision on one item."""

    model_config = ConfigDict(defer_build=False)  # FastAPI warns about a deferred request body.

    item: int = Field(ge=0, description="An index into `ReviewListing.items`")
    revision: str | None = Field(
        None, description="Of the state that the reviewer saw. Null asserts that it has no row."
    )
    action: Literal["label", "discard", "skip"] | None = Field(
        None, description="Null deletes the item's row"
    )
    labels: list[str] = Field([], max_length=MAX_LABEL_COUNT)
    events: list[Event] | None = Field(
        None,
        max_length=MAX_EVENT_COUNT,
        description="For an events model. If null, they are derived from `labels`.",
    )
    offered_labels: list[str] = Field(
        [], max_length=MAX_LABEL_COUNT, description="The labels that had a button"
    )
