"""Convert probabilities to predictions: thresholds, labels, tags and events."""
