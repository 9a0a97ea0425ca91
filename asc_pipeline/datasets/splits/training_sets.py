"""A fold's training clips, and the validation splits within them.

Splits depend on content hashes, groups, labels and a seed, and never on paths or on clip order.
"""

import heapq
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from asc_pipeline.datasets.splits.components import label_components
from asc_pipeline.datasets.splits.fold_assignment import compute_seeded_rank
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.keys import digest_bytes

# Above this count, unit sizes average out, and `StratifiedGroupKFold` would take seconds.
MAX_WEIGHTED_UNIT_COUNT = 1000


class Example(NamedTuple):
    """A training clip. The order of these fields is part of stored keys."""

    key: str
    label: str
    unit: str  # No split separates the clips of one unit.


def compute_split_units(clips: Sequence[Clip]) -> list[str]:
    """Return each clip's unit: its group, joined with every group that shares a recording.

    A unit is named after its least content hash.
    """
    first_recording_by_group: dict[str, str] = {}
    unit_by_recording = label_components(
        (clip.recording, first_recording_by_group.setdefault(clip.group, clip.recording))
        for clip in clips
        if clip.group
    )
    recordings = (clip.recording for clip in clips)
    return [unit_by_recording.get(recording, recording) for recording in recordings]


def sample_by_digest(keys: Iterable[str], max_count: int) -> list[str]:
    """Return the `max_count` distinct keys with the least digests. A new key displaces only one."""
    return heapq.nsmallest(max_count, set(keys), key=lambda key: digest_bytes(key.encode()))


@dataclass(frozen=True)
class TrainingSet:
    """A fold's single-label training clips, with nothing else that could influence a fit.

    Attributes:
        items: The clips, sorted.
        model_labelled_units: Units with a label that only a model gave. They are never held out.
    """

    items: list[Example]
    model_labelled_units: frozenset[str] = field(default=frozenset(), kw_only=True)

    @classmethod
    def from_clips(cls, clips: Sequence[Clip]) -> Self:
        """Create the training set of `clips`."""
        clip_units = list(zip(clips, compute_split_units(clips), strict=True))
        items = sorted(Example(clip.key, clip.label or "", unit) for clip, unit in clip_units)
        model_labelled_units = frozenset(unit for clip, unit in clip_units if clip.model_labelled)
        return cls(items, model_labelled_units=model_labelled_units)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The class names, sorted."""
        return tuple(sorted({item.label for item in self.items}))

    @cached_property
    def keys(self) -> list[str]:
        """The clip keys, in the order of `items`."""
        return [item.key for item in self.items]

    @cached_property
    def audio_digest(self) -> str:
        """The digest of the clip keys, for steps that use no labels."""
        return digest_bytes("\0".join(self.keys).encode())

    @cached_property
    def digest(self) -> str:
        """The digest of the clip keys, labels and units."""
        fields = [*map("\0".join, self.items), *sorted(self.model_labelled_units)]
        return digest_bytes("\0".join(fields).encode())

    def sample_clips(self, max_count: int) -> Self:
        """Return a subset of at most `max_count` clips, chosen independently of their labels."""
        sampled_keys = set(sample_by_digest(self.keys, max_count))
        return replace(self, items=[item for item in self.items if item.key in sampled_keys])

    def encode_labels(self, items: Sequence[Example]) -> list[int]:
        """Return the class index of each of `items`."""
        class_indices = {label: index for index, label in enumerate(self.classes)}
        return [class_indices[item.label] for item in items]

    def build_patch_targets(
        self, item: Example, spans: Sequence[tuple[float, float]]
    ) -> Sequence[Any]:
        """Return the training target of each patch of `item`: its class index.

        `spans` holds each patch's start and end, in seconds from the start of the clip.
        """
        return [self.classes.index(item.label)] * len(spans)

    def select_validation_units(self, fraction: float, seed: int) -> set[str]:
        """Return units that hold about `fraction` of each class, and never all of one.

        The result is empty only if `fraction` is 0, or every unit holds the last of some class.
        """
        units = self._select_proportional_units(fraction, seed)
        return units | self.select_additional_validation_units(fraction, seed, units)

    def select_additional_validation_units(
        self, fraction: float, seed: int, selected_units: Set[str] | None = None
    ) -> set[str]:
        """Return the smallest units that add the classes that `selected_units` lack.

        They are needed where units are few and large. By default, `selected_units` is the
        proportional selection for `fraction`.
        """
        if selected_units is None:
            selected_units = self._select_proportional_units(fraction, seed)
        covered_classes = {item.label for item in self.items if item.unit in selected_units}
        if not fraction or len(covered_classes) == len(self.classes):
            return set()
        training_counts = Counter(
            item.label for item in self.items if item.unit not in selected_units
        )
        additional_units = set()
        smallest_first = sorted(self._shuffle_units(seed), key=lambda entry: entry[1].total())
        for unit, class_counts in smallest_first:
            keeps_every_class = all(
                training_counts[label] > count for label, count in class_counts.items()
            )
            if class_counts.keys() - covered_classes and keeps_every_class:
                additional_units.add(unit)
                covered_classes |= class_counts.keys()
                training_counts -= class_counts
        return additional_units

    def create_inner_folds(self, fold_count: int, seed: int) -> list[set[str]]:
        """Return up to `fold_count` sets of units. Holding one out removes no class."""
        labels, units = self.encode_labels(self.items), [item.unit for item in self.items]
        class_totals = Counter(labels)
        fold_count = min(fold_count, len(set(units)), max(class_totals.values()))
        if fold_count < 2:
            return []
        # scikit-learn warns of classes with fewer clips than folds.
        with warnings.catch_warnings(action="ignore"):
            fold_indices = _split_stratified(labels, units, fold_count, seed)
        folds = []
        for indices in fold_indices:
            class_counts = Counter(labels[index] for index in indices)
            exhausted_classes = {
                label for label, count in class_counts.items() if count == class_totals[label]
            }
            required_units = {
                units[index] for index in indices if labels[index] in exhausted_classes
            }
            fold_units = {units[index] for index in indices}
            folds.append(fold_units - required_units - self.model_labelled_units)
        return folds

    def _select_proportional_units(self, fraction: float, seed: int) -> set[str]:
        """Select units in random order until each class has about `fraction`, and at most half."""
        if not fraction:
            return set()
        class_totals = Counter(item.label for item in self.items)
        selected_counts: Counter[str] = Counter()
        selected_units = set()
        for unit, class_counts in self._shuffle_units(seed):
            main_class, count = min(class_counts.items(), key=lambda entry: (-entry[1], entry[0]))
            approaches_target = (
                not selected_counts[main_class]
                or selected_counts[main_class] + count / 2 <= fraction * class_totals[main_class]
            )
            stays_within_half = all(
                selected_counts[label] + class_counts[label] <= class_totals[label] / 2
                for label in class_counts
            )
            if approaches_target and stays_within_half:
                selected_units.add(unit)
                selected_counts += class_counts
        return selected_units

    def _shuffle_units(self, seed: int) -> list[tuple[str, Counter[str]]]:
        """Return the units that may be held out, in seeded order, with their clips by class."""
        class_counts: dict[str, Counter[str]] = defaultdict(Counter)
        for item in self.items:
            if item.unit not in self.model_labelled_units:
                class_counts[item.unit][item.label] += 1
        return sorted(class_counts.items(), key=lambda entry: compute_seeded_rank(seed, entry[0]))


def _split_stratified(
    labels: Sequence[int], units: Sequence[str], fold_count: int, seed: int
) -> list[list[int]]:
    """Return the clip indices in each of up to `fold_count` folds, which never split a unit."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    label_by_unit = dict(zip(units, labels, strict=True))
    if len(label_by_unit) <= MAX_WEIGHTED_UNIT_COUNT:
        splitter = StratifiedGroupKFold(fold_count, shuffle=True, random_state=seed)
        return [indices.tolist() for _, indices in splitter.split(labels, labels, units)]
    unit_names, unit_labels = list(label_by_unit), list(label_by_unit.values())
    fold_count = min(fold_count, max(Counter(unit_labels).values()))
    splitter = StratifiedKFold(fold_count, shuffle=True, random_state=seed)
    folds = [
        {unit_names[index] for index in unit_indices}
        for _, unit_indices in splitter.split(unit_labels, unit_labels)
    ]
    return [[index for index, unit in enumerate(units) if unit in fold] for fold in folds]
