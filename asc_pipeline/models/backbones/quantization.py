"""Quantises a network's ONNX graph to 8-bit integers."""

import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from asc_pipeline.models.backbones.onnx_graph import export_network_graph
from asc_pipeline.models.backbones.onnx_runtime import GRAPH_INPUT_NAME
from asc_pipeline.schemas.networks import NetworkConfig, ResNetConfig

RESNET_STAGE_PREFIX = "encoder.stages."  # Of the names of the nodes in residual blocks


def quantize_network(
    config: NetworkConfig,
    arrays: Mapping[str, NDArray[Any]],
    calibration_patches: NDArray[np.floating],
) -> bytes:
    """Return the graph of `export_network_graph`, quantised to 8 bits.

    A ResNet is quantised statically: `calibration_patches` set the range of each activation. Its
    stem stays in floats, since rounding there costs the most accuracy. Other networks' ranges vary
    too much to be fixed, so their matrix products are quantised dynamically.

    Weights use only 7 bits, so that no sum overflows and every processor gives the same numbers.
    """
    from onnxruntime import quantization

    class CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
        feeds = ({GRAPH_INPUT_NAME: patch[None]} for patch in calibration_patches)

        def get_next(self) -> dict[str, Any] | None:
            """Return the next patch's input, or None after the last."""
            return next(self.feeds, None)

    model = onnx.load_from_string(export_network_graph(config, arrays))
    weight_options = {"per_channel": True, "reduce_range": True}
    with tempfile.TemporaryDirectory(prefix="asc-") as directory, _suppress_quantizer_logs():
        output_path = Path(directory, "int8.onnx")
        if isinstance(config.network, ResNetConfig):
            float_node_names = [
                node.name
                for node in model.graph.node
                if not node.name.startswith(RESNET_STAGE_PREFIX)
            ]
            quantization.quantize_static(
                model,
                output_path,
                CalibrationReader(),
                op_types_to_quantize=["Conv", "Add", "Relu"],
                nodes_to_exclude=float_node_names,
                activation_type=quantization.QuantType.QUInt8,
                **weight_options,
            )
        else:
            quantization.quantize_dynamic(model, output_path, ["MatMul"], **weight_options)
        return output_path.read_bytes()


@contextmanager
def _suppress_quantizer_logs() -> Iterator[None]:
    """Drop the advice that the quantiser sends to the root logger.

    The temporary handler stops those calls from configuring that logger.
    """
    root_logger, handler = logging.getLogger(), logging.NullHandler()

    def is_from_other_library(record: logging.LogRecord) -> bool:
        return "onnxruntime" not in record.pathname

    root_logger.addHandler(handler)
    root_logger.addFilter(is_from_other_library)
    try:
        yield
    finally:
        root_logger.removeFilter(is_from_other_library)
        root_logger.removeHandler(handler)
