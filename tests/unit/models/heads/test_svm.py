"""Tests of the SVM's probabilities."""

import numpy as np

from asc_pipeline.models.heads.svm import compute_probabilities
from asc_pipeline.models.heads.voting import compute_softmax


def test_compute_probabilities_of_score_differences_is_a_softmax():
    scores, class_pairs = np.array([[0.3, -1, 2, 0]]), np.array(np.triu_indices(4, 1))
    logits = scores[:, class_pairs[0]] - scores[:, class_pairs[1]]
    np.testing.assert_allclose(compute_probabilities(logits, class_pairs), compute_softmax(scores))
