"""Choose the kind of items that a review's options ask for, and list them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from asc_pipeline.analysis.active_learning.suggestions import suggest_segments
from asc_pipeline.analysis.archive_session import (
    ArchiveOptions,
    AudioSources,
    open_archive_session,
)
from asc_pipeline.analysis.review.decision_table import DecisionTable
from asc_pipeline.analysis.review.item_filter import ItemFilter, find_model_run
from asc_pipeline.analysis.review.items import list_label_issues, list_matches, sample_detections
from asc_pipeline.analysis.similarity.queries import SearchQuery, load_query
from asc_pipeline.datasets.corrections.decisions import Decision
from asc_pipeline.datasets.corrections.label_tables import OTHER_LABEL
from asc_pipeline.datasets.labels import normalize_spelling
from asc_pipeline.errors import InputError
from asc_pipeline.experiments.retraining import format_retrain_command
from asc_pipeline.formatting import format_names
from asc_pipeline.inference.model import Model
from asc_pipeline.schemas.base import Task
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.suggestions import Suggestions
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.store import Store


@dataclass(frozen=True, kw_only=True)
class ReviewOptions:
    """The options that select a review's items. `asc_pipeline.review` documents them."""

    top: int
    like: AudioSources = ()
    unlike: AudioSources = ()
    label: str | None = None
    min_confidence: float = 0


@dataclass(frozen=True)
class ReviewQueue:
    """The items of a review, and what identifies them in its table.

    Attributes:
        run: The model's run reference, or a name for the search.
        classes: The labels to offer.
        sample: The class, if the items are a random sample of its detections.
        draw: Distinguishes samples of different audio, period or minimum confidence.
    """

    run: str
    classes: Sequence[str]
    items: Suggestions
    sample: str = ""
    draw: str = ""
    task: Task = "classes"
    retrain_command: str = ""


def list_suggestions(
    options: ArchiveOptions, item_count: int, decisions: Sequence[Decision]
) -> Suggestions:
    """Return the archive's best segments to label or, with no audio, the suspected label errors.

    Args:
        decisions: Rows of a review table, whose time ranges are not suggested again.

    Raises:
        InputError: If `options` has no model.
    """
    if not (model := options.load_model()):
        raise InputError("Give a model, or examples with --like.")
    item_filter = ItemFilter(model, decisions, Store(options.store))
    if not options.audio:
        if options.period:
            raise InputError("--since and --until need AUDIO to select from.")
        return list_label_issues(model, item_count, item_filter)
    with open_archive_session(replace(options, model=model)) as archive:
        return archive.session.retry_after_repair(
            lambda: suggest_segments(archive, model, item_count, item_filter)
        )


def build_review_queue(
    archive_options: ArchiveOptions, options: ReviewOptions, table: DecisionTable
) -> ReviewQueue:
    """List a search's matches, a sample of one class's detections, or else the suggestions.

    Raises:
        InputError: If the options are inconsistent, or there is no item.
    """
    decisions = table.read()
    model = archive_options.load_model()
    archive_options = replace(archive_options, model=model)
    if (options.like or options.label) and not archive_options.audio:
        raise InputError("--like and --class need AUDIO to look in.")
    query = load_query(options.like, options.unlike)
    if query.positives:
        queue = _queue_matches(archive_options, options, query, decisions)
    elif not model or query.negatives:
        raise InputError("Give a model, or examples with --like.")
    elif options.label:
        queue = _queue_detections(archive_options, options, model, decisions)
    else:
        items = list_suggestions(archive_options, options.top, _exclude_run(decisions, model.run))
        queue = ReviewQueue(model.run, model.classes, items)
    if not queue.items.suggestions:
        raise InputError(" ".join(["There is nothing to review.", *queue.items.notes]))
    retrain_command = format_retrain_command(
        find_model_run(model), model.store if model else None, table.url
    )
    return replace(queue, task=model.task if model else "classes", retrain_command=retrain_command)


def _queue_matches(
    archive_options: ArchiveOptions,
    options: ReviewOptions,
    query: SearchQuery,
    decisions: Sequence[Decision],
) -> ReviewQueue:
    """List a search's matches. By default, their label is the first example's directory name."""
    model = archive_options.load_model()
    label = options.label or urls.get_name(urls.get_parent(query.positives[0].file.url))
    example_ranges = [
        [clip.file.url, clip.start, clip.end] for clip in (*query.positives, *query.negatives)
    ]
    run = f"like {label} {compute_digest(example_ranges)[:6]}"
    item_filter = ItemFilter(model, _exclude_run(decisions, run), Store(archive_options.store))
    with open_archive_session(archive_options) as archive:
        items = list_matches(archive, query, label, options.top, item_filter)
    return ReviewQueue(run, [label, *(model.classes if model else [OTHER_LABEL])], items)


def _queue_detections(
    archive_options: ArchiveOptions,
    options: ReviewOptions,
    model: Model,
    decisions: Sequence[Decision],
) -> ReviewQueue:
    """List a random sample of the detections of the class `options.label`."""
    class_names = {normalize_spelling(name): name for name in model.classes}
    if not (label := class_names.get(normalize_spelling(options.label or ""))):
        raise InputError(
            f"--class: {model.run} has no class {options.label!r}. "
            f"It has {format_names(model.classes, 20)}."
        )
    other_decisions = _exclude_run(decisions, model.run)
    item_filter = ItemFilter(model, other_decisions, Store(archive_options.store))
    with open_archive_session(archive_options) as archive:
        items = sample_detections(
            archive, model, label, options.top, options.min_confidence, item_filter
        )
    audio_urls = sorted(map(urls.normalize_url, urls.to_url_list(archive_options.audio)))
    population_digest = compute_digest(
        [audio_urls, float(options.min_confidence), *archive_options.period.format_options()]
    )
    return ReviewQueue(model.run, model.classes, items, label, f"d{population_digest[:7]}")


def _exclude_run(decisions: Sequence[Decision], run: str) -> list[Decision]:
    """Drop the decisions of `run`. Its items then stay listed, so that a restart resumes."""
    return [decision for decision in decisions if decision.cells.get("run") != run]
