"""Render a run's report as one self-contained HTML page."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2

from asc_pipeline.experiments.recipes.loading import format_recipe_yaml
from asc_pipeline.experiments.references import PatchesRef
from asc_pipeline.experiments.reporting import figures
from asc_pipeline.experiments.steps.scoring import FoldModels
from asc_pipeline.formatting import format_duration
from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.results import Result
from asc_pipeline.schemas.scores import Scores
from asc_pipeline.schemas.suggestions import Suggestion
from asc_pipeline.storage.store import Store

MAX_LABEL_ISSUE_COUNT = 20
MAX_EXAMPLE_CLASS_COUNT = 60
MAX_MATRIX_CLASS_COUNT = 120
MIN_EXAMPLE_COUNT = 10  # A class with fewer clips or events is marked as needing more.


class LearningCurves(NamedTuple):
    """The chart of one network, with the SVG points of a line for each fold."""

    network_name: str
    epoch_count: int
    max_loss: float
    loss_lines: list[str]
    accuracy_lines: list[str]


def render_report(
    result: Result,
    patches: PatchesRef,
    models_by_fold: Mapping[str, FoldModels],
    label_issues: Sequence[Suggestion],
    store: Store,
) -> str:
    """Return the report's HTML.

    Args:
        result: The run's scores, notes and work counts.
        patches: The run's data set, recipe and patch tables.
        models_by_fold: The fitted models, the final ones last.
        label_issues: Suspected label errors, the most likely first.
        store: The store that holds the patches.
    """
    problem_type = get_problem_type(result.task)
    clips, patch_tables = patches.dataset.clips, patches.context.patch_tables

    def render_clip(clip: Clip, spectrogram_name: str, max_patch_count: int) -> str:
        patch_table = patch_tables[spectrogram_name]
        return figures.render_spectrogram(
            store.get_table(patch_table.key).locate_clips([clip.key])[0],
            max_patch_count=max_patch_count,
            is_cepstral=patch_table.spectrogram.kind == "mfcc",
        )

    # A recording's first patches would not show its events.
    illustrated_clips = [] if problem_type.is_timed else clips
    first_clips = {label: clip for clip in reversed(illustrated_clips) for label in clip.classes}
    clips_by_location = {(clip.path, clip.start, clip.end): clip for clip in illustrated_clips}
    disputed_issues = [issue for issue in label_issues if issue.label != issue.predicted]
    example_counts, sorted_classes = _count_examples(clips), _sort_classes(result)
    return _load_template().render(
        result=result,
        scores=result.scores,
        problem_type=problem_type,
        recipe_yaml=format_recipe_yaml(patches.context.recipe),
        spectrogram_names=list(patch_tables),
        render_clip=render_clip,
        max_patch_count=figures.MAX_PATCH_COUNT,
        example_clips=sorted(first_clips.items())[:MAX_EXAMPLE_CLASS_COUNT],
        label_issues=[
            (issue, clips_by_location.get((issue.path, issue.start, issue.end)))
            for issue in disputed_issues[:MAX_LABEL_ISSUE_COUNT]
        ],
        example_counts=example_counts,
        rare_class_count=sum(example_counts[name] < MIN_EXAMPLE_COUNT for name in sorted_classes),
        min_example_count=MIN_EXAMPLE_COUNT,
        classes_worst_first=sorted_classes,
        superclasses=_group_by_superclass(result, models_by_fold),
        learning_curves=_build_learning_curves(models_by_fold),
    )


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("asc_pipeline.experiments.reporting", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": lambda fraction: f"{100 * fraction:.1f}",
        "duration": format_duration,
    }
    return environment.get_template("page.html.j2")


def _count_examples(clips: Sequence[Clip]) -> Counter[str]:
    """Count each class's events or, where clips have none, its clips."""
    example_counts: Counter[str] = Counter()
    for clip in clips:
        if clip.events is None:
            example_counts.update(clip.classes)
        else:
            example_counts.update(event.label for event in clip.events)
    return example_counts


def _sort_classes(result: Result) -> list[str]:
    """Return the scored classes from the worst headline score to the best, then the untested."""
    if result.scores is None:
        return []
    class_scores = {name: scores.headline for name, scores in result.scores.per_class.items()}
    return sorted(
        class_scores, key=lambda name: (class_scores[name] is None, class_scores[name] or 0)
    )


def _group_by_superclass(
    result: Result, models_by_fold: Mapping[str, FoldModels]
) -> list[list[int]]:
    """Return the confusion matrix's class indices by super-class, or [] to omit the matrix.

    The super-classes are those of label expansion, or else are clustered from the matrix.
    """
    if not isinstance(result.scores, Scores) or len(result.classes) > MAX_MATRIX_CLASS_COUNT:
        return []
    last_models = list(models_by_fold.values())[-1]
    superclasses = next(iter(last_models.networks.values())).metadata.get("superclasses")
    if not superclasses or list(last_models.classes) != result.classes:
        from asc_pipeline.models.training.superclasses import find_superclasses

        superclasses = find_superclasses(result.scores.confusion, count=None, seed=0)
    class_indices = defaultdict(list)
    for class_index in range(len(result.classes)):
        class_indices[superclasses[class_index] if superclasses else 0].append(class_index)
    return list(class_indices.values())


def _build_learning_curves(models_by_fold: Mapping[str, FoldModels]) -> list[LearningCurves]:
    """Return a chart for each trained network, sorted by name."""
    histories_by_network = defaultdict(list)
    for fold_models in models_by_fold.values():
        for member, network in fold_models.networks.items():
            if history := network.metadata.get("history"):
                histories_by_network[member.name].append(history)
    return [_build_chart(name, histories_by_network[name]) for name in sorted(histories_by_network)]


def _build_chart(network_name: str, histories: list[list[dict[str, Any]]]) -> LearningCurves:
    """Build one network's chart from its metrics, indexed [fold][epoch]."""
    epoch_count = max(map(len, histories))
    max_loss = max(epoch["loss"] for history in histories for epoch in history) or 1

    def format_lines(metric_name: str, max_value: float) -> list[str]:
        return [
            figures.format_polyline(
                [epoch[metric_name] for epoch in history],
                epoch_count=epoch_count,
                max_value=max_value,
            )
            for history in histories
            if history[0][metric_name] is not None
        ]

    return LearningCurves(
        network_name,
        epoch_count,
        max_loss,
        loss_lines=format_lines("loss", max_loss),
        accuracy_lines=format_lines("validation_accuracy", 1),
    )
