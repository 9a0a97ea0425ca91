"""Predict events: runs of consecutive windows in which a class reaches its threshold."""

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.models.postprocessing.thresholds import ClassThresholds
from asc_pipeline.models.postprocessing.timeline import Timeline, create_prediction
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.predictions import Prediction


def decode_events(clip: Clip, timeline: Timeline, thresholds: ClassThresholds) -> list[Prediction]:
    """Return a prediction for each event, and one with no label for each flagged time range.

    They are sorted by start and end. Each has the maximum probabilities of its windows.
    """

    def create_run_prediction(
        first_window: int, stop_window: int, class_index: int | None, flag_code: int
    ) -> Prediction:
        return create_prediction(
            clip,
            (float(timeline.times[first_window, 0]), float(timeline.times[stop_window - 1, 1])),
            thresholds.classes,
            timeline.probabilities[first_window:stop_window].max(axis=0),
            flag_code=flag_code,
            class_index=class_index,
        )

    is_active = (timeline.probabilities >= thresholds.values) & (timeline.flag_codes == 0)[:, None]
    is_active[1:-1] |= is_active[:-2] & is_active[2:]  # A one-window gap does not split an event.
    predictions = [
        create_run_prediction(*window_range, class_index=class_index, flag_code=0)
        for class_index, is_class_active in enumerate(is_active.T)
        for window_range in find_true_runs(is_class_active)
    ]
    for flag_code in set(timeline.flag_codes.tolist()) - {0}:
        predictions += [
            create_run_prediction(*window_range, class_index=None, flag_code=flag_code)
            for window_range in find_true_runs(timeline.flag_codes == flag_code)
        ]
    return sorted(predictions, key=lambda prediction: (prediction.start, prediction.end))


def find_true_runs(mask: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """Return the start index and the exclusive stop index of each run of True in `mask`."""
    edge_indices = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edge_indices[::2], edge_indices[1::2], strict=True))
