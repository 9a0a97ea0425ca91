"""Metrics of single-label classification."""

import numpy as np
import pytest
from sklearn import metrics

from asc_pipeline.models.metrics.classification import score_predictions


def test_score_predictions_matches_scikit_learn():
    rng, classes = np.random.default_rng(0), np.array(list("abc"))
    labels = rng.choice(classes, 200, p=[0.6, 0.3, 0.1])
    probabilities = rng.dirichlet([1, 1, 1], 200)
    predicted = classes[probabilities.argmax(axis=1)]

    scores = score_predictions(
        labels,
        probabilities,
        classes=list("abc"),
        groups=list(range(200)),
        breakdowns={"sensor": ["x"] * 50 + ["y"] * 150},
    )

    expected_macro_accuracy = metrics.balanced_accuracy_score(labels, predicted)
    assert scores.macro_accuracy == pytest.approx(expected_macro_accuracy)
    assert scores.macro_f1 == pytest.approx(metrics.f1_score(labels, predicted, average="macro"))
    assert scores.log_loss == pytest.approx(metrics.log_loss(labels, probabilities))
    assert scores.confusion == metrics.confusion_matrix(labels, predicted).tolist()
    assert scores.by["sensor"]["x"].accuracy == (labels == predicted)[:50].mean()


def test_score_predictions_calibration_error_is_mean_gap_between_confidence_and_accuracy():
    probabilities = np.array([[0.95, 0.05]] * 2 + [[0.65, 0.35]] * 2)
    scores = score_predictions(
        list("abaa"), probabilities, classes=list("ab"), groups=list("wxyz"), breakdowns={}
    )
    assert scores.calibration_error == pytest.approx((0.45 + 0.35) / 2)
