"""Rank an archive's segments by their similarity to examples. These functions do no I/O."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]
Indices = NDArray[np.int64]

COMPONENT_COUNT = 64
MAX_NEIGHBOUR_COUNT = 10
DIFFUSION_ALPHA = 0.95  # The weight of the neighbours' scores: alpha in Zhou et al. (2003)
MIN_DUPLICATE_COSINE = 0.9  # Above this, a segment is a near duplicate of an example.
DUPLICATE_BONUS = 0.1  # Raises a near duplicate's cosine above the largest diffusion score, 1.


@dataclass(frozen=True)
class Whitener:
    """A partial whitening, which reduces the weight of the variation common to an archive.

    Attributes:
        mean: The mean sketch, of shape (sketch_size,).
        matrix: The projection, of shape (sketch_size, component_count).
    """

    mean: Matrix
    matrix: Matrix

    @classmethod
    def fit(cls, sketches: Matrix, network_count: int, device_shifts: Matrix | None = None) -> Self:
        """Fit a whitener to a sample of an archive.

        Args:
            sketches: Shape (segment_count, sketch_size). Rows of zeros are ignored.
            network_count: The number of equal parts of a sketch. Each gets the same variance.
            device_shifts: Differences between sketches that should not affect similarity, such as
                those between recording devices. Their directions are almost removed.
        """
        nonzero_sketches = sketches[sketches.any(1)] if sketches.any() else sketches
        mean = nonzero_sketches.mean(0)
        network_variances = nonzero_sketches.var(0).reshape(network_count, -1).mean(1)
        network_scales = np.sqrt(network_variances) + 1e-6
        scaling = np.diag(1 / network_scales.repeat(sketches.shape[1] // network_count))
        if device_shifts is not None and len(device_shifts):
            _, singular_values, shift_axes = np.linalg.svd(
                device_shifts @ scaling, full_matrices=False
            )
            attenuation = 1 - (1 + singular_values**2 / len(device_shifts)) ** -0.5
            scaling = scaling - (scaling @ shift_axes.T * attenuation) @ shift_axes

        scaled_sketches = (nonzero_sketches - mean) @ scaling
        covariance = scaled_sketches.T @ scaled_sketches / len(scaled_sketches)
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        top_eigenvalues = eigenvalues[-COMPONENT_COUNT:].clip(1e-3 * eigenvalues[-1] + 1e-9)
        # Full whitening would use an exponent of 0.5.
        matrix = scaling @ eigenvectors[:, -COMPONENT_COUNT:] / top_eigenvalues**0.25
        return cls(mean, matrix.astype(np.float32))

    def __call__(self, sketches: NDArray[np.floating]) -> Matrix:
        """Project `sketches` to points of unit length. A sketch of zeros gives zeros."""
        points = sketches.astype(np.float32) @ self.matrix
        points = (points - self.mean @ self.matrix) * points.any(1, keepdims=True)
        return points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-9)


def compute_similarity(points: Matrix, positives: Matrix, negatives: Matrix) -> Matrix:
    """Return each point's mean cosine with `positives`, minus half its largest with `negatives`."""
    negative_cosines = (points @ negatives.T).max(1, initial=0)
    return (points @ positives.T).mean(1) - negative_cosines / 2


def rerank_by_diffusion(
    points: Matrix, similarities: Matrix, positives: Matrix, negatives: Matrix
) -> Matrix:
    """Rescore a shortlist by diffusion over its nearest-neighbour graph (Zhou et al., 2003).

    Args:
        points: The shortlist, of shape (point_count, component_count).
        similarities: The result of `compute_similarity` for `points`.
        positives: The examples' points.
        negatives: The counter-examples' points.

    Returns:
        A score of at most 1 for each point. Near duplicates of an example rank first.
    """
    cosines = points @ points.T
    np.fill_diagonal(cosines, 0)
    neighbour_count = min(MAX_NEIGHBOUR_COUNT, max(1, len(points) // 8))
    min_neighbour_cosines = np.partition(cosines, -neighbour_count, axis=1)[:, [-neighbour_count]]
    edge_weights = np.where(cosines >= min_neighbour_cosines, cosines, 0).clip(0) ** 3
    edge_weights += edge_weights.T
    transition_matrix = edge_weights / (edge_weights.sum(1, keepdims=True) + 1e-6)

    positive_cosines = (points @ positives.T).max(1)
    negative_cosines = (points @ negatives.T).max(1, initial=0)
    seed_scores = similarities.clip(0) ** 3 - (negative_cosines - positive_cosines).clip(0) ** 3
    identity = np.eye(len(points), dtype=np.float32)
    diffused_scores = np.linalg.solve(identity - DIFFUSION_ALPHA * transition_matrix, seed_scores)
    diffused_scores = diffused_scores / (abs(diffused_scores).max() + 1e-12)

    is_duplicate = positive_cosines > np.maximum(MIN_DUPLICATE_COSINE, negative_cosines)
    scores = np.where(is_duplicate, positive_cosines + DUPLICATE_BONUS, diffused_scores)
    return (scores / (1 + DUPLICATE_BONUS)).astype(np.float32)


class Ranking(NamedTuple):
    """All segments of an archive, ranked for one query."""

    segment_indices: Indices  # Best first
    scores: Matrix  # After reranking, in the order of `segment_indices`
    similarities: Matrix  # Before reranking, by segment index


class Hit(NamedTuple):
    """Consecutive segments of one clip that match a query. The range includes both ends."""

    first_index: int
    last_index: int
    peak_index: int
    score: float


def select_hits(ranking: Ranking, clip_indices: Indices, max_count: int) -> list[Hit]:
    """Merge neighbouring matches, and return at most `max_count` hits, best first.

    A hit extends from its peak while the similarity is nearer to the peak's than to the archive's
    baseline. One that reaches a better hit is omitted.

    Args:
        clip_indices: The index of each segment's clip. A hit stays within one clip.
    """
    similarities = ranking.similarities
    baseline = min(float(np.median(similarities)), 0)
    is_covered = np.zeros(len(similarities), bool)

    def find_edge(peak_index: int, direction: int) -> int:
        min_similarity = (similarities[peak_index] + baseline) / 2
        edge_index = peak_index
        while 0 <= (next_index := edge_index + direction) < len(similarities):
            if clip_indices[next_index] != clip_indices[peak_index]:
                break
            if is_covered[next_index]:
                return next_index
            if not similarities[next_index] >= min_similarity:
                break
            edge_index = next_index
        return edge_index

    hits: list[Hit] = []
    peaks = zip(ranking.segment_indices.tolist(), ranking.scores.tolist(), strict=True)
    for peak_index, score in peaks:
        if len(hits) == max_count:
            break
        if is_covered[peak_index]:
            continue
        first_index, last_index = find_edge(peak_index, -1), find_edge(peak_index, 1)
        if not is_covered[first_index] and not is_covered[last_index]:
            hits.append(Hit(first_index, last_index, peak_index, score))
        is_covered[first_index : last_index + 1] = True
    return hits
