"""Estimate a class's precision from a reviewed random sample of its detections."""

import math
from collections.abc import Sequence

import numpy as np

from asc_pipeline.datasets.corrections.decisions import Decision
from asc_pipeline.datasets.labels import normalize_spelling
from asc_pipeline.errors import InputError
from asc_pipeline.models.heads.precision_bounds import Z_SCORE, compute_precision_lower_bound
from asc_pipeline.models.metrics.uncertainty import compute_wilson_interval
from asc_pipeline.schemas.reviews import Precision


def check_target_precision(target_precision: float) -> None:
    """Raise `InputError` unless `target_precision` is in (0, 1]."""
    if not 0 < target_precision <= 1:
        raise InputError(f"Expected --precision above 0 and up to 1, got {target_precision}.")


def estimate_precisions(decisions: Sequence[Decision], target_precision: float) -> list[Precision]:
    """Return an estimate for each sampled class, in name order, from its newest sample."""
    check_target_precision(target_precision)
    sampled_rows = [
        row for row in decisions if row.cells.get("sample") and row.decision != "skipped"
    ]
    newest_sample_ids = {row.cells["sample"]: _get_sample_id(row) for row in sampled_rows}
    estimates = []
    for label, sample_id in sorted(newest_sample_ids.items()):
        sample_rows = [row for row in sampled_rows if _get_sample_id(row) == sample_id]
        estimates.append(_estimate_class_precision(label, sample_rows, target_precision))
    return estimates


def _get_sample_id(row: Decision) -> list[str | None]:
    return [row.cells.get(column_name) for column_name in ("sample", "run", "draw")]


def _estimate_class_precision(
    label: str, rows: Sequence[Decision], target_precision: float
) -> Precision:
    """Estimate the precision, and the lowest threshold whose lower bound reaches the target."""

    def has_label(row: Decision) -> bool:
        row_labels = [row.label, *row.label.split(";")]
        return normalize_spelling(label) in map(normalize_spelling, row_labels)

    is_correct = np.array([has_label(row) for row in rows])
    # A spreadsheet may have saved the table with decimal commas.
    confidences = np.array([float(row.cells["confidence"].replace(",", ".")) for row in rows])
    # Thresholds are rounded down to three decimals, so that each keeps its own detection.
    candidate_thresholds = (np.unique(confidences) * 1000).astype(int) / 1000
    threshold = kept_fraction = kept_interval = None
    for candidate_threshold in candidate_thresholds.tolist():
        kept_outcomes = is_correct[confidences >= candidate_threshold]
        lower_bound = compute_precision_lower_bound(kept_outcomes.sum(), len(kept_outcomes))
        if lower_bound >= target_precision:
            threshold = candidate_threshold
            kept_fraction = kept_outcomes.sum() / is_correct.sum()
            kept_interval = compute_wilson_interval(kept_outcomes.mean(), len(kept_outcomes))
            break
    return Precision(
        label=label,
        reviewed=len(rows),
        right=is_correct.sum(),
        precision=is_correct.mean(),
        interval=compute_wilson_interval(is_correct.mean(), len(rows)),
        wanted=target_precision,
        threshold=threshold,
        kept=kept_fraction,
        interval_there=kept_interval,
    )


def describe_precision(estimate: Precision) -> str:
    """Return the precision and its threshold, or why there is none, as text."""
    target_precision = estimate.wanted
    summary = (
        f"{estimate.label}: {estimate.right} of {estimate.reviewed} are correct, a precision of "
        f"{estimate.precision:.0%} (95% interval {_format_interval(estimate.interval)})."
    )
    if target_precision == 1:
        return f"{summary} No sample can show a precision of 100%. Pass a lower --precision."
    if estimate.threshold is None:
        # With no errors, Wilson's bound is n / (n + z^2).
        min_count = math.ceil(Z_SCORE**2 * target_precision / (1 - target_precision))
        return (
            f"{summary} No threshold gives {target_precision:.0%} with 95% confidence, which "
            f"takes at least {min_count} correct detections above it."
        )
    return (
        f"{summary} A threshold of {estimate.threshold:g} gives {target_precision:.0%} or more "
        f"({_format_interval(estimate.interval_there)}), and keeps {estimate.kept:.0%} of the "
        "correct detections."
    )


def _format_interval(interval: tuple[float, float] | None) -> str:
    return " to ".join(f"{bound:.0%}" for bound in interval or ())
