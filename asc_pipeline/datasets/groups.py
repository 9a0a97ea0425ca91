"""Assignment of clips to groups, as `--group-by` and `--group-pattern` specify."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from asc_pipeline.datasets.labels import (
    create_column_error,
    find_column,
    is_group_column,
    unify_spellings,
)
from asc_pipeline.datasets.tabular.cells import get_cell_error
from asc_pipeline.errors import InputError
from asc_pipeline.formatting import format_names
from asc_pipeline.schemas.clips import Clip, Dataset
from asc_pipeline.schemas.diagnostics import Diagnostic

# Values of `Dataset.grouping`. Run records store them and compare them, so they must not change.
FILE_GROUPING = "file"
DIRECTORY_GROUPING = "folder"
SUBDIRECTORY_GROUPING = "sub-folder"
COLUMN_GROUPING = "the group column"
BLOCK_GROUPING = "block of time"


def assign_groups(dataset: Dataset, group_by: str | None, group_pattern: str | None) -> Dataset:
    """Return `dataset` with the requested groups, or by default with those that it has.

    Args:
        dataset: The clips, with any groups from their table or subdirectories.
        group_by: A column's heading, `folder` or `file`.
        group_pattern: A regular expression that extracts the group from a file's name.

    Raises:
        InputError: If both options are set, or the one that is set is invalid for these clips.
    """
    if group_by and group_pattern:
        raise InputError("Pass --group-by or --group-pattern, not both.")
    if group_pattern:
        dataset = _group_by_pattern(dataset, group_pattern)
    elif group_by:
        dataset = _apply_group_by(dataset, group_by)
    elif dataset.grouping == SUBDIRECTORY_GROUPING and _has_one_group_per_class(dataset.clips):
        diagnostic = Diagnostic(
            "one-subdirectory-per-class",
            "No class has several subdirectories, so each file is its own group. The score of a "
            "class that was recorded at one site or on one day will be too high.",
        )
        dataset = _replace_groups(dataset, FILE_GROUPING, lambda _: None).with_notes(diagnostic)

    if any(clip.group for clip in dataset.clips):
        return unify_spellings(dataset, "group")
    if group_by not in (None, "file"):
        raise InputError(f"--group-by {group_by} gives no clip a group.")
    return set_grouping(dataset, FILE_GROUPING)


def set_grouping(dataset: Dataset, grouping: str) -> Dataset:
    """Return `dataset` with `grouping` as its description of the groups, and no group column."""
    columns = {role: heading for role, heading in dataset.columns.items() if role != "group"}
    return replace(dataset, grouping=grouping, columns=columns)


def format_group_match(match: re.Match[str]) -> str:
    """Return the group for a match of `--group-pattern`: its captures, or else the entire match."""
    return "-".join(filter(None, match.groups())) or match[0]


def _apply_group_by(dataset: Dataset, group_by: str) -> Dataset:
    """Apply `--group-by`. A column named `folder` or `file` takes precedence over the keyword."""
    if column := find_column(dataset.clips, group_by):
        return _group_by_column(dataset, column)
    if group_by == "folder":
        if dataset.grouping == SUBDIRECTORY_GROUPING:
            return dataset
        return _replace_groups(
            dataset, DIRECTORY_GROUPING, lambda clip: clip.path.rpartition("/")[0] or "."
        )
    if group_by == "file":
        return _replace_groups(dataset, FILE_GROUPING, lambda _: None)
    if is_group_column(dataset, group_by):
        return dataset
    raise create_column_error("--group-by", group_by, dataset.clips, keywords=["folder", "file"])


def _group_by_column(dataset: Dataset, column: str) -> Dataset:
    for clip in dataset.clips:
        if cell_error := get_cell_error(clip.extra_columns[column]):
            raise InputError(f"In row {clip.row}, the column {column!r} {cell_error}.")
    dataset = _replace_groups(
        dataset, f"the column {column!r}", lambda clip: clip.extra_columns[column] or None
    )
    return replace(dataset, columns={**dataset.columns, "group": column})


def _group_by_pattern(dataset: Dataset, pattern: str) -> Dataset:
    try:
        compiled_pattern = re.compile(pattern)
    except re.error as error:
        raise InputError(f"--group-pattern is not a regular expression: {error}.") from None

    def extract_group(clip: Clip) -> str | None:
        match = compiled_pattern.search(clip.path.rpartition("/")[2])
        return format_group_match(match) if match else None

    dataset = _replace_groups(dataset, f"the pattern {pattern}", extract_group)
    if unmatched_paths := [clip.path for clip in dataset.clips if clip.group is None]:
        raise InputError(
            f"--group-pattern {pattern} does not match the name of {format_names(unmatched_paths)}."
        )
    return dataset


def _replace_groups(
    dataset: Dataset, grouping: str, get_group: Callable[[Clip], str | None]
) -> Dataset:
    clips = (clip._replace(group=get_group(clip)) for clip in dataset.clips)
    return set_grouping(dataset.with_clips(clips), grouping)


def _has_one_group_per_class(clips: Sequence[Clip]) -> bool:
    """Return whether there are groups that divide no class, as in `park/wav/` and `bus/wav/`."""
    label_group_pairs = {(clip.label, clip.group) for clip in clips if clip.label}
    labels = {label for label, _ in label_group_pairs}
    return len(label_group_pairs) == len(labels) and any(group for _, group in label_group_pairs)
