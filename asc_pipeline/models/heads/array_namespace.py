"""The array namespace over which the heads' arithmetic is written.

A function that takes an `Array` calls only operators, basic indexing and the functions of
`get_namespace(array)`. It then computes a result for a NumPy array, and appends ONNX nodes for a
tensor of `inference.onnx_export`. ONNX does not promote types, so such a function writes `1.0`,
not `1`, beside a float array, and never branches on an array's values or shape.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = Any  # A NumPy array, or a tensor of an ONNX graph.
type FloatArray = NDArray[np.floating]
type Float32Array = NDArray[np.float32]
type IndexArray = NDArray[np.int64]
type Mask = NDArray[np.bool_]


def get_namespace(array: Array) -> Any:
    """Return the namespace whose functions accept `array`: `numpy`, or a `GraphNamespace`."""
    return array.__array_namespace__()


def compute_moving_average(values: Array, width: int) -> Array:
    """Average (window, column) `values` over `width` centred windows, or fewer at the ends.

    NumPy has no such primitive, so this is the one operation with a form for each namespace.
    """
    if isinstance(values, np.ndarray):
        return _build_averaging_matrix(len(values), width) @ values
    return get_namespace(values).compute_moving_average(values, width)


@lru_cache(maxsize=256)
def _build_averaging_matrix(window_count: int, width: int) -> Float32Array:
    window_indices = np.arange(window_count)
    is_in_range = abs(window_indices[:, None] - window_indices) <= width // 2
    return (is_in_range / is_in_range.sum(1, keepdims=True)).astype(np.float32)
