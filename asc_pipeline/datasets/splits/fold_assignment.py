"""Assign units to stratified folds, so that a new unit moves few of the others.

The method is consistent hashing with bounded loads (Mirrokni, Thorup and Zadimoghaddam, 2018).
scikit-learn's splitters reassign most units when one is added, which would invalidate every fold.
"""

import math
from collections import Counter
from collections.abc import Mapping, Set

from asc_pipeline.schemas.keys import digest_bytes

LOAD_TOLERANCE = 0.1  # A fold's count of a class may differ from the mean by this fraction.
ANY_CLASS = ""  # A pseudo-class of every unit, which keeps each fold non-empty.


def compute_seeded_rank(seed: int, name: str) -> str:
    """Return a sort key that shuffles names reproducibly, whatever other names there are."""
    return digest_bytes(f"{seed}/{name}".encode())


class _ClassLoad:
    """The units of one class in each fold, and the bounds on those counts."""

    def __init__(self, unit_count: int, fold_count: int, *, is_any_class: bool) -> None:
        mean = unit_count / fold_count
        self.min_count = min(math.floor(mean), math.ceil(mean * (1 - LOAD_TOLERANCE)))
        self.max_count = max(math.ceil(mean), math.floor(mean * (1 + LOAD_TOLERANCE)))
        if is_any_class:
            self.min_count, self.max_count = 1, unit_count
        self.fold_counts = [0] * fold_count
        self.unassigned_count = unit_count
        self.deficit = fold_count * self.min_count  # Units that folds need to reach `min_count`.

    def is_full(self, fold: int) -> bool:
        """Return whether one more unit would overfill `fold`, or leave another one short."""
        count = self.fold_counts[fold]
        is_needed_elsewhere = count >= self.min_count and self.unassigned_count <= self.deficit
        return count >= self.max_count or is_needed_elsewhere

    def add_unit(self, fold: int) -> None:
        """Count one more unit in `fold`."""
        self.deficit -= self.fold_counts[fold] < self.min_count
        self.fold_counts[fold] += 1
        self.unassigned_count -= 1


def assign_folds(
    classes_by_unit: Mapping[str, Set[str]], fold_count: int, seed: int
) -> dict[str, int]:
    """Return each unit's fold index.

    A unit's name determines its order of preference among the folds. It gets the first fold that
    has capacity for all its classes, or else the one that is full for the fewest.
    """
    unit_counts = Counter(
        label for classes in classes_by_unit.values() for label in (*classes, ANY_CLASS)
    )
    loads = {
        label: _ClassLoad(unit_count, fold_count, is_any_class=label == ANY_CLASS)
        for label, unit_count in unit_counts.items()
    }

    def get_priority(unit: str) -> tuple[bool, str]:
        # Units of several classes are the most constrained, so they are assigned first.
        return len(classes_by_unit[unit]) == 1, compute_seeded_rank(seed, unit)

    def choose_fold(unit: str, unit_loads: list[_ClassLoad]) -> int:
        def compute_cost(fold: int) -> tuple[bool, int, str]:
            full_count = sum(load.is_full(fold) for load in unit_loads)
            preference = compute_seeded_rank(seed, f"{unit}/{fold}")
            return loads[ANY_CLASS].is_full(fold), full_count, preference

        return min(range(fold_count), key=compute_cost)

    fold_by_unit = {}
    for unit in sorted(classes_by_unit, key=get_priority):
        unit_loads = [loads[label] for label in (*classes_by_unit[unit], ANY_CLASS)]
        fold_by_unit[unit] = choose_fold(unit, unit_loads)
        for load in unit_loads:
            load.add_unit(fold_by_unit[unit])
    return fold_by_unit
