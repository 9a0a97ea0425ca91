"""Normalisation and validation of the labels of clips. Every change or exclusion is reported."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from asc_pipeline.datasets.label_kinds import get_label_kind
from asc_pipeline.datasets.tabular.columns import get_heading_role, normalize_heading
from asc_pipeline.errors import InputError
from asc_pipeline.formatting import format_names
from asc_pipeline.schemas.clips import MAX_CLASS_COUNT, Clip, Dataset
from asc_pipeline.schemas.diagnostics import Diagnostic


def normalize_spelling(text: str) -> str:
    """Return `text` in NFC, case-folded and with single spaces, for comparing names."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def unify_spellings(dataset: Dataset, field: Literal["label", "group"]) -> Dataset:
    """Merge the values of `field` that differ only in case or spacing, as `Park` and `park `.

    Each value takes its most frequent spelling, and a diagnostic lists the merges.
    """
    is_multi_valued = field == "label" and get_label_kind(dataset.task).is_multi_label
    if is_multi_valued:
        counts = Counter(label for clip in dataset.clips for label in clip.classes)
    else:
        counts = Counter(getattr(clip, field) for clip in dataset.clips)

    variants_by_name = defaultdict(list)
    for spelling in sorted(filter(None, counts), key=lambda text: (-counts[text], text)):
        variants_by_name[normalize_spelling(spelling)].append(spelling)
    replacements = {
        variant: unicodedata.normalize("NFC", variants[0].strip())
        for variants in variants_by_name.values()
        for variant in variants
    }

    if is_multi_valued:
        dataset = dataset.with_clips(
            rename_clip_labels(clip, replacements) for clip in dataset.clips
        )
    elif any(variant != replacement for variant, replacement in replacements.items()):
        dataset = dataset.with_clips(
            clip._replace(**{field: replacements.get(getattr(clip, field))})  # type: ignore[arg-type]
            for clip in dataset.clips
        )

    merged_variants = [variants for variants in variants_by_name.values() if len(variants) > 1]
    if not merged_variants:
        return dataset
    descriptions = [" = ".join(map(repr, variants)) for variants in merged_variants]
    message = f"Merged {field}s that differ only in case or spacing: {format_names(descriptions)}."
    return dataset.with_notes(
        Diagnostic("merged-spellings", message, field=field, merged_count=len(merged_variants))
    )


def join_clip_labels(clip: Clip) -> Clip:
    """Return `clip` with `label` set to its tags or event labels, joined by semicolons."""
    return clip._replace(label=";".join(clip.classes))


def rename_clip_labels(clip: Clip, replacements: Mapping[str, str]) -> Clip:
    """Return `clip` with its label, tags or event labels mapped through `replacements`."""
    if clip.events is not None:
        events = {event._replace(label=replacements.get(event.label, "")) for event in clip.events}
        return join_clip_labels(clip._replace(events=tuple(sorted(events))))
    if clip.tags is not None:
        tags = {replacements[tag] for tag in clip.tags}
        return join_clip_labels(clip._replace(tags=tuple(sorted(tags))))
    return clip._replace(label=replacements.get(clip.label or ""))


def filter_labelled_clips(dataset: Dataset) -> Dataset:
    """Skip clips with no label or with conflicting labels, and drop repeated rows."""
    labels_by_range = defaultdict(set)
    for clip in dataset.clips:
        if clip.label:
            labels_by_range[clip.file.url, clip.start or 0, clip.end].add(clip.label)

    def get_skip_reason(clip: Clip) -> str | None:
        if not clip.label:
            return "it has no label"
        labels = labels_by_range[clip.file.url, clip.start or 0, clip.end]
        if len(labels) > 1:
            return f"it is labelled both {' and '.join(map(repr, sorted(labels)))}"
        return None

    return _drop_repeated_clips(dataset.exclude_clips(get_skip_reason, unreadable=False))


def _drop_repeated_clips(dataset: Dataset) -> Dataset:
    """Keep the first of the clips that have the same file, time range and folds."""
    unique_clips: dict[object, Clip] = {}
    repeated_paths = []
    for clip in dataset.clips:
        clip_id = (clip.file.url, clip.start or 0, clip.end, clip.tested_in)
        if unique_clips.setdefault(clip_id, clip) is not clip:
            repeated_paths.append(clip.path)
    if not repeated_paths:
        return dataset
    message = f"Listed more than once, and counted once: {format_names(repeated_paths)}."
    return dataset.with_clips(unique_clips.values()).with_notes(
        Diagnostic("repeated-clips", message, clip_count=len(repeated_paths))
    )


def check_class_count(dataset: Dataset) -> None:
    """Raise `InputError` if `dataset` has more than `MAX_CLASS_COUNT` classes."""
    class_count = len(dataset.classes)
    if class_count > MAX_CLASS_COUNT:
        raise InputError(
            f"There are {class_count:,} classes, more than the limit of {MAX_CLASS_COUNT:,}. "
            "If the wrong column was read, pass --column label=HEADING."
        )


def resolve_score_columns(dataset: Dataset, column_names: Sequence[str]) -> list[str]:
    """Return the data set's score columns, then `column_names` as the data set spells them.

    Raises:
        InputError: If a name is neither an extra column nor the data set's group column.
    """
    score_columns = list(dataset.score_columns)
    for name in column_names:
        if column := find_column(dataset.clips, name):
            score_columns.append(column)
        elif name and is_group_column(dataset, name) and any(clip.group for clip in dataset.clips):
            score_columns.append(name)
        else:
            raise create_column_error("--by", name, dataset.clips, keywords=["group"])
    return list(dict.fromkeys(score_columns))


def is_group_column(dataset: Dataset, name: str) -> bool:
    """Return whether `name` is a standard heading for groups, or the one that `dataset` has."""
    group_heading = normalize_heading(dataset.columns.get("group", ""))
    return get_heading_role(name) == "group" or normalize_heading(name) == group_heading


def find_column(clips: Sequence[Clip], name: str) -> str | None:
    """Return the heading of the extra column that matches `name` once normalised, or None."""
    for heading in _list_extra_columns(clips):
        if normalize_heading(heading) == normalize_heading(name):
            return heading
    return None


def create_column_error(
    option: str, name: str, clips: Sequence[Clip], *, keywords: Sequence[str]
) -> InputError:
    """Return the error for `option name`, which lists the columns and `keywords` that are valid."""
    choices = ", ".join([*_list_extra_columns(clips), *keywords])
    return InputError(f"{option} {name}: there is no such column. Choose from: {choices}.")


def _list_extra_columns(clips: Sequence[Clip]) -> list[str]:
    return list(clips[0].extra_columns) if clips else []
