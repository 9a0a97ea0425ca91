"""Metrics of classification and detection, with their confidence intervals."""
