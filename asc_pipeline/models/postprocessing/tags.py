"""Predict tags: every class that reaches its threshold."""

import numpy as np

from asc_pipeline.models.heads.rejection import ClipDecision
from asc_pipeline.models.postprocessing.thresholds import ClassThresholds
from asc_pipeline.models.postprocessing.timeline import Timeline, TimeRange, create_prediction
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.predictions import Prediction


def pool_by_maximum(timeline: Timeline) -> ClipDecision:
    """Return each class's maximum probability over the segments that are not flagged.

    If every segment is flagged, all are pooled and the clip gets the most frequent flag.
    """
    if timeline.flag_codes.all():
        most_frequent_code = int(np.bincount(timeline.flag_codes).argmax())
        return ClipDecision(timeline.probabilities.max(axis=0), most_frequent_code)
    return ClipDecision(timeline.probabilities[timeline.flag_codes == 0].max(axis=0), 0)


def create_tag_prediction(
    clip: Clip, time_range: TimeRange, decision: ClipDecision, thresholds: ClassThresholds
) -> Prediction:
    """Return a prediction whose `labels` are the detected classes, the most probable first."""
    probabilities, flag_code = decision
    is_detected = (probabilities >= thresholds.values) & (not flag_code)
    class_indices = np.flatnonzero(is_detected).tolist()
    class_indices.sort(key=lambda index: -probabilities[index])
    labels = [thresholds.classes[index] for index in class_indices]
    prediction = create_prediction(
        clip,
        time_range,
        thresholds.classes,
        probabilities,
        flag_code=flag_code,
        class_index=class_indices[0] if class_indices else None,
    )
    return prediction.model_copy(update={"label": labels[0] if labels else None, "labels": labels})
