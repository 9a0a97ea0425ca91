"""The fitted standardisation and PCA of one branch (Zheng et al., 2018, Eq. 8)."""

from dataclasses import dataclass

from asc_pipeline.models.heads.array_namespace import Array, FloatArray, IndexArray


@dataclass(frozen=True)
class Projection:
    """The parameters that `ProjectionEstimator` fits.

    Attributes:
        patch_count: (1,), the number of patches that pooling by concatenation expects.
        mean: (feature,).
        scale: (feature,), the divisor of the centred features.
        components: (component, feature), or None without PCA.
    """

    patch_count: IndexArray
    mean: FloatArray
    scale: FloatArray
    components: FloatArray | None = None

    @property
    def output_width(self) -> int:
        """The number of columns that `project_features` returns."""
        return len(self.mean if self.components is None else self.components)

    def project_features(self, features: Array) -> Array:
        """Map (row, feature) to (row, component)."""
        standardized = (features - self.mean) / self.scale
        return standardized if self.components is None else standardized @ self.components.T
