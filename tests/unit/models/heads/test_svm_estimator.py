"""Tests of the SVM's solvers against scikit-learn's, and of its calibration."""

import numpy as np
import pytest
from scipy.optimize import OptimizeResult
from sklearn.svm import SVC, LinearSVC

from asc_pipeline.errors import AscError
from asc_pipeline.models.heads import svm_solvers
from asc_pipeline.models.heads.svm_estimator import Holdout, SvmEstimator


def generate_blobs(labels, feature_count=10, spread=1.0, seed=0):
    centers = np.random.default_rng(99).normal(0, spread, (labels.max() + 1, feature_count))
    return np.random.default_rng(seed).normal(centers[labels]).astype(np.float32)


@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize("balanced", [False, True])
def test_fit_with_scheme_pairs_equals_svc(class_count, balanced):
    labels = np.arange(200) % (class_count + 2) % class_count
    features, test_features = generate_blobs(labels), generate_blobs(labels, seed=1)
    estimator = SvmEstimator(balanced=balanced).fit(features, labels)
    svc = SVC(kernel="linear", class_weight="balanced" if balanced else None).fit(features, labels)
    svm = estimator.svm_
    np.testing.assert_allclose(abs(svm.weights), abs(svc.coef_), atol=0.01)
    winners = np.where(svm.compute_margins(test_features) > 0, *svm.class_pairs)
    vote_counts = np.sort([np.bincount(row, minlength=class_count) for row in winners])
    is_decided = vote_counts[:, -1] > vote_counts[:, -2]  # libsvm gives a tie to the first class.
    assert is_decided.mean() > 0.9
    assert (estimator.predict(test_features) == svc.predict(test_features))[is_decided].all()


@pytest.mark.parametrize(("row_count", "feature_count"), [(3000, 10), (80, 60), (900, 500)])
def test_fit_with_scheme_rest_equals_linear_svc(row_count, feature_count):
    labels = np.arange(row_count) % 4
    features = generate_blobs(labels, feature_count, spread=0.5)
    svm = SvmEstimator(scheme="rest").fit(features, labels).svm_
    np.testing.assert_allclose(svm.weights, LinearSVC().fit(features, labels).coef_, atol=0.01)


def test_fit_without_convergence_raises(monkeypatch):
    def return_initial_point(objective, initial_parameters, **options):
        gradient = objective(initial_parameters)[1]
        return OptimizeResult(x=initial_parameters, success=False, status=1, jac=gradient)

    monkeypatch.setattr(svm_solvers, "minimize", return_initial_point)
    labels = np.arange(300) % 2
    with pytest.raises(AscError, match="did not converge at svm.c"):
        SvmEstimator(scheme="rest").fit(generate_blobs(labels), labels)


@pytest.mark.parametrize("scheme", ["pairs", "rest"])
def test_fit_with_holdouts_matches_confidence_to_accuracy(scheme):
    labels, fold_indices = np.arange(600) % 4, np.arange(600) // 120
    holdouts = [Holdout(fold_indices != index, fold_indices == index) for index in range(5)]
    estimator = SvmEstimator(scheme=scheme)
    estimator.fit(generate_blobs(labels, 100, 0.15), labels, holdouts=holdouts)
    test_labels = np.tile(labels, 5)
    probabilities = estimator.predict_proba(generate_blobs(test_labels, 100, 0.15, seed=1))
    accuracy = (probabilities.argmax(1) == test_labels).mean()
    assert estimator.calibration_count_ == 600
    assert probabilities.max(1).mean() == pytest.approx(accuracy, abs=0.06)


@pytest.mark.parametrize("scheme", ["pairs", "rest"])
def test_fit_with_balanced_classes_raises_the_recall_of_a_rare_class(scheme):
    labels = (np.arange(1000) < 30).astype(int)
    features = generate_blobs(labels, spread=0.4)
    rare_features = generate_blobs(np.ones(500, int), spread=0.4, seed=1)

    def compute_recall(balanced):
        estimator = SvmEstimator(scheme=scheme, balanced=balanced).fit(features, labels)
        return estimator.predict(rare_features).mean()

    assert compute_recall(True) > max(0.6, compute_recall(False) + 0.3)
