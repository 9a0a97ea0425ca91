"""Tests of the rows that calibrate a detector."""

import numpy as np
import pytest

from asc_pipeline.models.heads.calibration_sets import index_seconds


@pytest.mark.parametrize("windows_per_second", [2, 4, 10, 20])
def test_index_seconds_groups_whole_seconds_at_any_step(windows_per_second):
    edges = np.arange(3 * windows_per_second + 1) * (1 / windows_per_second)
    time_ranges = np.column_stack([edges[:-1], edges[1:]])
    indices = index_seconds(time_ranges, np.zeros(len(time_ranges), int))
    assert indices.tolist() == np.repeat([0, 1, 2], windows_per_second).tolist()


def test_index_seconds_skips_an_index_at_a_gap_and_between_clips():
    time_ranges = np.array([[0, 1], [1, 2], [5, 6], [5, 6]])
    assert index_seconds(time_ranges, np.array([0, 0, 0, 1])).tolist() == [0, 1, 3, 5]
