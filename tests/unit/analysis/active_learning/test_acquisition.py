"""The selection of segments to label."""

import numpy as np

from asc_pipeline.analysis.active_learning.acquisition import select_covering_points


def test_select_covering_points_covers_each_unlabelled_cluster_by_size():
    points = np.eye(4, dtype=np.float32).repeat([50, 20, 5, 2], 0)
    selected_indices = select_covering_points(points, np.ones(77, np.float32), points[:1], 3)
    assert points[selected_indices].argmax(1).tolist() == [1, 2, 3]
