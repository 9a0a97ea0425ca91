"""Softmax outputs, and votes among patches or networks."""

import numpy as np

from asc_pipeline.models.heads.array_namespace import Array, FloatArray, get_namespace


def compute_softmax(logits: Array) -> Array:
    """Return the softmax of `logits` along the last axis."""
    xp = get_namespace(logits)
    exponentials = xp.exp(xp.astype(logits, xp.float64) - xp.max(logits, axis=-1, keepdims=True))
    return exponentials / xp.sum(exponentials, axis=-1, keepdims=True)


def count_votes(probabilities: FloatArray) -> FloatArray:
    """Count each class's votes, given (voter, class) `probabilities`."""
    return np.bincount(probabilities.argmax(1), minlength=probabilities.shape[1]).astype(float)


def compute_vote_fractions(probabilities: FloatArray) -> FloatArray:
    """Return each class's fraction of the votes, given (voter, class) `probabilities`.

    The mean probability counts as one more voter, so it only breaks ties.
    """
    return (count_votes(probabilities) + probabilities.mean(0)) / (len(probabilities) + 1)
