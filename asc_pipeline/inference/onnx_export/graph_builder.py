"""A builder of ONNX graphs, whose tensors have NumPy's operators and basic indexing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from asc_pipeline.inference.onnx_export.graph_namespace import GraphNamespace
from asc_pipeline.schemas.keys import digest_bytes

FLOAT, INT = TensorProto.FLOAT, TensorProto.INT64
IR_VERSION = 8
OPSET_VERSION = 18
MAX_SLICE_STOP = np.iinfo(np.int64).max

# Takes the iteration index and the state. Returns whether to continue, the next state and results.
type LoopBody = Callable[
    [GraphTensor, GraphTensor], tuple[GraphTensor, GraphTensor, Sequence[GraphTensor]]
]


class GraphBuilder:
    """Collects the nodes and constants of one model."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}
        self._name_indices = count()

    def add_node(
        self, op_type: str, *inputs: Any, output_count: int, **attributes: Any
    ) -> list[GraphTensor]:
        """Append a node and return its outputs. `inputs` are tensors, numbers or arrays."""
        outputs = [self._create_tensor() for _ in range(output_count)]
        input_names = [self.convert_to_tensor(value).name for value in inputs]
        output_names = [output.name for output in outputs]
        self._nodes.append(helper.make_node(op_type, input_names, output_names, **attributes))
        return outputs

    def apply_op(self, op_type: str, *inputs: Any, **attributes: Any) -> GraphTensor:
        """Append a node with one output, and return that."""
        return self.add_node(op_type, *inputs, output_count=1, **attributes)[0]

    def convert_to_tensor(self, value: Any) -> GraphTensor:
        """Return `value` as a tensor. Equal constants are stored once, and float64 as float32."""
        if isinstance(value, GraphTensor):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        name = "c" + digest_bytes(f"{array.dtype}{array.shape}".encode() + array.tobytes())[:12]
        self._constants.setdefault(name, numpy_helper.from_array(array, name))
        return GraphTensor(self, name)

    def map_rows(
        self, rows: GraphTensor, body: Callable[[GraphTensor], Sequence[GraphTensor]]
    ) -> list[GraphTensor]:
        """Apply `body` to each row of `rows`, and stack each of its results."""
        row = self._create_tensor()
        with self._collect_subgraph_nodes() as nodes:
            results = [self.apply_op("Identity", result) for result in body(row)]
        subgraph = helper.make_graph(
            nodes, row.name, _describe_untyped([row]), _describe_untyped(results)
        )
        return self.add_node(
            "Scan", rows, output_count=len(results), body=subgraph, num_scan_inputs=1
        )

    def repeat_while(
        self, initial_state: GraphTensor, body: LoopBody, max_iterations: int
    ) -> list[GraphTensor]:
        """Run `body` at least once on a float vector, and return its last iteration's results."""
        iteration, condition, state = (self._create_tensor() for _ in range(3))
        with self._collect_subgraph_nodes() as nodes:
            should_continue, next_state, results = body(iteration, state)
            outputs = [
                self.apply_op("Identity", output)
                for output in (should_continue, next_state, *results)
            ]
        inputs = [
            helper.make_tensor_value_info(iteration.name, INT, []),
            helper.make_tensor_value_info(condition.name, TensorProto.BOOL, []),
            helper.make_tensor_value_info(state.name, FLOAT, [None]),
        ]
        subgraph = helper.make_graph(nodes, iteration.name, inputs, _describe_untyped(outputs))
        _, *stacked_results = self.add_node(
            "Loop",
            max_iterations,
            True,
            initial_state,
            output_count=len(outputs) - 1,
            body=subgraph,
        )
        return [stacked[-1] for stacked in stacked_results]

    def inline_model(self, serialized_model: bytes, argument: GraphTensor) -> GraphTensor:
        """Copy in a model with one input and one output, and return its result for `argument`.

        The model may come from either of PyTorch's exporters, and must use `OPSET_VERSION`.
        """
        model = onnx.load_from_string(serialized_model)
        if model.functions:
            from onnx.inliner import inline_local_functions

            model = inline_local_functions(model)
        new_names = {model.graph.input[0].name: argument.name, "": ""}
        self._nodes += self._import_nodes(model.graph, new_names)
        return GraphTensor(self, new_names[model.graph.output[0].name])

    def serialize_model(
        self,
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Mapping[str, tuple[GraphTensor, int, list[Any] | None]],
        metadata: dict[str, str],
    ) -> bytes:
        """Return the ONNX file. `outputs` maps each name to its tensor, element type and shape."""
        nodes, output_descriptions = list(self._nodes), []
        for name, (tensor, element_type, shape) in outputs.items():
            nodes.append(helper.make_node("Identity", [tensor.name], [name]))
            output_descriptions.append(helper.make_tensor_value_info(name, element_type, shape))
        graph = helper.make_graph(
            nodes, "asc-pipeline", inputs, output_descriptions, list(self._constants.values())
        )
        model = helper.make_model(
            graph,
            ir_version=IR_VERSION,
            producer_name="asc-pipeline",
            opset_imports=[helper.make_opsetid("", OPSET_VERSION)],
        )
        helper.set_model_props(model, metadata)
        return model.SerializeToString()

    def _create_tensor(self) -> GraphTensor:
        return GraphTensor(self, f"v{next(self._name_indices)}")

    @contextmanager
    def _collect_subgraph_nodes(self) -> Iterator[list[onnx.NodeProto]]:
        outer_nodes, self._nodes = self._nodes, []
        try:
            yield self._nodes
        finally:
            self._nodes = outer_nodes

    def _import_nodes(
        self, graph: onnx.GraphProto, new_names: dict[str, str]
    ) -> list[onnx.NodeProto]:
        """Return the nodes of `graph` with unique tensor names, which are added to `new_names`.

        Initializers and tensor constants join this builder's, so that networks share equal ones.
        """

        def rename_tensor(name: str) -> str:
            if name not in new_names:
                new_names[name] = self._create_tensor().name
            return new_names[name]

        def import_constant(name: str, tensor: onnx.TensorProto) -> None:
            new_names[name] = self.convert_to_tensor(numpy_helper.to_array(tensor)).name

        for initializer in graph.initializer:
            import_constant(initializer.name, initializer)
        nodes = []
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                import_constant(node.output[0], node.attribute[0].t)
                continue
            # The dynamo exporter's metadata holds stack traces, and needs a newer IR version.
            for field_name in ("name", "doc_string", "metadata_props"):
                node.ClearField(field_name)
            node.input[:] = map(rename_tensor, list(node.input))
            node.output[:] = map(rename_tensor, list(node.output))
            nodes.append(node)
        return nodes


def _describe_untyped(tensors: Sequence[GraphTensor]) -> list[onnx.ValueInfoProto]:
    return [helper.make_empty_tensor_value_info(tensor.name) for tensor in tensors]


def _create_operator(
    op_type: str, *, reflected: bool = False
) -> Callable[[GraphTensor, Any], GraphTensor]:
    def apply_operator(tensor: GraphTensor, other: Any) -> GraphTensor:
        operands = (other, tensor) if reflected else (tensor, other)
        return tensor.graph.apply_op(op_type, *operands)

    return apply_operator


class GraphTensor:
    """A tensor in a graph. An operator's operands must both be floats, or both be integers."""

    __array_ufunc__ = None  # Makes NumPy defer `array @ tensor` to the reflected operator.

    def __init__(self, graph: GraphBuilder, name: str) -> None:
        self.graph, self.name = graph, name

    __add__ = __radd__ = _create_operator("Add")
    __mul__ = __rmul__ = _create_operator("Mul")
    __sub__ = _create_operator("Sub")
    __rsub__ = _create_operator("Sub", reflected=True)
    __truediv__ = _create_operator("Div")
    __rtruediv__ = _create_operator("Div", reflected=True)
    __floordiv__ = _create_operator("Div")  # For non-negative integers.
    __mod__ = _create_operator("Mod")
    __matmul__ = _create_operator("MatMul")
    __rmatmul__ = _create_operator("MatMul", reflected=True)
    __lt__ = _create_operator("Less")
    __gt__ = _create_operator("Greater")
    __ge__ = _create_operator("GreaterOrEqual")
    __and__ = _create_operator("And")
    __or__ = _create_operator("Or")

    def __neg__(self) -> GraphTensor:
        return self.apply_op("Neg")

    def __bool__(self) -> bool:
        raise TypeError("A GraphTensor has no value until the graph runs. Use xp.where.")

    __iter__ = None  # Otherwise Python would iterate by calling `__getitem__` without end.

    def __getitem__(self, key: Any) -> GraphTensor:
        """Index each axis by an integer, a slice without a step, or None for a new axis."""
        result, axis = self, 0
        for index in key if isinstance(key, tuple) else (key,):
            if isinstance(index, int):
                result = result.apply_op("Gather", index, axis=axis)
                continue
            if index is None:
                result = result.apply_op("Unsqueeze", [axis])
            elif not isinstance(index, slice) or index.step is not None:
                raise TypeError(
                    f"Expected an integer, a slice with no step or None, got {index!r}."
                )
            elif index != slice(None):
                stop = MAX_SLICE_STOP if index.stop is None else index.stop
                result = result.apply_op("Slice", [index.start or 0], [stop], [axis])
            axis += 1
        return result

    def __array_namespace__(self) -> GraphNamespace:
        return GraphNamespace(self.graph)

    @property
    def shape(self) -> GraphTensor:
        """The sizes of the axes, as an integer vector."""
        return self.apply_op("Shape")

    @property
    def T(self) -> GraphTensor:
        """The transpose of a matrix."""
        return self.apply_op("Transpose", perm=(1, 0))

    def apply_op(self, op_type: str, *other_inputs: Any, **attributes: Any) -> GraphTensor:
        """Append a node whose first input is this tensor, and return its output."""
        return self.graph.apply_op(op_type, self, *other_inputs, **attributes)

    def reshape(self, *shape: Any) -> GraphTensor:
        """Reshape to `shape`, whose sizes are integers or scalar tensors."""
        sizes = [self.graph.convert_to_tensor(size)[None] for size in shape]
        return self.apply_op("Reshape", self.graph.apply_op("Concat", *sizes, axis=0))
