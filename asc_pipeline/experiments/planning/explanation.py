"""Describe a planned graph: how much each stage would compute, and why."""

from typing import Any

from asc_pipeline.errors import CorruptDataError
from asc_pipeline.experiments.context import ExperimentContext
from asc_pipeline.experiments.graph import GraphOutputs
from asc_pipeline.experiments.planning.size_estimate import estimate_stored_bytes
from asc_pipeline.experiments.recipes.loading import diff_recipes
from asc_pipeline.experiments.references import PatchesRef
from asc_pipeline.experiments.reporting.dataset_changes import (
    count_dataset_changes,
    describe_changes,
)
from asc_pipeline.experiments.reporting.work_counts import count_work
from asc_pipeline.experiments.run_recording import resolve_run_name
from asc_pipeline.extraction.session import Session
from asc_pipeline.formatting import format_names
from asc_pipeline.schemas.records import RunRecord
from asc_pipeline.schemas.results import STAGES, Plan, WorkCounts
from asc_pipeline.storage.manifests import build_manifest_columns, read_manifest
from asc_pipeline.storage.store import Store

# The first stage that depends on each top-level field of a recipe.
FIRST_STAGE_BY_FIELD = {
    "task": "patches",
    "audio": "patches",
    "spectrograms": "patches",
    "seed": "train",
    "folds": "train",
    "branches": "train",
    "training": "train",
    "label_expansion": "train",
    "fusions": "train",
    "robustness": "augment",
    "stress_test": "augment",
    "detection": "pca",
    "pooling": "pca",
    "pca": "pca",
    "flags": "svm",
    "svm": "svm",
}


def describe_plan(session: Session, patches: PatchesRef, outputs: GraphOutputs) -> Plan:
    """Return the `Plan` of the graph that `plan_graph` built from `patches`."""
    context, dataset = patches.context, patches.context.dataset
    references = outputs.list_references(patches)
    run_name = resolve_run_name(context, session.store)
    work = count_work(patches, references)
    return Plan(
        name=run_name,
        clips=len(dataset.clips),
        skipped=dataset.skipped,
        notes=dataset.notes,
        columns=dataset.columns,
        work=work,
        reasons=_explain_work(context, work, session.store, run_name),
        bytes=estimate_stored_bytes(session, context, references),
    )


def build_plan_rows(
    store: Store, patches: PatchesRef, outputs: GraphOutputs
) -> list[dict[str, Any]]:
    """Return a table of a planned graph, with each stage's work counts and their reasons."""
    work = count_work(patches, outputs.list_references(patches))
    reasons = _explain_work(patches.context, work, store, resolve_run_name(patches.context, store))
    return [
        {"stage": stage, **counts.model_dump(), "why": "; ".join(reasons.get(stage, []))}
        for stage, counts in work.items()
    ]


def warn_of_changed_grouping(session: Session, patches: PatchesRef) -> None:
    """Print a note if the previous run of this name split its folds differently.

    A name does not keep its options, and omitting `--group-by` by mistake inflates the score.
    """
    context, store = patches.context, session.store
    if not context.inputs.labelled:
        return
    earlier_runs = store.runs.iterate_recent(resolve_run_name(context, store))
    previous_run = next((run for run in earlier_runs if run.result.grouping), None)
    if previous_run and previous_run.result.grouping != context.fold_plan.grouping:
        session.executor.progress.print_message(
            f"Note: {previous_run.reference} had {previous_run.result.grouping}. "
            f"This has {context.fold_plan.grouping}."
        )


def _explain_work(
    context: ExperimentContext, work: dict[str, WorkCounts], store: Store, run_name: str
) -> dict[str, list[str]]:
    """Return, for each stage that has work, the changes since the baseline run that cause it."""
    pending_stages = [stage for stage in STAGES if work[stage].computed]
    if not pending_stages:
        return {}
    baseline = _find_baseline_run(store, run_name, context.inputs.data_url)
    if baseline is None or "manifest" not in baseline.files:
        return {stage: ["no earlier run has computed it"] for stage in pending_stages}
    try:
        baseline_manifest = read_manifest(store.url, baseline)
    except CorruptDataError:
        return {stage: [f"{baseline.reference} is corrupt"] for stage in pending_stages}
    manifest = build_manifest_columns(context.dataset.clips)
    change_counts = count_dataset_changes(baseline_manifest, manifest)
    changed_fields = diff_recipes(baseline.recipe, context.recipe)

    def explain_stage(stage: str) -> list[str]:
        # Labels and groups never affect patches, and affect deep features only through training.
        depends_only_on_audio = stage == "patches" or (
            stage in ("embed", "augment") and not work["train"].computed
        )
        change_kinds = ["new", "edited"] if depends_only_on_audio else list(change_counts)
        stage_counts = {kind: change_counts[kind] for kind in change_kinds if kind != "renamed"}
        stage_fields = [
            field.removesuffix(".source")
            for field in changed_fields
            if STAGES.index(FIRST_STAGE_BY_FIELD[field.partition(".")[0]]) <= STAGES.index(stage)
        ]
        reasons = []
        if dataset_changes := describe_changes(stage_counts):
            reasons.append(dataset_changes)
        if stage_fields:
            reasons.append(f"{format_names(stage_fields, 3)} changed")
        return reasons or [f"{baseline.reference} did not compute it, or it was corrupt or removed"]

    return {stage: explain_stage(stage) for stage in pending_stages}


def _find_baseline_run(store: Store, run_name: str, data_url: str) -> RunRecord | None:
    """Return the latest run named `run_name`, or else the latest run on `data_url`."""
    if not store.exists:
        return None
    if latest_run := next(store.runs.iterate_recent(run_name), None):
        return latest_run
    readable_runs = store.runs.list_runs(lambda message: None)
    return next((run for run in reversed(readable_runs) if run.data == data_url), None)
