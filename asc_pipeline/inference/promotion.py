"""Promotion of a run or an export to an alias, with an optional check against regression."""

import difflib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from asc_pipeline.datasets.labels import normalize_spelling
from asc_pipeline.datasets.loaders.sources import DatasetSource, load_dataset
from asc_pipeline.datasets.tabular.columns import ColumnMapping
from asc_pipeline.errors import InputError, RefusedError
from asc_pipeline.execution.executors import open_executor
from asc_pipeline.execution.jobs import Executor
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.execution.resource_cache import ResourceCache
from asc_pipeline.formatting import format_names
from asc_pipeline.inference.evaluation import evaluate_models
from asc_pipeline.inference.model import Model, resolve_model_directory
from asc_pipeline.inference.model_import import (
    ExportedModel,
    describe_import,
    find_imported_run,
    import_model,
    verify_model_blobs,
)
from asc_pipeline.schemas.clips import Dataset
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.records import RunRecord
from asc_pipeline.schemas.results import Evaluation, PromotionResult
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.leases import acquire_lease
from asc_pipeline.storage.model_directory import read_model_card
from asc_pipeline.storage.runs import check_name
from asc_pipeline.storage.store import Store

DEFAULT_MARGIN = 0.02
DEFAULT_MIN_CLIP_COUNT = 20
MIN_ALIAS_SIMILARITY = 0.7  # A new alias that is more similar to an existing one may be a typo.
SCORE_TOLERANCE = 1e-9  # A drop of exactly the margin must not fail through rounding.


@dataclass(frozen=True)
class _RegressionCheck:
    """The clips and the limits of `--if-no-worse`. See `promote`."""

    dataset: Dataset
    margin: float
    min_clip_count: int
    trust_code: bool


def promote(
    run: urls.PathOrUrl,
    alias: str,
    *,
    store: urls.PathOrUrl | Store | None = None,
    if_no_worse: urls.PathOrUrl | DatasetSource | None = None,
    margin: float = DEFAULT_MARGIN,
    min_clips: int = DEFAULT_MIN_CLIP_COUNT,
    audio_root: urls.PathOrUrl | None = None,
    columns: ColumnMapping = (),
    trust_code: bool = False,
    device: str | None = None,
    progress: bool = True,
) -> PromotionResult:
    """Point `alias` at a run, and return the evaluations that the decision used, if any.

    Args:
        run: `NAME` or `NAME@N`. Promoting an older run is a rollback. An exported directory
            is copied into the store, which is created if necessary, unless it is refused.
        alias: A name such as `production`.
        if_no_worse: Labelled clips on which the run must score as well as the alias's model, and
            as the best model that the alias has had since its last unchecked promotion.
        margin: The largest tolerated drop in a metric, as a fraction.
        min_clips: The minimum number of those clips that no compared model was trained on.
        store, audio_root, columns, trust_code, device, progress: As for `run` and `load_model`.

    Raises:
        RefusedError: If the run fails the check of `if_no_worse`.
    """
    store = Store(store)
    directory = resolve_model_directory(run, store)
    is_export = directory == urls.normalize_url(run)
    export = ExportedModel.from_directory(directory) if is_export else None
    regression_check = None
    if if_no_worse:
        source = (
            if_no_worse
            if isinstance(if_no_worse, DatasetSource)
            else DatasetSource(if_no_worse, audio_root, columns=columns)
        )
        task = read_model_card(directory).parts.task
        dataset = load_dataset(replace(source, task=task), labelled=True)
        regression_check = _RegressionCheck(dataset, margin, min_clips, trust_code)
    if store.runs.get_last_number(check_name(alias)) or (export and alias == export.name):
        raise InputError(f"{alias!r} is the name of a run. Choose another alias.")
    if not store.exists:
        store.open_for_writing()
    # Not a writing session, which would raise the store's format even if the run is refused.
    with (
        open_executor(ExecutionOptions(device=device, progress=progress)) as executor,
        acquire_lease(store.url, "run", executor.progress.print_message),
    ):
        candidate: RunRecord | ExportedModel
        if export:
            candidate = find_imported_run(store, export) or export
        else:
            candidate = store.runs.resolve_with_model(os.fspath(run))
            verify_model_blobs(store, candidate)  # Never promote a model that cannot be loaded.
        while True:
            if result := _try_promotion(store, candidate, alias, regression_check, executor):
                import_notes = [describe_import(export, result.run)] if export else []
                return result.model_copy(update={"notes": [*import_notes, *result.notes]})


def _try_promotion(
    store: Store,
    candidate: RunRecord | ExportedModel,
    alias: str,
    regression_check: _RegressionCheck | None,
    executor: Executor,
) -> PromotionResult | None:
    """Check and record a promotion.

    Returns:
        None if a concurrent promotion was recorded first. The caller then retries, so that the
        candidate is compared with that model too.
    """
    promotion_number = store.runs.get_last_promotion_number(alias) + 1
    evaluations, diagnostics = [], []
    if regression_check:
        baseline_runs = _list_baseline_runs(store, alias, candidate)
        if baseline_runs[:1] == [candidate.reference]:
            return PromotionResult(run=candidate.reference, alias=alias, evaluations=[])
        shared_cache = ResourceCache()  # Models with the same frozen network load it once.
        directories = {
            reference: resolve_model_directory(reference, store)
            for reference in [candidate.reference, *baseline_runs]
        }
        if isinstance(candidate, ExportedModel):
            directories[candidate.reference] = candidate.directory  # The reference is redacted.
        models = [
            Model(
                directory,
                store=store,
                trust_code=regression_check.trust_code,
                device=executor.device,
                cache=shared_cache,
            )
            for directory in directories.values()
        ]
        models[0].run = candidate.reference  # An export's own NAME@N may be a baseline's too.
        evaluations = _check_regression(models, regression_check, executor)
        if not baseline_runs:
            message = f"{alias} is a new alias, so there was no model to compare with."
            diagnostics.append(Diagnostic("new-alias", message, alias=alias))
    better_runs = sorted(_find_best_runs(evaluations) - {candidate.reference})
    store.open_for_writing()
    if isinstance(candidate, ExportedModel):
        candidate = import_model(store, candidate)
        if evaluations:
            evaluations[0] = evaluations[0].model_copy(update={"run": candidate.reference})
    if not store.runs.add_promotion(candidate, alias, promotion_number, better_runs):
        return None
    return PromotionResult(
        run=candidate.reference, alias=alias, evaluations=evaluations, notes=diagnostics
    )


def _find_best_runs(evaluations: Sequence[Evaluation]) -> set[str]:
    """Return the run with the highest value of each metric. The first run wins a tie."""
    metrics_by_run = {entry.run: entry.scores.get_metrics() for entry in evaluations}
    metric_names = next(iter(metrics_by_run.values()), {})
    return {
        max(metrics_by_run, key=lambda run: metrics_by_run[run][metric_name])
        for metric_name in metric_names
    }


def _list_baseline_runs(
    store: Store, alias: str, candidate: RunRecord | ExportedModel
) -> list[str]:
    """Return the alias's run and then its best earlier runs, so that small drops cannot add up.

    Raises:
        InputError: If `alias` is new and resembles an alias of a run with the candidate's name.
    """
    if promotion := store.runs.get_current_promotion(alias):
        return [store.runs.resolve_promoted_run(alias, promotion).reference, *promotion.best]
    for other_alias in store.runs.list_aliases():
        if not _is_similar_name(alias.casefold(), other_alias.casefold()):
            continue
        promotion = store.runs.get_current_promotion(other_alias)
        if promotion and promotion.run.partition("@")[0] == candidate.name:
            raise InputError(
                f"There is no alias {alias!r} to compare {candidate.reference} with. Did you mean "
                f"{other_alias!r}? To create an alias, promote to it once without --if-no-worse."
            )
    return []


def _is_similar_name(first_name: str, second_name: str) -> bool:
    if first_name.startswith(second_name) or second_name.startswith(first_name):
        return True
    return difflib.SequenceMatcher(None, first_name, second_name).ratio() > MIN_ALIAS_SIMILARITY


def _check_regression(
    models: Sequence[Model], regression_check: _RegressionCheck, executor: Executor
) -> list[Evaluation]:
    """Return the evaluations of `models`: the candidate, the alias's model, and earlier ones.

    Raises:
        RefusedError: If the candidate is incompatible with the others, or scores lower.
    """
    candidate, *baselines = models

    def create_refusal(reason: str) -> RefusedError:
        return RefusedError(f"{candidate.run} was not promoted: {reason}.")

    for baseline in baselines:
        if baseline.problem_type.task != candidate.problem_type.task:
            raise create_refusal(
                f"it is for {candidate.task}, and {baseline.run} is for {baseline.task}"
            )
    candidate_classes = set(map(normalize_spelling, candidate.classes))
    current_classes = baselines[0].classes if baselines else []
    missing_classes = [
        name for name in current_classes if normalize_spelling(name) not in candidate_classes
    ]
    if missing_classes:
        raise create_refusal(f"it has lost the class {format_names(missing_classes)}")
    evaluations = evaluate_models(models, regression_check.dataset, executor)
    clip_count = evaluations[0].clips if evaluations else 0
    if clip_count < max(1, regression_check.min_clip_count):
        raise create_refusal(
            f"only {clip_count} of the clips in --if-no-worse are outside the training sets, and "
            f"--min-clips is {regression_check.min_clip_count}"
        )
    for baseline_evaluation in evaluations[1:]:
        baseline_metrics = baseline_evaluation.scores.get_metrics()
        for metric_name, candidate_score in evaluations[0].scores.get_metrics().items():
            baseline_score = baseline_metrics[metric_name]
            if candidate_score < baseline_score - regression_check.margin - SCORE_TOLERANCE:
                raise create_refusal(
                    f"its {metric_name} on {clip_count:,} clips is {candidate_score:.1%}, against "
                    f"{baseline_score:.1%} for {baseline_evaluation.run}; the margin is "
                    f"{100 * regression_check.margin:g} points"
                )
    return evaluations
