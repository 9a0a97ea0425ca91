"""Confusions between tags or event classes."""

import numpy as np

from asc_pipeline.models.metrics.confusions import count_confusions


def test_count_confusions_pairs_false_negatives_with_false_positives():
    targets = np.array([[1, 0, 0], [1, 0, 0], [0, 1, 0], [1, 0, 0], [0, 0, 1]], bool)
    decisions = np.array([[0, 1, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 0, 0]], bool)
    confusions = count_confusions(targets, decisions, ["owl", "dove", "frog"])
    assert [(pair.missed, pair.detected, pair.count) for pair in confusions] == [
        ("owl", "dove", 2),
        ("dove", "frog", 1),
    ]
