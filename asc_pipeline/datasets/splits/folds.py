"""Create a data set's folds: its own, or stratified and grouped ones."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from asc_pipeline.datasets.label_kinds import get_label_kind
from asc_pipeline.datasets.labels import normalize_spelling
from asc_pipeline.datasets.splits import fold_diagnostics
from asc_pipeline.datasets.splits.fold_assignment import assign_folds
from asc_pipeline.datasets.splits.targets import NO_LABEL
from asc_pipeline.datasets.splits.training_sets import compute_split_units
from asc_pipeline.errors import InputError
from asc_pipeline.formatting import format_count, format_names
from asc_pipeline.schemas.clips import FINAL_FOLD, Clip, Dataset, Fold
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.recipe import FoldsConfig

MAX_FOLD_COUNT = 100
HOLDOUT_FOLDS = frozenset({"test", "validation", "evaluation"})


class Split(NamedTuple):
    """A data set's folds, and how they were made."""

    folds: list[Fold]  # The last trains the final model, and tests nothing.
    description: str
    notes: list[Diagnostic]


def create_folds(dataset: Dataset, config: FoldsConfig) -> Split:
    """Return the data set's own folds if it has any, and else `config.count` stratified ones.

    Raises:
        InputError: No clip can be scored, or a fold would have too little to train on.
    """
    check_groups(dataset)
    scorable_clips = [clip for clip in dataset.clips if not clip.model_labelled]
    if dataset.clips and not scorable_clips:
        raise InputError(
            "Every label is an uncorrected model prediction, so no clip can be scored. Add clips "
            "that a person labelled, or confirm some with `asc review`."
        )
    if fold_names := {name for clip in scorable_clips for name in clip.tested_in}:
        folds, description, notes = _create_given_folds(dataset, fold_names)
    else:
        folds, description, notes = _create_stratified_folds(dataset, config)
    folds.append(_create_final_fold(dataset.clips))
    if clip_count := len(dataset.clips) - len(scorable_clips):
        message = (
            f"A model labelled {format_count(clip_count, 'clip')}. Such clips are never scored, "
            "and train only the folds that test nothing of their recording or group."
        )
        notes.append(Diagnostic("model-labelled-clips", message, clip_count=clip_count))

    is_multi_label = get_label_kind(dataset.task).is_multi_label
    for fold in folds:
        _check_training_classes(fold, description, is_multi_label=is_multi_label)
    if is_multi_label:
        notes += fold_diagnostics.diagnose_rare_classes(folds[-1].train)
    else:
        notes = fold_diagnostics.diagnose_label_conflicts(dataset.clips) + notes
        for fold in folds:
            notes += fold_diagnostics.diagnose_untrained_classes(fold)
    return Split(folds, description, notes)


def record_test_folds(dataset: Dataset, folds: Sequence[Fold]) -> Dataset:
    """Return `dataset` with each clip's `tested_in` set to the `folds` that test it."""
    fold_names = defaultdict[int, tuple[str, ...]](tuple)
    for fold in folds:
        for clip in fold.test:
            fold_names[id(clip)] += (fold.name,)
    return dataset.with_clips(
        clip._replace(tested_in=fold_names[id(clip)]) for clip in dataset.clips
    )


def check_groups(dataset: Dataset) -> None:
    """Raise `InputError` if folds would be made from a group column that is partly empty."""
    rows = fold_diagnostics.list_ungrouped_rows(dataset)
    if rows and not any(clip.tested_in for clip in dataset.clips):
        raise InputError(
            f"The group column {dataset.columns['group']!r} is empty in "
            f"{format_count(len(rows), 'row')} ({format_names(rows)}), so related clips could be "
            "both trained on and tested. Fill it in; an independent clip can have its own name "
            "there. Merged cells leave such gaps when saved as CSV. To ignore groups, pass "
            "--group-by file."
        )


def _create_given_folds(dataset: Dataset, fold_names: set[str]) -> Split:
    """Return the test folds that the data set names."""
    if len(fold_names) > MAX_FOLD_COUNT:
        raise InputError(f"There are {len(fold_names):,} folds. The limit is {MAX_FOLD_COUNT}.")

    def is_training_clip(clip: Clip, fold_name: str) -> bool:
        if clip.trained_in is not None:
            return fold_name in clip.trained_in
        return fold_name not in clip.tested_in and not clip.test_only

    folds = [
        Fold(
            name,
            train=[clip for clip in dataset.clips if is_training_clip(clip, name)],
            test=[
                clip for clip in dataset.clips if name in clip.tested_in and not clip.model_labelled
            ],
        )
        for name in sorted(fold_names, key=_get_natural_sort_key)
    ]
    has_holdout = not HOLDOUT_FOLDS.isdisjoint(fold_names)
    folds = _exclude_related_clips(dataset.clips, folds, exclude_unassigned=not has_holdout)
    notes = fold_diagnostics.diagnose_given_folds(dataset, folds, has_holdout=has_holdout)
    return Split(folds, f"the data set's own folds; groups: {dataset.grouping}", notes)


def _create_stratified_folds(dataset: Dataset, config: FoldsConfig) -> Split:
    """Return up to `config.count` test folds that balance the classes and never split a unit."""
    label_kind, unit_names = get_label_kind(dataset.task), _name_units(dataset.clips)
    classes_by_unit: dict[str, set[str]] = defaultdict(set)
    for clip, unit in zip(dataset.clips, unit_names, strict=True):
        if not clip.model_labelled:
            classes_by_unit[unit].update(clip.classes or [NO_LABEL])
    unit_counts = Counter(label for classes in classes_by_unit.values() for label in classes)
    if len(unit_counts) < 2 and not label_kind.is_timed:
        raise InputError(
            f"Every clip is labelled {min(unit_counts)!r}. It takes two classes or more."
        )
    max_fold_count = (
        len(classes_by_unit) if label_kind.is_multi_label else max(unit_counts.values())
    )
    fold_count = min(config.count, max_fold_count)
    if fold_count < 2:
        raise InputError(
            f"Grouped by {dataset.grouping}, each class is a single group, so none can be both "
            "trained on and tested. Add recordings, or group them another way."
        )

    fold_by_unit = assign_folds(classes_by_unit, fold_count, config.seed)
    folds = [Fold(str(index + 1), train=[], test=[]) for index in range(fold_count)]
    for clip, unit in zip(dataset.clips, unit_names, strict=True):
        test_index = None if clip.model_labelled else fold_by_unit[unit]
        for index, fold in enumerate(folds):
            (fold.test if index == test_index else fold.train).append(clip)
    folds = _exclude_related_clips(dataset.clips, folds, exclude_unassigned=False)

    notes = []
    small_classes = {
        label: count for label, count in sorted(unit_counts.items()) if count < config.count
    }
    if small_classes and not label_kind.is_multi_label:
        names = [f"{label} ({count})" for label, count in small_classes.items()]
        message = (
            f"Too few separate recordings for {config.count} folds: {format_names(names, 10)}."
        )
        notes.append(Diagnostic("too-few-recordings", message, unit_counts=small_classes))
    return Split(folds, f"{fold_count} stratified folds, grouped by {dataset.grouping}", notes)


def _name_units(clips: Sequence[Clip]) -> list[str]:
    """Name each clip's unit after its least group, which does not change as clips are added."""
    units = compute_split_units(clips)
    name_by_unit: dict[str, str] = {}
    for unit, group in {
        (unit, clip.group) for clip, unit in zip(clips, units, strict=True) if clip.group
    }:
        name = f"group {normalize_spelling(group)}"
        name_by_unit[unit] = min(name_by_unit.get(unit, name), name)
    return [name_by_unit.get(unit, unit) for unit in units]


def _create_final_fold(clips: Sequence[Clip]) -> Fold:
    """Return the fold that trains on every clip outside a fixed test set."""
    training_clips = [clip for clip in clips if not clip.test_only]
    held_out_clips = [clip for clip in clips if clip.test_only and not clip.model_labelled]
    fold = Fold(FINAL_FOLD, training_clips, held_out_clips)
    return replace(_exclude_related_clips(clips, [fold], exclude_unassigned=False)[0], test=[])


def _exclude_related_clips(
    clips: Sequence[Clip], folds: list[Fold], *, exclude_unassigned: bool
) -> list[Fold]:
    """Remove model-labelled training clips that share a unit or a file with a fold's test clips.

    With `exclude_unassigned`, do the same for clips that the data set puts in no fold.
    """
    candidate_ids = {
        id(clip)
        for clip in clips
        if clip.model_labelled
        or (exclude_unassigned and not clip.tested_in and clip.trained_in is None)
    }
    if not candidate_ids:
        return folds
    sources = {
        id(clip): {unit, clip.duplicate_of or clip.content_hash}
        for clip, unit in zip(clips, compute_split_units(clips), strict=True)
    }

    def filter_fold(fold: Fold) -> Fold:
        test_sources = {source for clip in fold.test for source in sources[id(clip)]}
        training_clips = [
            clip
            for clip in fold.train
            if id(clip) not in candidate_ids or test_sources.isdisjoint(sources[id(clip)])
        ]
        return replace(fold, train=training_clips)

    return list(map(filter_fold, folds))


def _check_training_classes(fold: Fold, description: str, *, is_multi_label: bool) -> None:
    """Raise `InputError` unless `fold` trains on enough classes."""
    classes = {label for clip in fold.train for label in clip.classes}
    if is_multi_label and not classes:
        raise InputError(f"Fold {fold.name} would have no labels to train on ({description}).")
    if not is_multi_label and len(classes) < 2:
        remainder = f"the class {min(classes)} alone" if classes else "nothing"
        raise InputError(
            f"Fold {fold.name} would train on {remainder} ({description}). "
            "Label two classes or more, each in at least two recordings."
        )


def _get_natural_sort_key(name: str) -> list[str]:
    """Return a key that sorts `2` before `10`."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
