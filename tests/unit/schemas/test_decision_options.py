"""Normalisation and validation of the options that turn probabilities into labels."""

import math

import pytest

from asc_pipeline import InputError
from asc_pipeline.schemas.decision_options import DecisionOptions


@pytest.mark.parametrize(
    ("thresholds", "expected"),
    [(0.6, ["0.6"]), ({"owl": 0.8}, ["owl=0.8"]), (("0.6",), ["0.6"]), ((), None), (None, None)],
)
def test_from_arguments_normalizes_thresholds_to_strings(thresholds, expected):
    assert DecisionOptions.from_arguments(thresholds=thresholds).thresholds == expected


@pytest.mark.parametrize("value", [-0.1, 1.1, math.nan])
def test_from_arguments_rejects_precision_outside_unit_interval(value):
    with pytest.raises(InputError, match="precision"):
        DecisionOptions.from_arguments(precision=value)
