"""The functions of NumPy's namespace that exported models use, as ONNX nodes.

`models.heads.array_namespace` states what code that runs on both namespaces may assume. To let the
heads use another NumPy function, add a method with the same name and arguments.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

from onnx import TensorProto

if TYPE_CHECKING:
    from asc_pipeline.inference.onnx_export.graph_builder import GraphBuilder, GraphTensor


def _create_elementwise(op_type: str) -> Callable[..., GraphTensor]:
    def apply_elementwise(namespace: GraphNamespace, *inputs: Any) -> GraphTensor:
        return namespace.graph.apply_op(op_type, *inputs)

    return apply_elementwise


def _create_reduction(op_type: str) -> Callable[..., GraphTensor]:
    def apply_reduction(
        namespace: GraphNamespace, values: Any, *, axis: int, keepdims: bool = False
    ) -> GraphTensor:
        return namespace.graph.apply_op(op_type, values, [axis], keepdims=int(keepdims))

    return apply_reduction


def _create_index_reduction(op_type: str) -> Callable[..., GraphTensor]:
    def apply_reduction(
        namespace: GraphNamespace, values: Any, *, axis: int, keepdims: bool = False
    ) -> GraphTensor:
        return namespace.graph.apply_op(op_type, values, axis=axis, keepdims=int(keepdims))

    return apply_reduction


class GraphNamespace:
    """Appends nodes to `graph`. Arguments may be tensors, NumPy arrays or numbers."""

    float16 = TensorProto.FLOAT16
    float32 = float64 = TensorProto.FLOAT  # Many runtimes have no float64 kernels.
    int8 = int64 = TensorProto.INT64  # Indices must be int64.

    def __init__(self, graph: GraphBuilder) -> None:
        self.graph = graph

    abs = _create_elementwise("Abs")
    clip = _create_elementwise("Clip")
    equal = _create_elementwise("Equal")
    exp = _create_elementwise("Exp")
    log = _create_elementwise("Log")
    maximum = _create_elementwise("Max")
    minimum = _create_elementwise("Min")
    round = _create_elementwise("Round")
    sqrt = _create_elementwise("Sqrt")
    tanh = _create_elementwise("Tanh")
    where = _create_elementwise("Where")
    max = _create_reduction("ReduceMax")
    mean = _create_reduction("ReduceMean")
    min = _create_reduction("ReduceMin")
    sum = _create_reduction("ReduceSum")
    argmax = _create_index_reduction("ArgMax")
    argmin = _create_index_reduction("ArgMin")

    def asarray(self, values: Any) -> GraphTensor:
        """Return `values` as a tensor."""
        return self.graph.convert_to_tensor(values)

    def astype(self, values: Any, dtype: int) -> GraphTensor:
        """Cast `values` to one of this namespace's types."""
        return self.graph.apply_op("Cast", values, to=dtype)

    def arange(self, stop: Any) -> GraphTensor:
        """Return the integers from 0 to `stop`, exclusive."""
        return self.graph.apply_op("Range", 0, stop, 1)

    def reshape(self, values: Any, shape: Sequence[Any]) -> GraphTensor:
        """Reshape `values` to `shape`."""
        return self.asarray(values).reshape(*shape)

    def resize(self, values: GraphTensor, length: Any) -> GraphTensor:
        """Repeat or truncate the vector `values` to `length`."""
        return self.take(values, self.arange(length) % values.shape[0], axis=0)

    def permute_dims(self, values: Any, axes: Sequence[int]) -> GraphTensor:
        """Reorder the axes of `values`."""
        return self.graph.apply_op("Transpose", values, perm=axes)

    def take(self, values: Any, indices: Any, *, axis: int) -> GraphTensor:
        """Select `indices` along `axis`."""
        return self.graph.apply_op("Gather", values, indices, axis=axis)

    def concat(self, arrays: Sequence[Any], *, axis: int) -> GraphTensor:
        """Join `arrays` along an existing axis."""
        return self.graph.apply_op("Concat", *arrays, axis=axis)

    def stack(self, arrays: Sequence[Any], *, axis: int) -> GraphTensor:
        """Join `arrays` along a new axis."""
        expanded = [self.graph.apply_op("Unsqueeze", array, [axis]) for array in arrays]
        return self.concat(expanded, axis=axis)

    def broadcast_arrays(self, *arrays: GraphTensor) -> list[GraphTensor]:
        """Expand `arrays` to their common shape."""
        common_shape = reduce(add, arrays).shape
        return [array.apply_op("Expand", common_shape) for array in arrays]

    def pad(
        self, values: Any, widths: Sequence[tuple[int, int]], mode: str = "constant"
    ) -> GraphTensor:
        """Pad each axis by its (before, after) `widths`, with zeros or with the mode `edge`."""
        leading_widths, trailing_widths = zip(*widths, strict=True)
        return self.graph.apply_op("Pad", values, [*leading_widths, *trailing_widths], mode=mode)

    def copysign(self, magnitudes: GraphTensor, signs: GraphTensor) -> GraphTensor:
        """Return the absolute `magnitudes` with the signs of `signs`."""
        return self.abs(magnitudes) * self.where(signs < 0.0, -1.0, 1.0)

    def vecdot(self, first: GraphTensor, second: GraphTensor) -> GraphTensor:
        """Return the inner products along the last axis."""
        return self.sum(first * second, axis=-1)

    def std(self, values: GraphTensor, *, axis: int) -> GraphTensor:
        """Return the population standard deviation along `axis`."""
        centered = values - self.mean(values, axis=axis, keepdims=True)
        return self.sqrt(self.mean(centered * centered, axis=axis))

    def sort(self, values: GraphTensor, *, axis: int) -> GraphTensor:
        """Sort `values` in ascending order along `axis`."""
        return self.select_smallest(values, values.shape[axis], axis=axis)

    def partition(self, values: GraphTensor, kth: int, *, axis: int) -> GraphTensor:
        """Sort `values`, which partitions them about any index `kth`."""
        return self.sort(values, axis=axis)

    # NumPy has no equivalent of the remaining methods.

    def select_smallest(self, values: Any, count: GraphTensor, *, axis: int) -> GraphTensor:
        """Return the `count` smallest `values` along `axis`, in ascending order."""
        outputs = self.graph.add_node(
            "TopK", values, count[None], output_count=2, axis=axis, largest=0
        )
        return outputs[0]

    def compute_moving_average(self, values: GraphTensor, width: int) -> GraphTensor:
        """Average (window, column) `values` over `width` centred windows, or fewer at the ends."""
        pads = [width // 2] * 2
        return values.T[None].apply_op("AveragePool", kernel_shape=[width], pads=pads)[0].T

    def compute_moving_maximum(self, values: GraphTensor, width: int) -> GraphTensor:
        """Return the maximum of each `width` centred elements of the vector `values`."""
        pads = [width // 2] * 2
        return values[None, None].apply_op("MaxPool", kernel_shape=[width], pads=pads).reshape(-1)
