"""Diagnostics about a data set's folds."""

from collections import defaultdict
from collections.abc import Sequence

from asc_pipeline.datasets.splits.training_sets import compute_split_units
from asc_pipeline.formatting import format_names
from asc_pipeline.schemas.clips import Clip, Dataset, Fold
from asc_pipeline.schemas.diagnostics import Diagnostic

MIN_UNITS_PER_CLASS = 5


def list_ungrouped_rows(dataset: Dataset) -> list[str]:
    """Return the numbers of the rows whose cell in the group column is empty."""
    if "group" not in dataset.columns:
        return []
    return [str(clip.row) for clip in dataset.clips if not clip.group]


def diagnose_given_folds(
    dataset: Dataset, folds: Sequence[Fold], *, has_holdout: bool
) -> list[Diagnostic]:
    """Report groups that the data set's own folds split, and clips with no group or no fold."""
    recordings = (clip.recording for clip in dataset.clips)
    unit_by_recording = dict(zip(recordings, compute_split_units(dataset.clips), strict=True))
    split_groups, diagnostics = set(), []
    for fold in folds:
        training_units = {unit_by_recording[clip.recording] for clip in fold.train}
        split_groups |= {
            clip.group or clip.path
            for clip in fold.test
            if unit_by_recording[clip.recording] in training_units
        }
    if split_groups:
        message = (
            "The given folds both train and test on these groups or duplicates of one recording, "
            f"which may inflate the score: {format_names(sorted(split_groups), 20)}."
        )
        diagnostics.append(Diagnostic("folds-split-groups", message, group_count=len(split_groups)))
    if rows := list_ungrouped_rows(dataset):
        message = f"These rows have no group, so each is its own group: {format_names(rows)}."
        diagnostics.append(Diagnostic("ungrouped-rows", message, row_count=len(rows)))
    untested_paths = [
        clip.path
        for clip in dataset.clips
        if not clip.tested_in and not clip.model_labelled and clip.trained_in is None
    ]
    if untested_paths and not has_holdout:
        message = f"In no fold, so trained on but never tested: {format_names(untested_paths)}."
        diagnostics.append(Diagnostic("clips-in-no-fold", message, clip_count=len(untested_paths)))
    return diagnostics


def diagnose_untrained_classes(fold: Fold) -> list[Diagnostic]:
    """Report the classes that a single-label fold tests but does not train on."""
    training_classes = {clip.label for clip in fold.train}
    classes = sorted({clip.label or "" for clip in fold.test if clip.label not in training_classes})
    message = (
        f"Fold {fold.name} tests {format_names(classes)} but has none to train on, so those clips "
        "count as wrong."
    )
    return (
        [Diagnostic("untrained-classes", message, fold=fold.name, classes=classes)]
        if classes
        else []
    )


def diagnose_rare_classes(clips: Sequence[Clip]) -> list[Diagnostic]:
    """Report the tags or events that occur in fewer than `MIN_UNITS_PER_CLASS` units."""
    units_by_class = defaultdict(set)
    for clip, unit in zip(clips, compute_split_units(clips), strict=True):
        for label in clip.classes:
            units_by_class[label].add(unit)
    unit_counts = {
        label: len(units)
        for label, units in sorted(units_by_class.items())
        if len(units) < MIN_UNITS_PER_CLASS
    }
    names = [f"{label} ({count})" for label, count in unit_counts.items()]
    message = (
        f"These classes occur in fewer than {MIN_UNITS_PER_CLASS} separate recordings or blocks, "
        f"so their scores are imprecise and they share one threshold: {format_names(names, 20)}."
    )
    return [Diagnostic("rare-classes", message, unit_counts=unit_counts)] if unit_counts else []


def diagnose_label_conflicts(clips: Sequence[Clip]) -> list[Diagnostic]:
    """Report single-label clips that have the same audio and different labels."""
    first_clip_by_audio: dict[object, Clip] = {}
    conflicts = []
    for clip in clips:
        other = first_clip_by_audio.setdefault((clip.recording, clip.start or 0, clip.end), clip)
        if other.label != clip.label:
            conflicts.append(f"{other.path} ({other.label}) = {clip.path} ({clip.label})")
    message = f"The same audio is under two labels: {format_names(conflicts, 10)}."
    return [Diagnostic("label-conflicts", message, clip_count=len(conflicts))] if conflicts else []
