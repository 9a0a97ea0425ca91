"""Print the result of a run, and scores."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from asc_pipeline.cli import printing
from asc_pipeline.cli.printing import (
    MAX_LINE_COUNT,
    format_percent,
    print_diagnostics,
    print_message,
    print_table,
)
from asc_pipeline.formatting import format_count, format_duration

if TYPE_CHECKING:
    from asc_pipeline.schemas.results import Result
    from asc_pipeline.schemas.scores import DetectionScores, Scores

MAX_FOLD_COLUMN_COUNT = 10


def print_run_result(result: Result, *, as_json: bool) -> None:
    """Print a run's diagnostics on stderr, and its scores, work and output paths on stdout."""
    print_diagnostics(result)
    if as_json:
        return printing.print_json(result)
    from asc_pipeline.models.problem_types import get_problem_type

    problem_type = get_problem_type(result.task)
    headline = f"{result.run}: {result.clips:,} clips"
    if result.classes:
        headline += f", {format_count(len(result.classes), 'class')}"
    if problem_type.is_multi_label:
        headline += f" of {result.task}"
    if result.hours:
        headline += f", {format_duration(3600 * result.hours)} of audio"
    if result.grouping:
        headline += f"; {result.grouping}"
    print_message()
    print_message(headline)
    if result.scores:
        _print_system_scores(result, problem_type.metric_abbreviation)
        if problem_type.is_multi_label and len(result.classes) <= MAX_LINE_COUNT:
            print_class_scores(result.scores)
        print_scores(result.scores)
    if result.robustness:
        accuracies = ", ".join(
            f"{format_percent(scores.accuracy)} {condition}"
            for condition, scores in result.robustness.items()
        )
        clip_count = result.robustness["as recorded"].clips
        print_message(f"On a sample of {clip_count:,} clips: {accuracies}")
    _print_counts("Computed", {stage: work.computed for stage, work in result.work.items()})
    _print_counts("Reused", {stage: work.reused for stage, work in result.work.items()})
    if result.out:
        print_message(f"Zarr: {result.out}")
    if result.report:
        print_message(f"Report: {result.report}")


def _print_counts(title: str, counts_by_stage: Mapping[str, int]) -> None:
    stage_counts = [f"{stage} {count:,}" for stage, count in counts_by_stage.items() if count]
    print_message(f"{title}: {', '.join(stage_counts) or 'nothing'}")


def _print_system_scores(result: Result, metric_name: str) -> None:
    """Print each system's mean score, and its score on each fold if there are few."""
    fold_names = list(result.folds) if 1 < len(result.folds) <= MAX_FOLD_COLUMN_COUNT else []
    mean_heading = f"Fold {min(result.folds)}" if len(result.folds) == 1 else metric_name
    rows = []
    for system_name, mean_score in result.systems.items():
        fold_scores = [result.system_folds[system_name][fold_name] for fold_name in fold_names]
        rows.append([system_name, *map(format_percent, [mean_score, *fold_scores])])
    print_message()
    print_table(["System", mean_heading, *(f"Fold {name}" for name in fold_names)], rows)
    if any(system_name.endswith("-le") for system_name in result.systems):
        print_message("The first is the headline; -le is with label expansion.")
    print_message()


def print_class_scores(scores: Scores | DetectionScores) -> None:
    """Print a line for each class that was tested."""
    from asc_pipeline.schemas.scores import Scores

    if isinstance(scores, Scores):
        rows = [
            (class_name, class_scores.clips, format_percent(class_scores.recall))
            for class_name, class_scores in scores.per_class.items()
            if class_scores.clips
        ]
        print_table(["Class", "Clips", "Accuracy"], rows)
    else:
        _print_detection_class_scores(scores)
    print_message()


def _print_detection_class_scores(scores: DetectionScores) -> None:
    has_alarm_rate = scores.false_alarms_per_hour is not None
    count_heading = "Seconds" if has_alarm_rate else "Clips"
    header = ["Class", count_heading, "AP", "Threshold", "Precision", "Recall"]
    rows = [
        [
            class_name,
            f"{class_scores.positives:,}",
            format_percent(class_scores.average_precision),
            f"{class_scores.threshold:.2f}",
            format_percent(class_scores.precision),
            format_percent(class_scores.recall),
            *([f"{class_scores.false_alarms_per_hour:.1f}"] if has_alarm_rate else []),
        ]
        for class_name, class_scores in scores.per_class.items()
        if class_scores.positives
    ]
    print_table([*header, "False alarms/h"] if has_alarm_rate else header, rows)


def print_scores(scores: Scores | DetectionScores) -> None:
    """Print the lowest scores for each `--by` column, and then the overall scores."""
    from asc_pipeline.schemas.scores import Scores

    if isinstance(scores, Scores):
        _print_classification_scores(scores)
    else:
        _print_detection_scores(scores)


def _print_classification_scores(scores: Scores) -> None:
    for column_name, scores_by_value in scores.by.items():
        ranked_groups = sorted(scores_by_value.items(), key=lambda pair: pair[1].accuracy)
        rows = [
            (value or "(blank)", group_scores.clips, format_percent(group_scores.accuracy))
            for value, group_scores in ranked_groups[:MAX_LINE_COUNT]
        ]
        print_table([column_name, "Clips", "Accuracy"], rows)
        print_message()
    print_message(f"Accuracy {_format_estimate(scores.accuracy, scores.interval)}")
    print_message(
        f"Macro accuracy {format_percent(scores.macro_accuracy)}, "
        f"macro F1 {format_percent(scores.macro_f1)}, log loss {scores.log_loss:.3f}, "
        f"calibration error {format_percent(scores.calibration_error)}"
    )
    _print_flagged_fractions(scores, "these too are scored by their most probable class")


def _print_detection_scores(scores: DetectionScores) -> None:
    for column_name, f1_by_value in scores.by.items():
        ranked_groups = sorted(f1_by_value.items(), key=lambda pair: pair[1])[:MAX_LINE_COUNT]
        rows = [(value or "(blank)", format_percent(f1)) for value, f1 in ranked_groups]
        print_table([column_name, "F1"], rows)
        print_message()
    estimate = _format_estimate(scores.mean_average_precision, scores.interval)
    print_message(f"Mean average precision {estimate}")
    line = (
        f"F1 {format_percent(scores.f1)}, precision {format_percent(scores.precision)}, "
        f"recall {format_percent(scores.recall)}"
    )
    if scores.false_alarms_per_hour is not None:
        line += f" by the second; {scores.false_alarms_per_hour:.1f} false alarms an hour"
    print_message(line)
    _print_flagged_fractions(scores, "nothing is detected there")


def _format_estimate(score: float | None, interval: tuple[float, float]) -> str:
    lower_bound, upper_bound = interval
    return (
        f"{format_percent(score)} "
        f"(95% interval {100 * lower_bound:.1f} to {format_percent(upper_bound)})"
    )


def _print_flagged_fractions(scores: Scores | DetectionScores, consequence: str) -> None:
    descriptions = [
        f"{format_percent(fraction)} {flag}"
        for flag, fraction in scores.flagged.items()
        if fraction
    ]
    if descriptions:
        print_message(f"Flagged {' and '.join(descriptions)}; {consequence}")
