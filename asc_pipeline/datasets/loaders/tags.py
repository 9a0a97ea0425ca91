"""Parsing of tags, from one column of lists or from one indicator column per class."""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import replace

from asc_pipeline.datasets.tabular.columns import normalize_heading
from asc_pipeline.errors import InputError
from asc_pipeline.schemas.clips import Clip, Dataset
from asc_pipeline.schemas.diagnostics import Diagnostic

TAG_HEADINGS = ("labels", "tags")
TRUE_CELL = re.compile(r"1([.,]0*)?(e\+?0+)?|true|yes|y|x", re.IGNORECASE)
FALSE_CELL = re.compile(r"0([.,]0*)?(e\+?0+)?|false|no|n|", re.IGNORECASE)
STRUCTURED_CELL = re.compile(r"""\[?\s*\{\s*["']""")
BACKGROUND_DIRECTORY_NAMES = {"background", "noise", "nothing", "none", "silence"}


def has_tags(dataset: Dataset) -> bool:
    """Return whether a table has a column of tags, or indicator columns and no label column."""
    if "label" in dataset.columns:
        is_structured = any(STRUCTURED_CELL.match(clip.label or "") for clip in dataset.clips)
        return is_structured or normalize_heading(dataset.columns["label"]) in TAG_HEADINGS
    return len(_find_indicator_columns(dataset.clips)) > 1


def parse_tags(dataset: Dataset) -> Dataset:
    """Return `dataset` for the task `tags`. Rows for the same clip merge, with all their tags.

    Raises:
        InputError: If a table has neither a label column nor indicator columns, or a cell is
            malformed.
    """
    is_table = bool(dataset.columns)
    if is_table and "label" not in dataset.columns:
        dataset, tags_by_clip = _extract_indicator_tags(dataset)
    else:
        if not is_table:
            dataset = _prepare_directory_labels(dataset)
        tags_by_clip = split_tags([clip.label or "" for clip in dataset.clips])

    merged_clips: dict[object, Clip] = {}
    for clip, tags in zip(dataset.clips, tags_by_clip, strict=True):
        clip_id = (clip.file, clip.start or 0, clip.end, clip.tested_in)
        merged_clip = merged_clips.get(clip_id, clip)
        merged_clips[clip_id] = merged_clip._replace(
            tags=(*(merged_clip.tags or ()), *tags),
            model_labelled=merged_clip.model_labelled or clip.model_labelled,
        )
    return replace(dataset, clips=list(merged_clips.values()), task="tags")


def _prepare_directory_labels(dataset: Dataset) -> Dataset:
    """Skip clips outside the class directories, whose tags are unknown, and unlabel background."""
    dataset = dataset.exclude_clips(
        lambda clip: None if clip.label else "it has no label", unreadable=False
    )
    return dataset.with_clips(
        clip._replace(label=None)
        if normalize_heading(clip.label or "") in BACKGROUND_DIRECTORY_NAMES
        else clip
        for clip in dataset.clips
    )


def _extract_indicator_tags(dataset: Dataset) -> tuple[Dataset, list[list[str]]]:
    """Return `dataset` without its indicator columns, and the tags that they give each clip."""
    class_names = _find_indicator_columns(dataset.clips)
    if not class_names:
        raise InputError(
            "Tags need a `labels` column, or a column of 0 and 1 for each class. To read another "
            "column, pass --column label=HEADING."
        )
    clips, tags_by_clip = [], []
    for clip in dataset.clips:
        cells = clip.extra_columns
        tags_by_clip.append([name for name in class_names if TRUE_CELL.fullmatch(cells[name])])
        other_cells = {name: cell for name, cell in cells.items() if name not in class_names}
        clips.append(clip._replace(extra_columns=other_cells))
    columns = {**dataset.columns, "label": ", ".join(class_names)}
    return replace(dataset, clips=clips, columns=columns), tags_by_clip


def split_tags(cells: Sequence[str]) -> list[list[str]]:
    """Split each cell, such as `a;b`, `a|b`, `a, b` or `['a', 'b']`, into its tags.

    If any cell has a semicolon or a vertical bar, commas are part of the tags.
    """
    separator = "[;|]" if any(";" in cell or "|" in cell for cell in cells) else ","

    def split_cell(cell: str) -> list[str]:
        if STRUCTURED_CELL.match(cell):
            return _parse_structured_tags(cell)
        if list_match := re.fullmatch(r"\[(.*)\]", cell):
            quoted_tags = re.findall(r"'([^']*)'|\"([^\"]*)\"", cell)
            return [single or double for single, double in quoted_tags] or list_match[1].split(",")
        return re.split(separator, cell)

    return [[tag.strip() for tag in split_cell(cell) if tag.strip()] for cell in cells]


def _parse_structured_tags(cell: str) -> list[str]:
    """Return the `labels` or `choices` in Label Studio's JSON object, or in a list of them."""
    try:
        # A nested value of a JSON table arrives as its Python representation.
        value = ast.literal_eval(cell) if re.match(r"\W*?\{'", cell) else json.loads(cell)
        items = value if isinstance(value, list) else [value]
        return [str(tag) for item in items for tag in item.get("labels") or item["choices"]]
    except ValueError, SyntaxError, KeyError, TypeError, AttributeError:
        raise InputError(
            f"Expected tags, or JSON with a list of `labels` or `choices`, got {cell[:80]!r}."
        ) from None


def diagnose_joined_labels(clips: Sequence[Clip]) -> list[Diagnostic]:
    """Suggest `--task tags` if a label looks like a list that includes another label."""
    labels = {clip.label for clip in clips if clip.label}
    for label in sorted(labels):
        components = re.split(r" *[;|,+] *", label)
        if len(components) > 1 and labels.intersection(components):
            message = f"{label!r} is read as one class. If it is several, pass --task tags."
            return [Diagnostic("joined-labels", message, label=label)]
    return []


def _find_indicator_columns(clips: Sequence[Clip]) -> list[str]:
    """Return the headings of the extra columns that are boolean, with at least one true cell.

    Raises:
        InputError: If up to a tenth of such a column is not boolean. That suggests a typing error,
            and ignoring the column would silently drop a class.
    """
    indicator_headings = []
    for heading in clips[0].extra_columns if clips else ():
        if not any(TRUE_CELL.fullmatch(clip.extra_columns[heading]) for clip in clips):
            continue
        invalid_clips = [clip for clip in clips if not _is_boolean(clip.extra_columns[heading])]
        if not invalid_clips:
            indicator_headings.append(heading)
        elif len(invalid_clips) <= len(clips) / 10:
            clip = invalid_clips[0]
            raise InputError(
                f"Row {clip.row} has {clip.extra_columns[heading]!r} under {heading!r}. Expected 0 "
                "or 1, as in that column's other rows."
            )
    return indicator_headings


def _is_boolean(cell: str) -> bool:
    return bool(TRUE_CELL.fullmatch(cell) or FALSE_CELL.fullmatch(cell))
