"""Predictions as tables and annotation files."""
