"""Prefect tasks for each step of the pipeline. The built-in flows use them, and so can your own.

Each returns a small reference that the next takes, and ends as `Cached` if the store already had
its result. They can be called, or submitted to run concurrently.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from prefect import task

from asc_pipeline.datasets.loaders.sources import DatasetSource
from asc_pipeline.datasets.tabular.columns import ColumnMapping
from asc_pipeline.execution.cluster import Cluster
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.execution.orchestration.reporting import TASK_SETTINGS, add_asset, mark_cached
from asc_pipeline.experiments import head_operations, network_operations, run_recording
from asc_pipeline.experiments.context import ExperimentContext
from asc_pipeline.experiments.graph import GraphOutputs
from asc_pipeline.experiments.recipes.loading import DEFAULT_RECIPE, Overrides
from asc_pipeline.experiments.references import (
    AugmentedFeaturesRef,
    FeaturesRef,
    FlagsRef,
    ModelPartRef,
    NetworkRef,
    PatchesRef,
    ProjectionRef,
    Reference,
    ScoresRef,
    SuperclassesRef,
    SvmRef,
    format_title,
)
from asc_pipeline.experiments.request import LabelTables, RunRequest
from asc_pipeline.experiments.run_inputs import load_run_inputs
from asc_pipeline.schemas.base import Task
from asc_pipeline.schemas.recipe import EnsembleMember, Recipe
from asc_pipeline.schemas.results import Result
from asc_pipeline.storage.filesystem.urls import to_url_list
from asc_pipeline.storage.store import Store

__all__ = [
    "embed_copies",
    "embed_stressed",
    "expand_labels",
    "extract_features",
    "find_superclasses",
    "fit_flags",
    "fit_pca",
    "fit_svm",
    "materialize_patches",
    "save_run",
    "score_fold",
    "train_network",
]


def _build_task_settings(format_run_name: Callable[..., str]) -> dict[str, Any]:
    """Return a task's settings. `format_run_name` takes the task's parameters as keywords."""
    return TASK_SETTINGS | {"task_run_name": lambda parameters: format_run_name(**parameters)}


def _get_fold(parts: Sequence[ModelPartRef]) -> str | None:
    """Return the fold that `parts` were fitted to, or None if they are all frozen networks."""
    return next((part.fold for part in parts if part.fold), None)


def _run_operation[R: Reference](
    operation: Callable[..., R], context: ExperimentContext, *arguments: Any
) -> R:
    """Call `operation` in the experiment's session, and tell Prefect if its result was stored."""
    with context.open_session() as session:
        reference = operation(session, *arguments)
    if reference.reused:
        mark_cached()
    return reference


def _add_table_asset(context: ExperimentContext, table_key: str, name: str) -> None:
    url = f"{context.inputs.store_url}/tables/{table_key}"
    add_asset(url, name, clips=len(context.dataset.clips))


def report_patches(patches: PatchesRef) -> None:
    """Add the patch tables to the running task's assets, and mark it `Cached` if none changed."""
    for spectrogram_name, table in patches.context.patch_tables.items():
        _add_table_asset(patches.context, table.key, f"{spectrogram_name} patches")
    if patches.reused:
        mark_cached()


@task(task_run_name="patches", **TASK_SETTINGS)
def materialize_patches(
    data: str | Path,
    *,
    recipe: str | Path | Recipe = DEFAULT_RECIPE,
    overrides: Overrides | None = None,
    store: str | Path | Store | None = None,
    name: str | None = None,
    labelled: bool = True,
    folds: Sequence[str | int] | None = None,
    by: Sequence[str] | None = None,
    audio_root: str | Path | None = None,
    group_by: str | None = None,
    group_pattern: str | None = None,
    columns: ColumnMapping | None = None,
    task: Task | None = None,
    labels: LabelTables = None,
    cluster: Cluster = None,
    workers: int | None = None,
    device: str | None = None,
    progress: bool = True,
) -> PatchesRef:
    """Store the recipe's patches of every readable clip, and make the folds.

    The keywords are those of `asc_pipeline.run`, and apply to every task that derives from these
    patches. With `labelled=False`, clips need no labels and there are no folds. The result's
    `folds` and `branches` are the names that other tasks take.
    """
    request = RunRequest(
        source=DatasetSource(
            data,
            audio_root=audio_root,
            group_by=group_by,
            group_pattern=group_pattern,
            columns=columns or (),
            task=task,
            labels=to_url_list(labels or ()),
        ),
        recipe=recipe,
        overrides=overrides or (),
        store=store,
        name=name,
        folds=folds or (),
        by=by or (),
        labelled=labelled,
        execution=ExecutionOptions.from_arguments(
            cluster=cluster, workers=workers, device=device, progress=progress
        ),
    )
    inputs = load_run_inputs(request)
    with inputs.open_session() as session:
        patches = network_operations.materialize_patches(session, inputs)
    report_patches(patches)
    return patches


def _format_training_name(patches: PatchesRef, branch: str, fold: str | None, model: int) -> str:
    member = EnsembleMember(branch, model)
    return network_operations.format_network_title(patches.context.recipe, member, fold)


@task(**_build_task_settings(_format_training_name))
def train_network(
    patches: PatchesRef, branch: str, fold: str | None = None, model: int = 1
) -> NetworkRef:
    """Train a branch's network on a fold's training clips.

    A frozen branch needs no fold, and gives its pretrained weights. `model` numbers several
    networks of one branch that are to vote.
    """
    return _run_operation(
        network_operations.train_network, patches.context, patches, branch, fold, model
    )


def _format_superclasses_name(network: NetworkRef) -> str:
    return format_title("superclasses", network.fold, network.member.name)


@task(**_build_task_settings(_format_superclasses_name))
def find_superclasses(network: NetworkRef) -> SuperclassesRef:
    """Cluster the classes that a trained network confuses. See the result's `of_class`."""
    return _run_operation(network_operations.find_superclasses, network.context, network)


def _format_expansion_name(superclasses: SuperclassesRef) -> str:
    return format_title("train", superclasses.fold, f"{superclasses.network.member.name}-le")


@task(**_build_task_settings(_format_expansion_name))
def expand_labels(superclasses: SuperclassesRef) -> NetworkRef:
    """Train the network further, to also predict its super-classes."""
    return _run_operation(network_operations.expand_labels, superclasses.context, superclasses)


def _format_embedding_name(network: NetworkRef) -> str:
    return format_title("embed", network.fold, network.member.name)


@task(**_build_task_settings(_format_embedding_name))
def extract_features(network: NetworkRef) -> FeaturesRef:
    """Store a network's deep features of every clip."""
    features = _run_operation(network_operations.extract_features, network.context, network)
    network_name = features.title.removeprefix("embed ")
    _add_table_asset(network.context, features.embedder.key, f"{network_name} deep features")
    return features


def _format_augmentation_name(features: Sequence[FeaturesRef], fold: str | None) -> str:
    return format_title("augment", fold or _get_fold(features), "copies")


@task(**_build_task_settings(_format_augmentation_name))
def embed_copies(features: Sequence[FeaturesRef], fold: str | None = None) -> AugmentedFeaturesRef:
    """Store the networks' deep features of the augmented samples, decoding each clip once.

    This only saves time: `fit_pca` embeds any augmented samples that it lacks.
    """
    return _run_operation(head_operations.embed_copies, features[0].context, features, fold)


def _format_stress_test_name(features: Sequence[FeaturesRef], fold: str | None) -> str:
    return format_title("augment", fold or _get_fold(features), "stress")


@task(**_build_task_settings(_format_stress_test_name))
def embed_stressed(
    features: Sequence[FeaturesRef], fold: str | None = None
) -> AugmentedFeaturesRef:
    """Do what `embed_copies` does, for the stress test that `score_fold` scores."""
    return _run_operation(head_operations.embed_stressed, features[0].context, features, fold)


def _format_pca_name(features: FeaturesRef, fold: str | None, **_: Any) -> str:
    return format_title("pca", fold or features.fold, features.member.name)


@task(**_build_task_settings(_format_pca_name))
def fit_pca(
    features: FeaturesRef, fold: str | None = None, copies: AugmentedFeaturesRef | None = None
) -> ProjectionRef:
    """Fit a PCA to a fold's training clips. `fold` defaults to that of a trained network."""
    return _run_operation(head_operations.fit_pca, features.context, features, fold, copies)


@task(**_build_task_settings(head_operations.format_svm_title))
def fit_svm(projections: Sequence[ProjectionRef]) -> SvmRef:
    """Fit and calibrate an SVM on the concatenated projections of one fold."""
    return _run_operation(head_operations.fit_svm, projections[0].context, projections)


@task(**_build_task_settings(lambda parts: format_title("flags", _get_fold(parts))))
def fit_flags(parts: Sequence[ModelPartRef]) -> FlagsRef:
    """Fit one fold's thresholds for silent and unfamiliar audio, as one more of its parts.

    `score_fold` and `save_run` do it themselves for parts that lack them.
    """
    return _run_operation(head_operations.fit_flags, parts[0].context, parts)


@task(**_build_task_settings(lambda parts, **_: format_title("score", _get_fold(parts))))
def score_fold(
    parts: Sequence[ModelPartRef], stressed: AugmentedFeaturesRef | None = None
) -> ScoresRef:
    """Score one fold's test clips with its SVMs, and with its trained networks' own votes."""
    return _run_operation(head_operations.score_fold, parts[0].context, parts, stressed)


@task(task_run_name="save run", **TASK_SETTINGS)
def save_run(
    patches: PatchesRef, scores: Sequence[ScoresRef] = (), final: Sequence[ModelPartRef] = ()
) -> Result:
    """Record a run, with its report, for `asc runs`, `asc predict` and the other commands.

    `final` holds the parts of the fold `final`, which become the model. Results that no run
    records are removed by `asc gc` after a few days.
    """
    with patches.context.open_session() as session:
        outputs = GraphOutputs(list(scores), head_operations.ensure_flags(session, final))
        result, is_new = run_recording.save_run(session, patches, outputs)
    if result.model:
        add_asset(
            f"{patches.context.inputs.store_url}/runs/{result.name}",
            f"{result.name} model",
            run=result.run,
            accuracy=result.accuracy,
        )
    if not is_new:
        mark_cached()
    return result
