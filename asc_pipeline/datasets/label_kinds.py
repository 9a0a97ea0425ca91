"""The shape of each task's labels, which loaders and splits depend on.

`models.problem_types` holds the rest of a task's behaviour, and is in a higher layer.
"""

from typing import NamedTuple

from asc_pipeline.schemas.base import Task


class LabelKind(NamedTuple):
    """What the labels of a task's clips are like."""

    is_multi_label: bool  # A clip has any number of classes.
    is_timed: bool  # Each label has a start and an end.


LABEL_KINDS: dict[Task, LabelKind] = {
    "classes": LabelKind(is_multi_label=False, is_timed=False),
    "tags": LabelKind(is_multi_label=True, is_timed=False),
    "events": LabelKind(is_multi_label=True, is_timed=True),
}


def get_label_kind(task: Task) -> LabelKind:
    """Return what the labels of `task` are like."""
    return LABEL_KINDS[task]
