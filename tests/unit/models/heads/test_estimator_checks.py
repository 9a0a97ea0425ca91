"""Every head's estimator passes scikit-learn's estimator checks."""

import pytest
from sklearn.utils.estimator_checks import check_estimator

from asc_pipeline.models.heads.detector_estimator import DetectorEstimator
from asc_pipeline.models.heads.projection_estimator import ProjectionEstimator
from asc_pipeline.models.heads.rejection_estimator import RejectionEstimator
from asc_pipeline.models.heads.svm_estimator import SvmEstimator

# scikit-learn exempts its own `SVC` and `LinearSVC` from this check too.
ITERATIVE_SOLVER_EXEMPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": "The solver's tolerance exceeds the check's."
}


@pytest.mark.parametrize(
    ("estimator", "exemptions"),
    [
        (ProjectionEstimator(standardize=True), {}),
        (SvmEstimator(scheme="rest", loss="squares"), {}),
        (SvmEstimator(scheme="pairs"), ITERATIVE_SOLVER_EXEMPTIONS),
        (SvmEstimator(scheme="rest"), ITERATIVE_SOLVER_EXEMPTIONS),
        (DetectorEstimator(), {}),
        (RejectionEstimator(), {}),
    ],
    ids=["projection", "svm-squares", "svm-pairs", "svm-rest", "detector", "rejection"],
)
def test_estimator_passes_scikit_learn_checks(estimator, exemptions):
    results = check_estimator(
        estimator, expected_failed_checks=exemptions, on_skip=None, on_fail=None
    )
    failures = {
        result["check_name"]: result["exception"]
        for result in results
        if result["status"] == "failed"
    }
    assert not failures
