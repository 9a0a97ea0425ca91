"""The scoring of tags and events, with incomplete labels and against sed_eval."""

import sys
import types

import numpy as np
import pytest

from asc_pipeline.models.postprocessing.thresholds import ClassThresholds
from asc_pipeline.models.postprocessing.timeline import Timeline
from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.schemas.clips import AnnotatedRange, Clip, Event, FileInfo

TAGGING, EVENT_DETECTION = get_problem_type("tags"), get_problem_type("events")
THRESHOLDS = ClassThresholds(["frog", "owl"], np.full(2, 0.5))


def build_clip(content_hash, **fields):
    return Clip(content_hash, FileInfo("", 0, "", 0), content_hash=content_hash, **fields)


def build_timeline(probabilities):
    starts = np.arange(len(probabilities), dtype=float)
    flag_codes = np.zeros(len(starts), np.int8)
    return Timeline(np.column_stack([starts, starts + 1]), np.float32(probabilities), flag_codes)


def test_compute_metrics_for_tags_ignores_detection_of_unannotated_class():
    clips = [
        build_clip("a", tags=("frog",)),
        build_clip("b", tags=("owl",), complete_for=("owl",)),
        build_clip("c", tags=()),
    ]
    timelines = [build_timeline([row]) for row in ([0.8, 0], [0.99, 0.8], [0, 0])]
    scores = TAGGING.compute_metrics(clips, timelines, THRESHOLDS, [])
    assert (scores.mean_average_precision, scores.f1, scores.interval) == (1, 1, (1, 1))
    assert np.isclose(scores.log_loss, -2 * np.log(0.8) / 5)


def test_compute_metrics_for_events_counts_false_alarms_per_annotated_hour():
    clip = build_clip(
        "a",
        events=(Event(0, 1, "frog"),),
        annotated=((0, 4),),
        partly_annotated=(AnnotatedRange(4, 8, ("owl",)),),
    )
    probabilities = np.zeros((10, 2))
    probabilities[[0, 6], 0] = probabilities[[5, 9], 1] = 0.9
    scores = EVENT_DETECTION.compute_metrics(
        [clip], [build_timeline(probabilities)], THRESHOLDS, []
    )
    frog, owl = scores.per_class.values()
    assert (frog.f1, frog.false_alarms_per_hour, owl.false_alarms_per_hour) == (1, 0, 3600 / 8)


def convert_to_sed_eval(events):
    return [dict(zip(("onset", "offset", "event_label"), event, strict=True)) for event in events]


@pytest.mark.parametrize("seed", range(3))
def test_compute_metrics_for_events_matches_sed_eval(seed, monkeypatch):
    monkeypatch.setitem(sys.modules, "pkg_resources", types.ModuleType("unused"))
    import sed_eval

    rng, classes = np.random.default_rng(seed), ["a", "b", "c"]
    thresholds = ClassThresholds(classes, np.full(3, 0.85))
    reference_metrics = sed_eval.sound_event.SegmentBasedMetrics(classes)
    window_times = np.column_stack([np.arange(80), np.arange(80) + 1]) / 4
    clips, timelines = [], []
    for content_hash in "xyz":
        true_events = tuple(
            Event(start, start + rng.uniform(0.1, 3), classes[index % 3])
            for index, start in enumerate(rng.uniform(0, 17, 9).round(2).tolist())
        )
        clip = build_clip(content_hash, events=true_events)
        timeline = Timeline(window_times, rng.random((80, 3)), np.zeros(80, np.int8))
        predictions = EVENT_DETECTION.decode_predictions(
            clip, timeline, thresholds, per_segment=False
        )
        predicted_events = [(event.start, event.end, event.label) for event in predictions]
        reference_metrics.evaluate(
            convert_to_sed_eval(true_events), convert_to_sed_eval(predicted_events)
        )
        clips.append(clip)
        timelines.append(timeline)

    scores = EVENT_DETECTION.compute_metrics(clips, timelines, thresholds, [])

    expected = reference_metrics.results()
    assert [scores.f1, scores.precision, scores.recall] == pytest.approx(
        list(expected["overall"]["f_measure"].values())
    )
    assert scores.macro_f1 == pytest.approx(
        expected["class_wise_average"]["f_measure"]["f_measure"]
    )
