"""The contract that every registered problem type satisfies."""

from typing import get_args

import numpy as np
import pytest

from asc_pipeline import InputError
from asc_pipeline.models.postprocessing.thresholds import ClassThresholds
from asc_pipeline.models.postprocessing.timeline import Timeline
from asc_pipeline.models.problem_types import PROBLEM_TYPES, DetectionProblemType, get_problem_type
from asc_pipeline.schemas.base import Task
from asc_pipeline.schemas.clips import Clip, FileInfo

CLIP = Clip("a.wav", FileInfo("", 0, "", 0))
THRESHOLDS = ClassThresholds(["frog", "owl"], np.full(2, 0.5))
TIMES = np.array([[0.0, 1], [1, 2]])
PROBABILITIES = np.array([[0.1, 0.9], [0.4, 0.6]])


def test_registry_has_every_task():
    assert tuple(PROBLEM_TYPES) == get_args(Task)


def test_get_problem_type_rejects_unknown_task():
    with pytest.raises(InputError, match="task"):
        get_problem_type("regression")


@pytest.mark.parametrize("task", PROBLEM_TYPES)
def test_multi_label_problem_types_build_detection_samples(task):
    problem_type = get_problem_type(task)
    assert problem_type.is_multi_label == isinstance(problem_type, DetectionProblemType)


@pytest.mark.parametrize("task", PROBLEM_TYPES)
def test_decode_predictions_has_times_only_if_timed(task):
    problem_type = get_problem_type(task)
    timeline = Timeline(TIMES, PROBABILITIES, np.zeros(2, np.int8))
    (prediction,) = problem_type.decode_predictions(CLIP, timeline, THRESHOLDS, per_segment=False)
    expected_times = (0, 2) if problem_type.is_timed else (None, None)
    assert (prediction.label, prediction.start, prediction.end) == ("owl", *expected_times)


@pytest.mark.parametrize("task", PROBLEM_TYPES)
def test_decode_predictions_gives_flagged_audio_no_label(task):
    timeline = Timeline(TIMES, PROBABILITIES, np.ones(2, np.int8))
    (prediction,) = get_problem_type(task).decode_predictions(
        CLIP, timeline, THRESHOLDS, per_segment=False
    )
    assert (prediction.label, prediction.flag) == (None, "silent")
