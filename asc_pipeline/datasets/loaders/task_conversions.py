"""How each kind of source is converted for each requested task."""

from collections.abc import Callable
from typing import NamedTuple

from asc_pipeline.datasets.loaders.events import (
    convert_events_to_classes,
    convert_events_to_tags,
    convert_ranges_to_events,
)
from asc_pipeline.datasets.loaders.negative_directories import (
    tag_negative_examples,
    unlabel_negative_examples,
)
from asc_pipeline.datasets.loaders.tags import has_tags, parse_tags
from asc_pipeline.datasets.tabular.columns import normalize_heading
from asc_pipeline.schemas.base import Task
from asc_pipeline.schemas.clips import Dataset


def _keep_dataset(dataset: Dataset) -> Dataset:
    return dataset


def _has_time_ranges(table: Dataset) -> bool:
    return "end" in table.columns or "duration" in table.columns


def _convert_timed_table(table: Dataset) -> Dataset:
    return convert_ranges_to_events(table) if _has_time_ranges(table) else table


def _infer_table_task(table: Dataset) -> Dataset:
    """Convert a table to events if it has DCASE's `event_label`, or to tags if it has any."""
    label_heading = normalize_heading(table.columns.get("label", ""))
    if _has_time_ranges(table) and label_heading == "eventlabel":
        return convert_ranges_to_events(table)
    return parse_tags(table) if has_tags(table) else table


class TaskConversions(NamedTuple):
    """The conversions of loaded data sets for one task.

    Attributes:
        accepts_events: Whether annotation files are detected, and their events kept as events.
        requires_events: Whether a source with no events is an error.
        convert_table: Applied to a table of clips.
        convert_directory: Applied to class directories, or to a public data set.
        convert_negatives: Applied instead to class directories that include negative examples.
        convert_annotations: Applied to the events of an annotation file that the user named.
    """

    accepts_events: bool = False
    requires_events: bool = False
    convert_table: Callable[[Dataset], Dataset] = _keep_dataset
    convert_directory: Callable[[Dataset], Dataset] = _keep_dataset
    convert_negatives: Callable[[Dataset, list[str]], Dataset] = tag_negative_examples
    convert_annotations: Callable[[Dataset], Dataset] = _keep_dataset


# With None, the task is inferred from the source.
TASK_CONVERSIONS: dict[Task | None, TaskConversions] = {
    None: TaskConversions(accepts_events=True, convert_table=_infer_table_task),
    "classes": TaskConversions(
        convert_negatives=unlabel_negative_examples, convert_annotations=convert_events_to_classes
    ),
    "tags": TaskConversions(
        convert_table=parse_tags,
        convert_directory=parse_tags,
        convert_annotations=convert_events_to_tags,
    ),
    "events": TaskConversions(
        accepts_events=True, requires_events=True, convert_table=_convert_timed_table
    ),
}
