"""Converts a network to an ONNX graph in floats.

PyTorch's exporter takes seconds per call, so it converts each encoder architecture and patch shape
once per process, to a template without weights. Each network then adds its own weights and input
scaling to that template.
"""

import ast
import logging
import math
import threading
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from asc_pipeline.models.backbones.layers import fold_batch_norm
from asc_pipeline.models.backbones.level_normalization import NEPERS_PER_DECIBEL
from asc_pipeline.models.backbones.network import Network, load_inference_network
from asc_pipeline.models.backbones.onnx_runtime import GRAPH_INPUT_NAME, GRAPH_OUTPUT_NAME
from asc_pipeline.schemas.networks import NetworkConfig

OPSET = 18
IR_VERSION = 8  # The oldest that has this opset, for older runtimes
ENCODER_INPUT_NAME = "scaled_patch"
MAX_FOLDED_VALUE_COUNT = 2**31  # The quantiser skips a weight whose reshaping is not folded.

# The exporter has process-wide state. It also disables oneDNN while it traces, which changes the
# rounding of PyTorch on other threads, so it must not run beside a training.
_export_lock = threading.Lock()


def export_network_graph(config: NetworkConfig, arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Return the serialised graph from one float16 `patch` to its float32 `features`.

    The encoder's nodes are named for their modules, as in `encoder.stages.0.1/Add_12`.

    Raises:
        InputError: The network cannot take patches of `config.shape`.
        RuntimeError: PyTorch cannot convert the network.
    """
    from onnxscript import optimizer

    network = load_inference_network(config, arrays)
    network.count_features()  # Reports a shape that does not fit more clearly than the exporter.
    # Only the number of classes can affect an encoder.
    architecture = NetworkConfig(
        network=config.network, shape=config.shape, classes=("",) * len(config.classes)
    )
    with _export_lock:
        model = onnx.load_from_string(_export_encoder_template(architecture.model_dump_json()))
    weights = network.state_dict()
    for tensor in model.graph.initializer:
        if tensor.name in weights:
            tensor.CopyFrom(numpy_helper.from_array(weights[tensor.name].numpy(), tensor.name))
    # The optimiser folds and merges constants by value, so it must see the real weights.
    model = optimizer.optimize(
        model, input_size_limit=MAX_FOLDED_VALUE_COUNT, output_size_limit=MAX_FOLDED_VALUE_COUNT
    )
    _name_nodes(model.graph)
    _remove_debug_metadata(model)
    _prepend_input_scaling(model.graph, network)
    model.ir_version = IR_VERSION
    return model.SerializeToString()


@lru_cache(maxsize=16)
def _export_encoder_template(architecture_json: str) -> bytes:
    """Return the unoptimised graph of a `NetworkConfig`'s encoder, with empty weights."""
    config = NetworkConfig.model_validate_json(architecture_json)
    network = Network(config, heads=False)
    # This gives the weights the names that they have in `network`.
    module = nn.Sequential(OrderedDict(encoder=network.encoder, flatten=nn.Flatten())).eval()
    fold_batch_norm(module)
    with _suppress_exporter_warnings():
        program = torch.onnx.export(
            module,
            (torch.zeros(1, *config.shape),),
            input_names=[ENCODER_INPUT_NAME],
            output_names=[GRAPH_OUTPUT_NAME],
            opset_version=OPSET,
            dynamo=True,
            custom_translation_table={torch.ops.aten.gelu.default: _translate_gelu},
            optimize=False,
            verbose=False,
        )
    assert program is not None
    model, weight_names = program.model_proto, module.state_dict().keys()
    for tensor in model.graph.initializer:
        if tensor.name in weight_names:
            tensor.ClearField("raw_data")
    return model.SerializeToString()


def _translate_gelu(x: Any, approximate: str = "none") -> Any:
    """Emit GELU in the operand order that ONNX Runtime fuses, which the exporter's is not."""
    from onnxscript import opset18 as op

    def create_constant(value: float) -> Any:
        return op.CastLike(op.Constant(value_float=value), x)  # type: ignore[type-var]

    if approximate == "tanh":
        cubic = op.Mul(op.Mul(x, op.Mul(x, x)), create_constant(0.044715))
        sigmoidal = op.Tanh(op.Mul(op.Add(x, cubic), create_constant(math.sqrt(2 / math.pi))))
    else:
        sigmoidal = op.Erf(op.Div(x, create_constant(math.sqrt(2))))
    return op.Mul(op.Mul(x, op.Add(sigmoidal, create_constant(1.0))), create_constant(0.5))


@contextmanager
def _suppress_exporter_warnings() -> Iterator[None]:
    """Hide the exporter's deprecation warnings, and its notices that torchvision is absent."""
    logger = logging.getLogger("torch.onnx")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(previous_level)


def _name_nodes(graph: onnx.GraphProto) -> None:
    """Name each node for the innermost module that produced it."""
    for index, node in enumerate(graph.node):
        metadata = {entry.key: entry.value for entry in node.metadata_props}
        # Module paths from the outermost inwards, and last the name of the operation
        scopes = ast.literal_eval(metadata.get("pkg.torch.onnx.name_scopes", "[]"))
        module_path = scopes[-2] if len(scopes) > 1 else ""
        node.name = f"{module_path}/{node.op_type}_{index}"


def _remove_debug_metadata(message: Any) -> None:
    """Remove the exporter's stack traces, whose file paths must not reach a store or a model."""
    for field, value in message.ListFields():
        if field.name == "metadata_props":
            message.ClearField(field.name)
        elif field.message_type and message.DESCRIPTOR.name != "TensorProto":
            for child in value if field.is_repeated else [value]:
                _remove_debug_metadata(child)


def _prepend_input_scaling(graph: onnx.GraphProto, network: Network) -> None:
    """Insert the equivalent of `network.scale_patches` before the encoder in `graph`.

    These nodes are written directly, so that branches with different levels share one export.
    """
    nodes: list[onnx.NodeProto] = []

    def add_node(op_type: str, *inputs: Any, **attributes: Any) -> str:
        """Append a node and return its output's name. Inputs are such names, or constants."""
        name, input_names = f"scaling/{op_type}_{len(nodes)}", list(inputs)
        for index, value in enumerate(inputs):
            if not isinstance(value, str):
                input_names[index] = f"{name}/constant_{index}"
                constant = np.asarray(value, np.int64 if isinstance(value, list) else np.float32)
                graph.initializer.append(numpy_helper.from_array(constant, input_names[index]))
        output_names = [name, f"{name}/indices"] if op_type == "TopK" else [name]
        nodes.append(helper.make_node(op_type, input_names, output_names, name, **attributes))
        return name

    levels, shape = network.levels, network.config.shape
    x = add_node("Cast", GRAPH_INPUT_NAME, to=TensorProto.FLOAT)
    if levels and levels.relative_to:
        first_row, end_row = levels.relative_to
        rows = add_node("Slice", x, [first_row], [end_row], [2])
        peaks = add_node("ReduceMax", rows, [3])
        powers = add_node("Exp", add_node("Mul", add_node("Sub", rows, peaks), NEPERS_PER_DECIBEL))
        log_means = add_node("Log", add_node("ReduceMean", powers, [3]))
        row_levels = add_node("Add", peaks, add_node("Div", log_means, NEPERS_PER_DECIBEL))
        x = add_node("Sub", x, add_node("ReduceMean", row_levels, [1, 2]))
    if levels:
        x = add_node("Max", x, levels.floor)
    if levels and levels.whiten:
        lower_half = add_node("TopK", x, [(shape[2] + 1) // 2], largest=0, sorted=0)
        x = add_node("Sub", x, add_node("ReduceMax", lower_half, [3]))
    scale = levels or network
    add_node("Div", add_node("Sub", x, scale.mean), scale.deviation)

    nodes[-1].output[0] = ENCODER_INPUT_NAME
    for index, node in enumerate(nodes):
        graph.node.insert(index, node)
    patch_info = helper.make_tensor_value_info(GRAPH_INPUT_NAME, TensorProto.FLOAT16, [1, *shape])
    graph.input[0].CopyFrom(patch_info)
