"""Predict one label: the most probable class."""

from asc_pipeline.models.heads.rejection import ClipDecision
from asc_pipeline.models.postprocessing.thresholds import ClassThresholds
from asc_pipeline.models.postprocessing.timeline import TimeRange, create_prediction
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.predictions import Prediction


def create_class_prediction(
    clip: Clip, time_range: TimeRange, decision: ClipDecision, thresholds: ClassThresholds
) -> Prediction:
    """Return the most probable class, with no label if it is flagged or below its threshold."""
    probabilities, flag_code = decision
    prediction = create_prediction(
        clip, time_range, thresholds.classes, probabilities, flag_code=flag_code
    )
    if prediction.confidence >= thresholds.values[probabilities.argmax()]:
        return prediction
    return prediction.model_copy(update={"label": None})
