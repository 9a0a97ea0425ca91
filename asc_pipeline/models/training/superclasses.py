"""Super-classes: spectral clustering of a confusion matrix (Zheng et al., 2018, Eq. 2 and 3)."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import laplacian
from sklearn.cluster import spectral_clustering

MAX_SUPERCLASS_COUNT = 6


def find_superclasses(confusion: ArrayLike, *, count: int | None, seed: int) -> list[int]:
    """Cluster the classes that a network confuses with each other.

    Args:
        confusion: The confusion matrix, (class, class).
        count: The number of super-classes. If None, the largest eigengap selects 2 to 6.
        seed: The seed of the eigensolver.

    Returns:
        Each class's super-class index, numbered by first appearance. The list is empty if there
        are fewer than three classes or no confusions.
    """
    matrix = np.array(confusion, float)
    affinity = (matrix + matrix.T) / 2
    np.fill_diagonal(affinity, 0)
    class_count = len(affinity)
    if class_count < 3 or not affinity.any():
        return []
    # Weak edges between all classes keep the graph connected if a class is never confused.
    affinity += 1e-3 * affinity.mean() * (1 - np.eye(class_count))
    if count is None:
        eigengaps = np.diff(np.linalg.eigvalsh(laplacian(affinity, normed=True)))
        count = 2 + int(eigengaps[1:MAX_SUPERCLASS_COUNT].argmax())
    with warnings.catch_warnings(action="ignore"):  # They recommend solvers for larger matrices.
        clusters = spectral_clustering(
            affinity,
            n_clusters=min(count, class_count - 1),
            assign_labels="cluster_qr",
            random_state=seed,
        )
    superclass_indices: dict[int, int] = {}
    return [superclass_indices.setdefault(cluster, len(superclass_indices)) for cluster in clusters]
