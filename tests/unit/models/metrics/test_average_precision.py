"""The paired test of mean average precision."""

import numpy as np

from asc_pipeline.models.metrics.average_precision import compare_average_precision


def test_compare_average_precision_with_one_group_is_not_significant():
    targets = np.arange(100)[:, None] % 2 == 0
    comparison = compare_average_precision(
        targets, np.full((100, 1), 0.5), 0.9 * targets, ["a"] * 100
    )
    assert (comparison.significant, comparison.interval) == (False, (-1, 1))
