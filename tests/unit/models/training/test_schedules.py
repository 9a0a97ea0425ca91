"""Tests of the learning rate schedules."""

import pytest

from asc_pipeline.models.training.schedules import compute_learning_rate
from asc_pipeline.schemas.networks import TrainingConfig


def test_compute_learning_rate_halves_peak_at_each_restart():
    config = TrainingConfig(schedule="restarts", learning_rate=1e-4, restart_epochs=20)
    rates = [compute_learning_rate(config, epoch) / 1e-4 for epoch in (0, 5, 10, 20, 30, 40, 60)]
    assert rates == pytest.approx([1, 0.853553, 0.5, 0.5, 0.25, 0.25, 0.125])
