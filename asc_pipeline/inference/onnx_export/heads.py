"""Application of a classifier's heads to the tensors of one segment.

The arithmetic is that of `models.heads`, called with graph tensors. This module only connects the
heads, and chooses which of their parameters the file stores in float16.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from asc_pipeline.errors import InputError
from asc_pipeline.inference.onnx_export.front_end import PatchTensors
from asc_pipeline.inference.onnx_export.graph_builder import GraphTensor
from asc_pipeline.inference.onnx_export.graph_namespace import GraphNamespace
from asc_pipeline.models.heads.array_namespace import Array, FloatArray, get_namespace
from asc_pipeline.models.heads.classifier import Classifier
from asc_pipeline.models.heads.detector import Detector
from asc_pipeline.models.heads.pooling import pool_features
from asc_pipeline.models.heads.rejection import UNFLAGGED, pool_and_concatenate
from asc_pipeline.models.heads.svm import LinearSvm
from asc_pipeline.models.heads.windows import select_window_features


def build_probability_graph(
    member_features: Mapping[str, PatchTensors], duration: GraphTensor, classifier: Classifier
) -> GraphTensor:
    """Return (class,) probabilities or, for events, (window, class). `duration` is in seconds.

    Raises:
        InputError: If the classifier decides by a vote.
    """
    xp = get_namespace(duration)
    if not classifier.fusion_head:
        if classifier.parts.rule != "softmax" or len(member_features) > 1:
            raise InputError("it decides by a vote, and only an SVM or one softmax is supported")
        ((name, head),) = classifier.softmax_heads.items()
        return xp.mean(head.predict_probabilities(member_features[name].values), axis=0)
    projected = [
        _project_member(member_features[name], duration, classifier, name)
        for name in classifier.projections
    ]
    fusion_head = _compress_fusion_head(xp, classifier.fusion_head)
    probabilities = fusion_head.predict_probabilities(xp.concat(projected, axis=1))
    return probabilities if classifier.parts.pooling.step else probabilities[0]


def build_flag_graph(
    member_features: Mapping[str, PatchTensors],
    statistics: GraphTensor,
    duration: GraphTensor,
    classifier: Classifier,
) -> GraphTensor:
    """Return the scalar flag code, given (3,) signal `statistics` and `duration` in seconds."""
    xp = get_namespace(duration)
    if not (model := classifier.rejection_model):
        return xp.asarray(UNFLAGGED)
    features = pool_and_concatenate(
        [timing.unstack_steps(member_features[name].values)]
        for name, timing in classifier.timings.items()
    )
    model = replace(model, reference_points=_store_as_float16(xp, model.reference_points))
    return model.predict_flags(features, statistics[None], duration[None])[0]


def _project_member(
    features: PatchTensors, duration: GraphTensor, classifier: Classifier, name: str
) -> GraphTensor:
    """Return the (window, component) projection of the member `name`."""
    xp = get_namespace(duration)
    pooling, projection = classifier.parts.pooling, classifier.projections[name]
    if pooling.step:
        vectors = select_window_features(
            features.values,
            _compute_window_centers(duration, pooling.step),
            features.offsets,
            classifier.timings[name],
            signed_root=pooling.root,
        )
    else:
        patch_count = int(projection.patch_count[0])
        vectors = pool_features(features.values, pooling, patch_count=patch_count)[None]
    if projection.components is not None:
        projection = replace(projection, components=_store_as_float16(xp, projection.components))
    return projection.project_features(vectors)


def _compute_window_centers(duration: GraphTensor, step: float) -> GraphTensor:
    """Return the midpoints of `compute_window_spans`, for a duration known only at run time."""
    xp = get_namespace(duration)
    window_count = xp.maximum(xp.round(duration / float(step)), 1.0)
    window_indices = xp.astype(xp.arange(xp.astype(window_count, xp.int64)), xp.float32)
    return (window_indices + 0.5) * (duration / window_count)


def _compress_fusion_head(xp: GraphNamespace, head: LinearSvm | Detector) -> LinearSvm | Detector:
    """Return `head` with its largest matrix as a float16 constant of the graph."""
    if isinstance(head, LinearSvm):
        scale = abs(head.weights).max() or np.float32(1)  # Keeps the weights in float16's range.
        return replace(head, weights=_store_as_float16(xp, head.weights / scale) * scale)
    if head.landmarks is None:
        return head
    return replace(head, landmarks=_store_as_float16(xp, head.landmarks))


def _store_as_float16(xp: GraphNamespace, matrix: FloatArray) -> Array:
    """Return a float32 tensor of `matrix`, which the file stores in float16."""
    return xp.astype(matrix.astype(np.float16), xp.float32)
