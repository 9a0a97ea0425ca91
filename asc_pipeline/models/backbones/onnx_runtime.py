"""Runs ONNX graphs without PyTorch: frozen networks in 8 bits, and custom encoders."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.errors import InputError

GRAPH_TENSOR_NAME = "onnx"  # The name of the array that holds a graph's bytes
GRAPH_INPUT_NAME, GRAPH_OUTPUT_NAME = "patch", "features"


def create_onnx_session(graph: bytes) -> Any:
    """Create a thread-safe ONNX Runtime session that computes on the calling thread only."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # On ARM, KleidiAI quantises activations differently, which would change features by about 1%.
    options.add_session_config_entry("mlas.disable_kleidiai", "1")
    try:
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no narrower base class.
        raise InputError(f"ONNX Runtime cannot load the network: {error}") from error


def convert_to_features(values: NDArray[np.floating]) -> NDArray[np.float16]:
    """Clip a network's outputs to float16, as they are stored. Raise if any is not finite."""
    if not np.isfinite(values).all():
        raise InputError("A pretrained network's features are not finite. Check its weights.")
    max_value = float(np.finfo(np.float16).max)
    return values.clip(-max_value, max_value).astype(np.float16)


class Int8Extractor:
    """Computes deep features with a graph from `quantize_network`, which includes its levels."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self.session = create_onnx_session(arrays[GRAPH_TENSOR_NAME].tobytes())

    def __call__(self, patches: NDArray[np.floating], levels: object = None) -> NDArray[np.float16]:
        """Map (patch, channel, frequency, time) to (patch, feature).

        Patches are run one at a time, since dynamic quantisation takes a scale from all its input.
        """
        features = [self.session.run(None, {GRAPH_INPUT_NAME: patch[None]})[0] for patch in patches]
        return convert_to_features(np.concatenate(features))
