"""The training loop, its objectives and schedules, and super-classes."""
