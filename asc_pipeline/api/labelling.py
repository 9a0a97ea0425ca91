"""Suggest audio to label, review it, and estimate precision: `suggest`, `review`, `precision`."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from asc_pipeline.analysis.active_learning.suggestions import MAX_SUGGESTION_COUNT
from asc_pipeline.analysis.archive_session import ArchiveOptions, AudioSources
from asc_pipeline.analysis.review.decision_table import DecisionTable
from asc_pipeline.analysis.review.precision_estimation import (
    check_target_precision,
    estimate_precisions,
)
from asc_pipeline.analysis.review.review_queue import (
    ReviewOptions,
    build_review_queue,
    list_suggestions,
)
from asc_pipeline.datasets.corrections.decisions import read_decisions
from asc_pipeline.datasets.recording_metadata.periods import TimeBound
from asc_pipeline.datasets.tabular.columns import ColumnMapping
from asc_pipeline.errors import InputError
from asc_pipeline.execution.cluster import Cluster
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.inference.model import Model
from asc_pipeline.schemas.reviews import Precision, Reviewed
from asc_pipeline.schemas.suggestions import Suggestions
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.store import Store
from asc_pipeline.web.review.session import Review

if TYPE_CHECKING:
    from asc_pipeline.web.review.server import ReviewServer

SHUTDOWN_POLL_INTERVAL_SECONDS = 0.1


def suggest(
    model: urls.PathOrUrl | Model,
    audio: AudioSources = (),
    *,
    top: int = 20,
    labels: urls.PathOrUrl | None = None,
    store: urls.PathOrUrl | Store | None = None,
    since: TimeBound = None,
    until: TimeBound = None,
    audio_root: urls.PathOrUrl | None = None,
    columns: ColumnMapping | None = None,
    cluster: Cluster = None,
    workers: int | None = None,
    device: str | None = None,
    trust_code: bool = False,
    progress: bool = True,
) -> Suggestions:
    """Find the audio that is most useful to label, and return it best first.

    Args:
        model: A name, an alias or a `Model`.
        audio: An archive to select segments from. Without one, the suggestions are the model's
            training clips that are most likely to be mislabelled.
        top: The number of suggestions.
        labels: A table that `review` wrote. The audio that it has decisions for is excluded.
        since, until: The period of `audio` to select from, as for `embed`.
        store, audio_root, columns, cluster, workers, device, trust_code, progress: As for `embed`.
    """
    _check_item_count(top)
    options = ArchiveOptions(
        audio=audio,
        since=since,
        until=until,
        audio_root=audio_root,
        columns=columns,
        model=model,
        trust_code=trust_code,
        store=store,
        execution=ExecutionOptions.from_arguments(
            cluster=cluster, workers=workers, device=device, progress=progress
        ),
    )
    decisions = read_decisions(urls.normalize_url(labels)) if labels else []
    return list_suggestions(options, top, decisions)


def _print_url(server: ReviewServer, items: Suggestions) -> None:
    print(server.url)


def review(
    model: urls.PathOrUrl | Model | None,
    audio: AudioSources = (),
    *,
    labels: urls.PathOrUrl,
    top: int = 50,
    like: AudioSources = (),
    unlike: AudioSources = (),
    label: str | None = None,
    min_confidence: float = 0,
    precision: float = 0.9,
    port: int = 0,
    ready: Callable[["ReviewServer", Suggestions], None] = _print_url,  # noqa: UP037
    store: urls.PathOrUrl | Store | None = None,
    since: TimeBound = None,
    until: TimeBound = None,
    audio_root: urls.PathOrUrl | None = None,
    columns: ColumnMapping | None = None,
    cluster: Cluster = None,
    workers: int | None = None,
    device: str | None = None,
    trust_code: bool = False,
    progress: bool = True,
) -> Reviewed:
    """Serve a page for listening to items and labelling them, until interrupted.

    The items are those of `suggest`, unless `like` or `label` is given.

    Args:
        model: As for `suggest`. It may be None with `like`.
        labels: The CSV file that stores the decisions, for `run(..., labels=)`.
        like, unlike: Review the matches of this search in `audio`.
        label: With `like`, the examples' class. Otherwise, review a random sample of the
            detections of this class.
        min_confidence: Sample only detections with at least this confidence.
        precision: For a sample, the precision to find a threshold for.
        port: The port on the loopback interface, or 0 for any free one.
        ready: Called with the server, which has `url` and `shutdown()`, and with the items.
        audio, top and the other keywords: As for `suggest`.

    Returns:
        The number of decisions in the table, and the precisions estimated from it.
    """
    from asc_pipeline.web.review.server import ReviewServer

    table = DecisionTable(labels)
    _check_item_count(top)
    check_target_precision(precision)
    archive_options = ArchiveOptions(
        audio=audio,
        since=since,
        until=until,
        audio_root=audio_root,
        columns=columns,
        model=model,
        trust_code=trust_code,
        store=store,
        execution=ExecutionOptions.from_arguments(
            cluster=cluster, workers=workers, device=device, progress=progress
        ),
    )
    review_options = ReviewOptions(
        top=top, like=like, unlike=unlike, label=label, min_confidence=min_confidence
    )
    queue = build_review_queue(archive_options, review_options, table)
    review_session = Review(
        run=queue.run,
        task=queue.task,
        classes=queue.classes,
        items=queue.items.suggestions,
        table=table,
        sample=queue.sample,
        target_precision=precision,
        draw=queue.draw,
        retrain_command=queue.retrain_command,
    )
    with ReviewServer(review_session, port) as server, suppress(KeyboardInterrupt):
        ready(server, queue.items)
        server.serve_forever(SHUTDOWN_POLL_INTERVAL_SECONDS)
    return review_session.read_result()


def precision(labels: urls.PathOrUrl, *, wanted: float = 0.9) -> list[Precision]:
    """Estimate each class's precision from the random samples in a review's table.

    Args:
        labels: A table that `review` wrote with `label`.
        wanted: The precision to find a threshold for.

    Raises:
        InputError: If the table has no random sample.
    """
    estimates = estimate_precisions(read_decisions(urls.normalize_url(labels)), wanted)
    if not estimates:
        raise InputError(
            "The table has no random sample. Make one: `asc review MODEL AUDIO --class NAME`."
        )
    return estimates


def _check_item_count(top: int) -> None:
    if not 1 <= top <= MAX_SUGGESTION_COUNT:
        raise InputError(f"Expected --top from 1 to {MAX_SUGGESTION_COUNT:,}, got {top}.")
