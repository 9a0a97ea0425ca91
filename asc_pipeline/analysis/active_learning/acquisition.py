"""Acquisition functions, which select the segments to label. These functions do no I/O."""

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.analysis.similarity.ranking import Matrix

KERNEL_BANDWIDTH = 0.5  # The cosine distance over which a label informs about other segments


def compute_percentile_ranks(values: NDArray[np.floating]) -> Matrix:
    """Return each value's rank as a fraction: `1 / len(values)` for the smallest, 1 at most."""
    ranks = values.argsort(kind="stable").argsort() + 1
    return (ranks / len(values)).astype(np.float32)


def select_covering_points(
    points: Matrix, uncertainties: Matrix, labelled_points: Matrix, max_count: int
) -> list[int]:
    """Greedily select the points that most increase the uncertainty-weighted coverage.

    The selected points are uncertain, representative of many others, and dissimilar to each other
    and to `labelled_points` (uncertainty herding: Bae, Oliveira and Sutherland, 2025).

    Args:
        points: Candidates of unit length, of shape (point_count, component_count).
        uncertainties: The weight of each candidate.
        labelled_points: Points that already have a label, also of unit length.
        max_count: The number of points to select, if there are that many.

    Returns:
        Indices into `points`, in the order of selection.
    """
    kernel = np.exp((points @ points.T - 1) / KERNEL_BANDWIDTH)
    labelled_cosines = (points @ labelled_points.T).max(1, initial=-1)
    coverage = np.exp((labelled_cosines - 1) / KERNEL_BANDWIDTH)
    # Gains never increase, so an earlier gain is an upper bound. Updating only the largest bound
    # selects the same points as updating all of them.
    gain_bounds = np.maximum(kernel - coverage, 0) @ uncertainties
    selected_indices: list[int] = []
    while len(selected_indices) < min(max_count, len(points)):
        best_index = int(gain_bounds.argmax())
        gain = np.maximum(kernel[best_index] - coverage, 0) @ uncertainties
        if gain >= gain_bounds[best_index] - 1e-6:
            selected_indices.append(best_index)
            coverage = np.maximum(coverage, kernel[best_index])
            gain_bounds[best_index] = -np.inf
        else:
            gain_bounds[best_index] = gain
    return selected_indices


def select_rare_class_segments(
    probabilities: Matrix, is_predicted: NDArray[np.bool_], suggestion_count: int
) -> dict[int, int]:
    """Select the most probable segments of the classes that are predicted least often.

    `select_covering_points` alone would miss a rare sound.

    Args:
        probabilities: Shape (segment_count, class_count).
        is_predicted: Whether each segment is assigned each class, of the same shape.
        suggestion_count: The total number of suggestions, which determines each class's quota.

    Returns:
        The class index of each selected segment, by segment index, with the rarest class first.
    """
    class_fractions, class_count = is_predicted.mean(0), is_predicted.shape[1]
    class_indices = np.argsort(class_fractions, kind="stable").tolist()
    if is_predicted.any(1).all():  # There is no background, so the commonest class takes its role.
        class_indices.pop()
        base_quota = suggestion_count // class_count**2
    else:
        base_quota = suggestion_count // (2 * class_count)

    selections: list[tuple[int, int]] = []
    for class_index in class_indices:
        is_rare = class_fractions[class_index] < 0.1 / class_count
        quota = max(base_quota, int(is_rare and len(selections) < suggestion_count // 5))
        segment_indices = np.argsort(-probabilities[:, class_index])[:quota].tolist()
        selections += [(segment_index, class_index) for segment_index in segment_indices]
    return dict(selections)
