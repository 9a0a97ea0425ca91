"""Assemble the fields of a run's `Result` that hold scores."""

from statistics import fmean
from typing import Any

from asc_pipeline.schemas.scores import DetectionScores, Scores, build_headline_field


def build_result_fields(
    scores: Scores | DetectionScores,
    system_scores: dict[str, float],
    fold_scores: dict[str, dict[str, float]],
) -> dict[str, Any]:
    """Return keyword arguments for `Result`.

    Args:
        scores: All metrics of the headline system.
        system_scores: The primary metric over all folds, by system, the headline first.
        fold_scores: The primary metric by system and then by fold.
    """
    headline = next(iter(system_scores))
    return build_headline_field(scores) | {
        "headline": headline,
        "mean_of_folds": fmean(fold_scores[headline].values()),
        "folds": fold_scores[headline],
        "systems": system_scores,
        "system_folds": fold_scores,
        "scores": scores,
    }
