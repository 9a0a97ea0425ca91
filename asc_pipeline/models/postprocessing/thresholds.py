"""Select each class's decision threshold, from the fitted ones and the user's options."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.datasets.labels import normalize_spelling
from asc_pipeline.errors import InputError
from asc_pipeline.formatting import format_names
from asc_pipeline.models.heads.detector import CANDIDATE_THRESHOLDS, Detector
from asc_pipeline.models.heads.precision_bounds import infer_precision_bounds
from asc_pipeline.schemas.decision_options import DecisionOptions, check_probability
from asc_pipeline.schemas.diagnostics import Diagnostic

MAX_LISTED_CLASS_COUNT = 20


class ClassThresholds(NamedTuple):
    """A model's classes, and the minimum probability at which each is predicted."""

    classes: Sequence[str]
    values: NDArray[np.floating]  # Shape (class,)


def resolve_thresholds(
    classes: Sequence[str], detector: Detector | None, options: DecisionOptions
) -> tuple[NDArray[np.floating], list[Diagnostic]]:
    """Return the threshold of each class, shape (class,), and any diagnostics.

    `options.thresholds` take precedence over `options.precision`, which takes precedence over the
    fitted thresholds. `options.min_confidence` is a lower bound on all of them.

    Args:
        classes: The model's classes.
        detector: The model's head, or None if it is an SVM, which has no fitted thresholds.
        options: The user's options.

    Raises:
        InputError: If an option is invalid for this model, or no class supports the precision.
    """
    explicit_thresholds = _parse_thresholds(options.thresholds or (), classes)
    check_probability("minimum confidence", options.min_confidence)
    check_probability("precision", options.precision)
    for threshold in explicit_thresholds.values():
        check_probability("threshold", threshold)

    diagnostics: list[Diagnostic] = []
    default_thresholds: NDArray[np.floating]
    if not detector:
        if explicit_thresholds or options.precision:
            raise InputError(
                "Thresholds are for tags and events. For classes, pass --min-confidence."
            )
        default_thresholds = np.zeros(len(classes))
    elif options.precision:
        default_thresholds, diagnostics = _select_for_precision(
            classes, detector, options.precision, explicit_thresholds
        )
    else:
        default_thresholds = round_thresholds(detector.thresholds)
    thresholds = [
        explicit_thresholds.get(class_name, default)
        for class_name, default in zip(classes, default_thresholds, strict=True)
    ]
    return np.maximum(thresholds, options.min_confidence or 0), diagnostics


def round_thresholds(stored_thresholds: NDArray[np.floating]) -> NDArray[np.float64]:
    """Convert a detector's float32 thresholds back to the multiples of 0.01 that were fitted."""
    return stored_thresholds.astype(float).round(2)


def _select_for_precision(
    classes: Sequence[str], detector: Detector, precision: float, exempt_classes: Collection[str]
) -> tuple[NDArray[np.floating], list[Diagnostic]]:
    """Return each class's lowest threshold that supports `precision`, or infinity if none does.

    The classes without one are reported, except for `exempt_classes`.
    """
    lower_bounds = _get_precision_bounds(detector)
    is_supported = lower_bounds >= precision
    has_threshold = is_supported.any(axis=1)
    thresholds = np.where(has_threshold, CANDIDATE_THRESHOLDS[is_supported.argmax(axis=1)], np.inf)
    max_precisions = {
        class_name: float(lower_bounds[index].max())
        for index, class_name in enumerate(classes)
        if not has_threshold[index] and class_name not in exempt_classes
    }
    if not max_precisions:
        return thresholds, []

    descriptions = [
        f"{class_name} (up to {math.floor(100 * max_precision)}%)"
        for class_name, max_precision in max_precisions.items()
    ]
    problem = (
        f"The held-out training audio does not support precision={precision:g} with 95% "
        f"confidence for {format_names(descriptions, MAX_LISTED_CLASS_COUNT)}."
    )
    remedy = "Lower --precision, pass --threshold, or label more audio with and without them."
    if detector.precision_bounds is None:
        remedy += " This model did not store its counts: running it again may support more."
    if len(max_precisions) == len(classes):
        raise InputError(f"{problem} {remedy}")
    diagnostic = Diagnostic(
        "unsupported-precision",
        f"{problem} These classes are left out. {remedy}",
        precision=precision,
        max_precisions=max_precisions,
    )
    return thresholds, [diagnostic]


def _get_precision_bounds(detector: Detector) -> NDArray[np.floating]:
    """Return lower bounds on precision, shape (class, candidate); 0 below the fitted threshold."""
    lower_bounds: NDArray[np.floating] | None = detector.precision_bounds
    if lower_bounds is None:
        lower_bounds = infer_precision_bounds(detector.precisions)
    is_allowed = round_thresholds(detector.thresholds)[:, None] <= CANDIDATE_THRESHOLDS
    return np.where(is_allowed, lower_bounds, 0)


def _parse_thresholds(assignments: Sequence[str], classes: Sequence[str]) -> dict[str, float]:
    """Parse strings such as `0.6`, for all classes, and `owl=0.8` into a threshold by class."""
    classes_by_spelling = {normalize_spelling(class_name): class_name for class_name in classes}
    thresholds: dict[str, float] = {}
    # A value without a name sorts first, so that a named class overrides it.
    for name, _, value in sorted(assignment.rpartition("=") for assignment in assignments):
        if name and normalize_spelling(name) not in classes_by_spelling:
            raise InputError(
                f"The model has no class {name!r}. "
                f"It has {format_names(classes, MAX_LISTED_CLASS_COUNT)}."
            )
        try:
            threshold = float(value)
        except ValueError:
            raise InputError(
                f"Expected a threshold such as 0.6 or owl=0.6, got {value!r}."
            ) from None
        selected_classes = [classes_by_spelling[normalize_spelling(name)]] if name else classes
        thresholds |= dict.fromkeys(selected_classes, threshold)
    return thresholds
