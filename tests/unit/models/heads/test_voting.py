"""Tests of votes among patches or networks."""

import numpy as np

from asc_pipeline.models.heads.voting import compute_vote_fractions


def test_compute_vote_fractions_breaks_a_tie_by_mean_probability():
    assert compute_vote_fractions(np.array([[0.6, 0.4], [0.1, 0.9]])).argmax() == 1


def test_compute_vote_fractions_ranks_votes_above_mean_probability():
    assert compute_vote_fractions(np.array([[0.6, 0.4], [0.6, 0.4], [0.0, 1.0]])).argmax() == 0
