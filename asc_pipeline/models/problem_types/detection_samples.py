"""Pair a detector's output with the labels of test clips, as rows that can be scored."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.datasets.splits.targets import find_known_classes
from asc_pipeline.models.metrics.detection import DetectionSamples, score_detections
from asc_pipeline.models.postprocessing.events import decode_events
from asc_pipeline.models.postprocessing.tags import pool_by_maximum
from asc_pipeline.models.postprocessing.thresholds import ClassThresholds
from asc_pipeline.models.postprocessing.timeline import Timeline
from asc_pipeline.schemas.clips import Clip, Event
from asc_pipeline.schemas.scores import DetectionScores

SampleBuilder = Callable[[Clip, Timeline, ClassThresholds], DetectionSamples]


def score_timelines(
    build_samples: SampleBuilder,
    clips: Sequence[Clip],
    timelines: Sequence[Timeline],
    thresholds: ClassThresholds,
    breakdown_columns: Sequence[str],
) -> DetectionScores:
    """Score one model on `clips`, over its classes and any others that the clips have."""
    unknown_classes = {label for clip in clips for label in clip.classes} - set(thresholds.classes)
    classes = [*thresholds.classes, *sorted(unknown_classes)]
    samples = collect_samples(build_samples, clips, timelines, thresholds, classes)
    return score_detections(samples, classes, breakdown_columns)


def collect_samples(
    build_samples: SampleBuilder,
    clips: Sequence[Clip],
    timelines: Sequence[Timeline],
    thresholds: ClassThresholds,
    classes: Sequence[str],
) -> DetectionSamples:
    """Return the samples of all `clips`, with a column for each of `classes`.

    `classes` is a superset of the model's. A class that the model lacks has probability 0 and
    threshold NaN, so it is never detected.
    """
    model_columns = [classes.index(class_name) for class_name in thresholds.classes]
    threshold_values = np.full(len(classes), np.nan)
    threshold_values[model_columns] = thresholds.values
    padded_thresholds = ClassThresholds(classes, threshold_values)
    clip_samples = []
    for clip, timeline in zip(clips, timelines, strict=True):
        probabilities = np.zeros((len(timeline.times), len(classes)), np.float32)
        probabilities[:, model_columns] = timeline.probabilities
        padded_timeline = timeline._replace(probabilities=probabilities)
        clip_samples.append(build_samples(clip, padded_timeline, padded_thresholds))
    return DetectionSamples.concatenate_samples(clip_samples)


def build_clip_sample(
    clip: Clip, timeline: Timeline, thresholds: ClassThresholds
) -> DetectionSamples:
    """Return one row, with the clip's true and predicted tags."""
    probabilities, flag_code = pool_by_maximum(timeline)
    is_detected = (probabilities >= thresholds.values) & (not flag_code)
    return DetectionSamples(
        clips=[clip],
        targets=np.array([[class_name in clip.classes for class_name in thresholds.classes]]),
        probabilities=probabilities[None],
        decisions=is_detected[None],
        flag_codes=np.array([flag_code]),
        thresholds=thresholds.values[None],
        is_annotated=find_known_classes(clip, [(0, 1)], thresholds.classes),
    )


def build_second_samples(
    clip: Clip, timeline: Timeline, thresholds: ClassThresholds
) -> DetectionSamples:
    """Return a row for each annotated second, aligned to the file's start as in sed_eval."""
    classes = thresholds.classes
    second_range = range(math.floor(timeline.times[0, 0]), math.ceil(timeline.times[-1, 1]))
    start_seconds = np.arange(second_range.start, second_range.stop)
    intervals_in_clip = np.column_stack([start_seconds, start_seconds + 1]) - (clip.start or 0)
    is_annotated = find_known_classes(clip, intervals_in_clip, classes)
    is_scored = is_annotated.any(axis=1)

    true_events = clip.events or ()
    predicted_events = [
        Event(prediction.start or 0, prediction.end or 0, prediction.label)
        for prediction in decode_events(clip, timeline, thresholds)
        if prediction.label
    ]
    targets = _build_event_roll(true_events, classes, second_range) & is_annotated
    decisions = _build_event_roll(predicted_events, classes, second_range)
    false_alarms = _count_false_alarms(true_events, predicted_events, classes, second_range)

    # A second's probability is the maximum over the windows whose centres it contains.
    window_centres = timeline.times.mean(axis=1)
    first_windows = np.searchsorted(window_centres, start_seconds).clip(max=len(window_centres) - 1)
    return DetectionSamples(
        clips=[clip] * int(is_scored.sum()),
        targets=targets[is_scored],
        probabilities=np.maximum.reduceat(timeline.probabilities, first_windows)[is_scored],
        decisions=decisions[is_scored],
        flag_codes=timeline.flag_codes[first_windows][is_scored],
        thresholds=thresholds.values[None],
        is_annotated=is_annotated[is_scored],
        false_alarm_counts=(false_alarms * is_annotated)[is_scored],
        start_seconds=start_seconds[is_scored],
    )


def _build_event_roll(
    events: Iterable[Event], classes: Sequence[str], second_range: range
) -> NDArray[np.bool_]:
    """Return whether an event overlaps each second, shape (second, class)."""
    event_roll = np.zeros((len(second_range), len(classes)), bool)
    class_indices = {class_name: index for index, class_name in enumerate(classes)}
    for start, end, label in events:
        if label in class_indices:
            first_row = math.floor(start) - second_range.start
            stop_row = max(first_row + 1, math.ceil(end) - second_range.start)
            event_roll[max(0, first_row) : max(0, stop_row), class_indices[label]] = True
    return event_roll


def _count_false_alarms(
    true_events: Sequence[Event],
    predicted_events: Sequence[Event],
    classes: Sequence[str],
    second_range: range,
) -> NDArray[np.int32]:
    """Count the events that overlap no true event of their class, by (onset second, class)."""
    false_alarm_counts = np.zeros((len(second_range), len(classes)), np.int32)
    for class_index, class_name in enumerate(classes):
        true_ranges = [event[:2] for event in true_events if event.label == class_name]
        true_starts, true_ends = np.array(true_ranges).reshape(-1, 2).T
        for start, end, label in predicted_events:
            if label == class_name and not ((true_starts <= end) & (true_ends >= start)).any():
                false_alarm_counts[int(start) - second_range.start, class_index] += 1
    return false_alarm_counts
