"""Principal components of centred features, exact or randomised."""

import numpy as np
from scipy import linalg

from asc_pipeline.models.heads.array_namespace import FloatArray

POWER_ITERATION_COUNT = 2
MIN_RELATIVE_EIGENVALUE = 1e-6  # Smaller eigenvalues are rounding error in float32.


def compute_leading_components(centered: FloatArray, component_count: int) -> FloatArray:
    """Return an orthonormal (component, feature) basis of about the leading principal subspace.

    This is seeded subspace iteration (Halko et al., 2011). Callers depend only on the span, so the
    basis is not rotated to the principal axes. scikit-learn's `randomized_range_finder` also
    normalises on the side of the rows, which takes about 15% longer on 10,000 × 2,560.
    """
    sketch_shape = (len(centered), min(component_count, *centered.shape))
    sketch = np.random.default_rng(0).standard_normal(sketch_shape, np.float32)
    basis = linalg.qr(centered.T @ sketch, mode="economic")[0]
    for _ in range(POWER_ITERATION_COUNT):
        basis = linalg.qr(centered.T @ (centered @ basis), mode="economic")[0]
    return np.ascontiguousarray(basis.T)


def compute_principal_components(centered: FloatArray, variance: float) -> FloatArray:
    """Return the fewest (component, feature) axes that explain more than `variance` of the total.

    XXᵀ and XᵀX have the same non-zero eigenvalues, so the smaller is decomposed. scikit-learn's
    `PCA` takes a full SVD of a wide matrix instead, which is about three times slower.
    """
    is_wide = centered.shape[1] > len(centered)
    gram = centered @ centered.T if is_wide else centered.T @ centered
    # The transpose is in Fortran order, which LAPACK overwrites without a copy.
    eigenvalues, eigenvectors = linalg.eigh(gram.T, overwrite_a=True, driver="evd")
    eigenvalues = eigenvalues[::-1].clip(min=0).astype(float)
    required_count = int((eigenvalues.cumsum() <= variance * eigenvalues.sum()).sum()) + 1
    numerical_rank = int((eigenvalues > MIN_RELATIVE_EIGENVALUE * eigenvalues[0]).sum())
    component_count = max(1, min(required_count, numerical_rank))
    components = eigenvectors.T[::-1][:component_count].copy()
    del gram, eigenvectors  # Release them before the largest product.
    if is_wide:
        components = components @ centered
        components /= np.linalg.norm(components, axis=1, keepdims=True).clip(min=1e-12)
    return components
