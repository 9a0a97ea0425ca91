"""The heads' arithmetic gives the same results on graph tensors as on NumPy arrays."""

from functools import partial

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from asc_pipeline.inference.onnx_export.graph_builder import FLOAT, GraphBuilder, GraphTensor
from asc_pipeline.models.heads.detector import compute_event_features, compute_tag_features
from asc_pipeline.models.heads.pooling import pool_features
from asc_pipeline.models.heads.rejection import average_nearest_distances
from asc_pipeline.models.heads.svm import LinearSvm
from asc_pipeline.schemas.recipe import PoolingConfig

RNG = np.random.default_rng(0)
PAIRWISE_SVM = LinearSvm(
    weights=RNG.standard_normal((10, 7), np.float32),
    bias=RNG.standard_normal(10, np.float32),
    inverse_temperature=np.float32([0.5]),
    class_pairs=np.array(np.triu_indices(5, 1)),
)
FUNCTIONS = {
    "concatenate": partial(pool_features, pooling=PoolingConfig(root=True), patch_count=3),
    "mean-max": partial(pool_features, pooling=PoolingConfig(method="mean-max")),
    "pairwise-svm": PAIRWISE_SVM.predict_probabilities,
    "tags": compute_tag_features,
    "events": partial(compute_event_features, class_count=3),
    "neighbors": partial(average_nearest_distances, neighbor_count=3),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_head_function_on_graph_tensors_equals_numpy(function):
    graph = GraphBuilder()
    outputs = {"result": (function(GraphTensor(graph, "values")), FLOAT, None)}
    inputs = [helper.make_tensor_value_info("values", FLOAT, ["row", 7])]
    session = onnxruntime.InferenceSession(graph.serialize_model(inputs, outputs, {}))
    for row_count in (1, 50):
        values = np.random.default_rng(row_count).standard_normal((row_count, 7), np.float32)
        (actual,) = session.run(None, {"values": values})
        np.testing.assert_allclose(actual, function(values), atol=1e-5)
