"""Count which classes a model of tags or events detects instead of which."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.schemas.confusions import Confusion

MAX_CONFUSION_COUNT = 20


def count_confusions(
    targets: NDArray[np.bool_], decisions: NDArray[np.bool_], classes: Sequence[str]
) -> list[Confusion]:
    """Return the most frequent pairs of a false negative and a false positive in one row.

    Args:
        targets: Whether each class is present, shape (row, class).
        decisions: Whether each class was detected, shape (row, class).
        classes: The name of each column.
    """
    false_negatives, false_positives = targets & ~decisions, decisions & ~targets
    has_both = false_negatives.any(axis=1) & false_positives.any(axis=1)
    pair_counts = false_negatives[has_both].T.astype(np.float32) @ false_positives[has_both]
    largest_first = np.argsort(-pair_counts, axis=None, kind="stable")[:MAX_CONFUSION_COUNT]
    return [
        Confusion(missed=classes[row], detected=classes[column], count=int(count))
        for row, column in zip(*np.unravel_index(largest_first, pair_counts.shape), strict=True)
        if (count := pair_counts[row, column])
    ]
