"""Aggregate and plot a batch directory."""
