"""The selection of thresholds for a requested precision."""

import numpy as np
import pytest

from asc_pipeline import InputError
from asc_pipeline.models.heads.detector import CANDIDATE_THRESHOLDS, Detector
from asc_pipeline.models.postprocessing.thresholds import resolve_thresholds
from asc_pipeline.schemas.decision_options import DecisionOptions


def resolve_for_detector(precisions, bounds, **options):
    thresholds, unused_weights = np.float32([0.45, 0.45]), [np.zeros(0)] * 5
    detector = Detector(
        *unused_weights, thresholds, np.float32(precisions), precision_bounds=bounds
    )
    return resolve_thresholds(["frog", "owl"], detector, DecisionOptions.from_arguments(**options))


def test_resolve_thresholds_selects_the_lowest_threshold_whose_bound_reaches_the_precision():
    thresholds, diagnostics = resolve_for_detector(
        np.ones((2, 99)),
        np.array([CANDIDATE_THRESHOLDS, CANDIDATE_THRESHOLDS + 0.105]),
        precision=0.8,
    )
    assert (thresholds.tolist(), diagnostics) == ([0.8, 0.7], [])


@pytest.mark.parametrize("bounds", [np.full((2, 99), 0.96), None], ids=["current", "0.2.0"])
def test_resolve_thresholds_never_goes_below_the_fitted_threshold(bounds):
    thresholds, _ = resolve_for_detector(np.full((2, 99), 499 / 511), bounds, precision=0.95)
    assert thresholds.tolist() == [0.45, 0.45]


@pytest.mark.parametrize("bounds", [np.full((2, 99), 0.8), None], ids=["current", "0.2.0"])
def test_resolve_thresholds_rejects_a_precision_that_no_class_supports(bounds):
    with pytest.raises(InputError, match=r"precision=0\.95"):
        resolve_for_detector(np.full((2, 99), 24 / 25), bounds, precision=0.95)


def test_resolve_thresholds_reports_and_disables_an_unsupported_class():
    bounds = np.array([[0.97] * 99, [0.75] * 99])
    thresholds, (diagnostic,) = resolve_for_detector(np.ones((2, 99)), bounds, precision=0.95)
    assert thresholds.tolist() == [0.45, np.inf]
    assert "owl (up to 75%)" in diagnostic
    assert diagnostic.code == "unsupported-precision"


def test_resolve_thresholds_prefers_an_explicit_threshold_to_an_unsupported_precision():
    thresholds, _ = resolve_for_detector(
        np.ones((2, 99)), np.zeros((2, 99)), precision=0.95, thresholds=0.3
    )
    assert thresholds.tolist() == [0.3, 0.3]
