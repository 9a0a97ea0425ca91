"""The serialised form of the heads' fitted parameters."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from asc_pipeline.models.heads.detector import Detector
from asc_pipeline.models.heads.projection import Projection
from asc_pipeline.models.heads.rejection import RejectionModel
from asc_pipeline.models.heads.svm import LinearSvm

type Head = Projection | LinearSvm | Detector | RejectionModel
type Tensors = Mapping[str, NDArray[Any]]

# Field name to tensor name. Stores and exported models hold the tensor names: never change one.
TENSOR_NAMES: dict[type, dict[str, str]] = {
    Projection: {
        "patch_count": "count",
        "mean": "mean",
        "scale": "scale",
        "components": "components",
    },
    LinearSvm: {
        "weights": "weights",
        "bias": "bias",
        "inverse_temperature": "sharpness",
        "class_pairs": "pairs",
    },
    Detector: {
        "weights": "weights",
        "bias": "bias",
        "calibration_weights": "mixing",
        "slopes": "slopes",
        "offsets": "offsets",
        "thresholds": "thresholds",
        "precisions": "precisions",
        "landmarks": "landmarks",
        "precision_bounds": "precision_bounds",
    },
    RejectionModel: {
        "enabled_flags": "heeded",
        "distance_threshold": "cut",
        "mean": "mean",
        "scale": "scale",
        "components": "components",
        "reference_points": "points",
        "squared_norms": "energies",
    },
}


def serialize_head(head: Head) -> dict[str, NDArray[Any]]:
    """Return the tensors of `head` by stored name, omitting fields that are None."""
    return {
        tensor_name: tensor
        for field_name, tensor_name in TENSOR_NAMES[type(head)].items()
        if (tensor := getattr(head, field_name)) is not None
    }


def deserialize_head[H: Head](head_type: type[H], tensors: Tensors) -> H:
    """Build a `head_type` from the `tensors` that `serialize_head` returned."""
    field_names = {tensor: field for field, tensor in TENSOR_NAMES[head_type].items()}
    fields: dict[str, Any] = {field_names[name]: tensor for name, tensor in tensors.items()}
    return head_type(**fields)


def deserialize_fusion_head(tensors: Tensors) -> LinearSvm | Detector:
    """Build the SVM or the detector that `tensors` hold. Both are stored in the stage `svm`."""
    if TENSOR_NAMES[Detector]["calibration_weights"] in tensors:
        return deserialize_head(Detector, tensors)
    return deserialize_head(LinearSvm, tensors)
