"""Drift in synthetic features, which have a daily cycle."""

import numpy as np
import pandas
import pytest

from asc_pipeline.analysis.health.drift import compute_whitening_matrix, detect_drift
from asc_pipeline.analysis.health.sampling import SegmentSample

DAY_COUNT, WIDTH = 28, 16
TIMES = pandas.date_range("2024-06-03", periods=24 * DAY_COUNT, freq="h")
DAYS = np.arange(len(TIMES)) // 24
IS_NIGHT = TIMES.hour < 6


def find_drift(feature_shifts=0, level_shifts=0, is_recorded=slice(None)):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(len(TIMES), WIDTH)) + (5 * IS_NIGHT + feature_shifts)[:, None]
    levels = rng.normal(-40, 3, len(TIMES)) - 20 * IS_NIGHT + level_shifts
    columns = TIMES, DAY_COUNT - 1 - DAYS, levels, vectors, np.zeros(len(TIMES))
    sample = SegmentSample(*(column[is_recorded] for column in columns))
    return detect_drift(sample, compute_whitening_matrix([sample]))


@pytest.mark.parametrize("onset_index", [24 * 6 + 7, 24 * 26])
def test_lasting_shift_is_found_with_its_onset(onset_index):
    drift = find_drift(6.0 * (np.arange(len(TIMES)) >= onset_index))
    assert (drift.quantity, drift.since) == ("features", TIMES[onset_index])


def test_level_change_is_reported_in_decibels():
    drift = find_drift(level_shifts=-15 * (DAYS >= 20))
    assert (drift.quantity, drift.change) == ("level", pytest.approx(-15, abs=2))


@pytest.mark.parametrize(
    "is_shifted",
    [
        pytest.param(DAYS < 0, id="no change"),
        pytest.param(DAYS == DAY_COUNT - 1, id="one day"),
        pytest.param(np.roll(DAYS == DAY_COUNT - 1, -12), id="one day across a boundary"),
        pytest.param((DAYS > 15) & (DAYS < 25), id="repaired"),
        pytest.param(TIMES.day_of_week >= 5, id="weekends"),
    ],
)
def test_transient_or_weekly_shift_is_not_drift(is_shifted):
    assert find_drift(6.0 * is_shifted) is None


def test_change_of_schedule_is_not_drift():
    assert find_drift(is_recorded=(DAYS < 20) | IS_NIGHT) is None
