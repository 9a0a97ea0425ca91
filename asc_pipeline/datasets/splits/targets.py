"""Training clips with tags or events, and the targets that those give for any span of time."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asc_pipeline.datasets.splits.fold_assignment import assign_folds
from asc_pipeline.datasets.splits.training_sets import (
    Example,
    TrainingSet,
    compute_split_units,
)
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.keys import compute_digest

NO_LABEL = "\0"  # The pseudo-class of clips with no label, so that folds stratify them too.
MIN_EVENT_SECONDS = 0.15  # A shorter event, or a point, is widened to this length.
FULL_TARGET_COVERAGE = 0.2  # A class that fills this fraction of a patch has the target 1.


def compute_span_targets(
    clip: Clip, spans: ArrayLike, classes: Sequence[str]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Compute the fraction of each span that each class fills. A tag fills every span.

    Args:
        clip: A clip with tags or events.
        spans: Starts and ends in seconds from the start of the clip, shape (span, 2).
        classes: The class of each column.

    Returns:
        The fractions, shape (span, class), and whether each span is annotated, shape (span,).
    """
    begins, ends = (np.asarray(spans, float) + (clip.start or 0)).T
    # The last column collects events with an empty label, which mark unknown time.
    column_by_label = {label: column for column, label in enumerate([*classes, ""])}
    fractions = np.zeros((len(begins), len(column_by_label)), np.float32)
    for tag in (tag for tag in clip.tags or () if tag in column_by_label):
        fractions[:, column_by_label[tag]] = 1
    for start, end, label in clip.events or ():
        padding = max(0, MIN_EVENT_SECONDS - (end - start)) / 2
        start, end = start - padding, end + padding
        if label in column_by_label and start < ends.max() and end > begins.min():
            overlap_seconds = np.minimum(ends, end) - np.maximum(begins, start)
            fractions[:, column_by_label[label]] += overlap_seconds.clip(0) / (ends - begins)
    is_fully_annotated = not clip.annotated and not clip.partly_annotated
    annotated_ranges = [*clip.annotated, *((start, end) for start, end, _ in clip.partly_annotated)]
    is_annotated = _find_covered_spans(begins, ends, annotated_ranges) | is_fully_annotated
    return fractions[:, :-1].clip(max=1), is_annotated & (fractions[:, -1] == 0)


def find_known_classes(clip: Clip, spans: ArrayLike, classes: Sequence[str]) -> NDArray[np.bool_]:
    """Return (span, class): whether the labels say that the class is present, or that it is not.

    `spans` is as for `compute_span_targets`.
    """
    is_known = np.repeat(compute_span_targets(clip, spans, [])[1][:, None], len(classes), 1)
    if clip.complete_for is not None and clip.events is None:
        is_known &= np.isin(classes, [*clip.complete_for, *clip.classes])
    if clip.partly_annotated:
        begins, ends = (np.asarray(spans, float) + (clip.start or 0)).T
        for index, name in enumerate(classes):
            ranges = [entry[:2] for entry in clip.partly_annotated if name in entry.classes]
            is_known[:, index] &= _find_covered_spans(begins, ends, [*clip.annotated, *ranges])
    return is_known


def compute_class_targets(
    clip: Clip, spans: ArrayLike, classes: Sequence[str]
) -> NDArray[np.float32]:
    """Return the fractions of `compute_span_targets`, with NaN where a class is unknown."""
    fractions = compute_span_targets(clip, spans, classes)[0]
    return np.where(find_known_classes(clip, spans, classes), fractions, np.float32("nan"))


def find_model_labelled_keys(clips: Sequence[Clip]) -> frozenset[str]:
    """Return the keys that only a model labelled; or none, if no person labelled any clip."""
    confirmed_keys = {clip.key for clip in clips if not clip.model_labelled}
    return frozenset({clip.key for clip in clips} - confirmed_keys if confirmed_keys else ())


def _find_covered_spans(
    begins: NDArray[np.float64], ends: NDArray[np.float64], ranges: Sequence[tuple[float, float]]
) -> NDArray[np.bool_]:
    """Return which spans have their middle in one of `ranges`, or contain one."""
    middles, is_covered = (begins + ends) / 2, np.zeros(len(begins), bool)
    for start, end in ranges:
        is_covered |= (start <= middles) & (middles < end) | (begins <= start) & (end <= ends)
    return is_covered


def _merge_labels(first: Clip, second: Clip) -> Clip:
    """Merge the labels of two clips with the same audio. A person's labels replace a model's."""
    if first.model_labelled != second.model_labelled:
        return second if first.model_labelled else first
    if second.events is None:
        complete_for = None
        if first.complete_for is not None and second.complete_for is not None:
            complete_for = tuple(sorted({*first.complete_for, *second.complete_for}))
        tags = tuple(sorted({*first.classes, *second.classes}))
        return second._replace(tags=tags, complete_for=complete_for)
    merged = second._replace(events=tuple(sorted({*(first.events or ()), *second.events})))
    if not first.partly_annotated and not second.partly_annotated:
        return merged
    if any(not clip.annotated and not clip.partly_annotated for clip in (first, second)):
        return merged._replace(annotated=(), partly_annotated=())
    return merged._replace(
        annotated=tuple(sorted({*first.annotated, *second.annotated})),
        partly_annotated=tuple(sorted({*first.partly_annotated, *second.partly_annotated})),
    )


@dataclass(frozen=True)
class MultiLabelTrainingSet(TrainingSet):
    """A fold's training clips, each with any number of classes."""

    clips: Mapping[str, Clip]  # By key

    @classmethod
    def from_clips(cls, clips: Sequence[Clip]) -> Self:
        """Create the training set of `clips`. Duplicates count once, with all their labels."""
        merged: dict[str, Clip] = {}
        for clip in clips:
            merged[clip.key] = _merge_labels(merged.get(clip.key, clip), clip)
        clip_units = zip(clips, compute_split_units(clips), strict=True)
        items = {
            Example(clip.key, ";".join(merged[clip.key].classes), unit) for clip, unit in clip_units
        }
        return cls(sorted(items), merged)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The names of all tags or events, sorted."""
        return tuple(sorted({label for clip in self.clips.values() for label in clip.classes}))

    @cached_property
    def digest(self) -> str:
        """The digest of the clip keys, units, labels and their provenance."""
        clips = map(self.clips.__getitem__, self.keys)
        annotations = [(clip.tags, clip.events, clip.annotated) for clip in clips]
        # Data sets with complete labels from people keep the keys that they had without these.
        provenance = [
            (key, clip.complete_for, clip.partly_annotated, clip.model_labelled)
            for key, clip in sorted(self.clips.items())
            if clip.complete_for is not None or clip.partly_annotated or clip.model_labelled
        ]
        return compute_digest([self.items, annotations, *provenance])

    def encode_labels(self, items: Sequence[Example]) -> list[int]:
        """Return a stratum for each item: the rank of its rarest tag, 1 for events, else 0."""
        tag_counts = Counter(tag for clip in self.clips.values() for tag in clip.tags or ())
        commonest_first = sorted(tag_counts, key=lambda tag: (-tag_counts[tag], tag))
        tag_ranks = {tag: rank for rank, tag in enumerate(commonest_first, 1)}
        return [
            max(tag_ranks[tag] for tag in clip.tags) if clip.tags else int(bool(clip.events))
            for clip in (self.clips[item.key] for item in items)
        ]

    def build_patch_targets(
        self, item: Example, spans: Sequence[tuple[float, float]]
    ) -> Sequence[Any]:
        """Return each patch's presence targets, shape (class,), with NaN for an unknown class."""
        fractions = compute_class_targets(self.clips[item.key], spans, self.classes)
        return list((fractions * (1 / FULL_TARGET_COVERAGE)).clip(max=1))

    def select_validation_units(self, fraction: float, seed: int) -> set[str]:
        """Return one inner fold of about `fraction` of the units, or none."""
        inner_folds = self.create_inner_folds(round(1 / fraction), seed) if fraction else []
        return inner_folds[0] if inner_folds else set()

    def select_additional_validation_units(
        self, fraction: float, seed: int, selected_units: Set[str] | None = None
    ) -> set[str]:
        """Return no units, since multi-label validation does not need every class."""
        return set()

    def create_inner_folds(self, fold_count: int, seed: int) -> list[set[str]]:
        """Split units into stratified sets, leaving out those that only a model labelled."""
        classes_by_unit: dict[str, set[str]] = defaultdict(set)
        model_labelled_keys = find_model_labelled_keys(list(self.clips.values()))
        for item in (item for item in self.items if item.key not in model_labelled_keys):
            classes_by_unit[item.unit].update(self.clips[item.key].classes or [NO_LABEL])
        if (fold_count := min(fold_count, len(classes_by_unit))) < 2:
            return []
        fold_by_unit = assign_folds(classes_by_unit, fold_count, seed)
        return [
            {unit for unit, fold in fold_by_unit.items() if fold == index}
            for index in range(fold_count)
        ]
