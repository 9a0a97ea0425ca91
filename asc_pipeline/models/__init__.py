"""Backbones, heads, training, postprocessing and metrics."""
