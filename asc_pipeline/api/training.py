"""The functions `run`, `features` and `plan`."""

from collections.abc import Sequence
from importlib import import_module

from asc_pipeline.datasets.loaders.sources import DatasetSource
from asc_pipeline.datasets.tabular.columns import ColumnMapping
from asc_pipeline.execution.cluster import Cluster
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.execution.orchestration import connection
from asc_pipeline.experiments.fold_plan import get_patch_tables
from asc_pipeline.experiments.pipeline import PreparedRun, load_stored_result, plan_run, prepare_run
from asc_pipeline.experiments.recipes.loading import DEFAULT_RECIPE, Overrides
from asc_pipeline.experiments.request import LabelTables, RunRequest
from asc_pipeline.experiments.run_inputs import RunInputs, load_run_inputs
from asc_pipeline.schemas.base import Task
from asc_pipeline.schemas.networks import ExportedNetworkConfig, needs_pytorch
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.schemas.results import Plan, Result
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.filesystem.urls import to_url_list
from asc_pipeline.storage.store import Store


def run(
    data: urls.PathOrUrl | None = None,
    *,
    recipe: urls.PathOrUrl | Recipe | None = None,
    overrides: Overrides | None = None,
    store: urls.PathOrUrl | Store | None = None,
    name: str | None = None,
    folds: Sequence[str | int] | None = None,
    by: Sequence[str] | None = None,
    audio_root: urls.PathOrUrl | None = None,
    group_by: str | None = None,
    group_pattern: str | None = None,
    columns: ColumnMapping | None = None,
    task: Task | None = None,
    labels: LabelTables = None,
    from_run: str | None = None,
    cluster: Cluster = None,
    workers: int | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Result:
    """Cross-validate a recipe on `data`, fit the final model and write the report.

    Only what the store lacks is computed. The result has the scores, and the URLs of the model and
    the report.

    Args:
        data: The path or URL of a directory of class directories, a glob, a table or a public
            data set.
        recipe: A built-in recipe's name, a YAML file or a `Recipe`. By default, `fast`.
        overrides: Recipe fields to change, as in `{"svm.c": 10}` or `["svm.c=10"]`.
        store: A directory or URL. By default `ASC_STORE`, or `./asc-store`.
        name: The run's name. By default, from the data and the recipe.
        folds: Evaluate only these folds, and fit no final model.
        by: Columns to break the score down by.
        audio_root: The base of a table's relative paths. By default, the table's directory.
        group_by: A column, `folder` or `file`: what makes clips a group, which folds never split.
        group_pattern: A regular expression that takes the group from a file's name.
        columns: A table's headings by role, as in `{"label": "species"}`.
        task: `classes`, `tags` or `events`. By default, inferred from the data.
        labels: Tables, such as `review` writes, whose rows correct labels or add clips.
        from_run: Instead of `data` and `recipe`, a run (`NAME@N`, a name or an alias) to repeat
            from its recorded recipe, clips, labels, groups and folds. Clips whose files have
            changed or are gone are `skipped`. `audio_root` then says where moved audio is.
        cluster: A Dask scheduler's address, or your own `Client` or cluster.
        workers: Cores to use. By default, all that are allowed.
        device: `cpu`, `cuda`, `cuda:0,cuda:2` or `mps`. By default every GPU, or else the CPU.
        progress: Whether to show progress on stderr.
    """
    request = RunRequest(
        source=DatasetSource(
            data or "",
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
        from_run=from_run,
        execution=ExecutionOptions.from_arguments(
            cluster=cluster, workers=workers, device=device, progress=progress
        ),
    )
    return _execute_run(load_run_inputs(request))


def features(
    data: urls.PathOrUrl,
    *,
    recipe: urls.PathOrUrl | Recipe = DEFAULT_RECIPE,
    overrides: Overrides | None = None,
    store: urls.PathOrUrl | Store | None = None,
    name: str | None = None,
    out: urls.PathOrUrl | None = None,
    audio_root: urls.PathOrUrl | None = None,
    group_by: str | None = None,
    group_pattern: str | None = None,
    columns: ColumnMapping | None = None,
    cluster: Cluster = None,
    workers: int | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Result:
    """Only materialize the recipe's patches. Labels are optional.

    With `out`, a path or URL that ends in `.zarr`, also write them there as one labelled data set.
    The other keywords are those of `run`.
    """
    request = RunRequest(
        source=DatasetSource(
            data,
            audio_root=audio_root,
            group_by=group_by,
            group_pattern=group_pattern,
            columns=columns or (),
        ),
        recipe=recipe,
        overrides=overrides or (),
        store=store,
        name=name,
        labelled=False,
        execution=ExecutionOptions.from_arguments(
            cluster=cluster, workers=workers, device=device, progress=progress
        ),
    )
    inputs = load_run_inputs(request)
    if not out:
        return _execute_run(inputs)
    from asc_pipeline.extraction.zarr_export import check_export_target, export_zarr

    output_url, patch_tables = urls.normalize_url(out), get_patch_tables(inputs.recipe)
    check_export_target(output_url, list(patch_tables))
    result = _execute_run(inputs)
    with inputs.open_session() as session:
        groups = {
            spectrogram_name: (
                session.store.patches(result.run, spectrogram_name),
                table.describe(),
            )
            for spectrogram_name, table in patch_tables.items()
        }
        export_zarr(session.executor, result.run, groups, output_url)
    return result.model_copy(update={"out": urls.redact_url(output_url)})


def plan(
    data: urls.PathOrUrl | None = None,
    *,
    recipe: urls.PathOrUrl | Recipe | None = None,
    overrides: Overrides | None = None,
    store: urls.PathOrUrl | Store | None = None,
    name: str | None = None,
    folds: Sequence[str | int] | None = None,
    by: Sequence[str] | None = None,
    audio_root: urls.PathOrUrl | None = None,
    group_by: str | None = None,
    group_pattern: str | None = None,
    columns: ColumnMapping | None = None,
    task: Task | None = None,
    labels: LabelTables = None,
    from_run: str | None = None,
    cluster: Cluster = None,
    workers: int | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Plan:
    """Return what `run` would compute and reuse with the same keywords, and why.

    It writes nothing. Counts that follow from a missing training are upper bounds.
    """
    request = RunRequest(
        source=DatasetSource(
            data or "",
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
        from_run=from_run,
        execution=ExecutionOptions.from_arguments(
            cluster=cluster, workers=workers, device=device, progress=progress
        ),
    )
    return plan_run(request)


def _execute_run(inputs: RunInputs) -> Result:
    """Answer from the store if there is nothing to compute, or else run the flow under Prefect."""
    with prepare_run(inputs) as prepared_run:
        # A user's own server shows every run, even one with nothing to compute.
        if not connection.has_external_server() and (result := load_stored_result(prepared_run)):
            return result
        server = connection.start_server()
        _preload_modules(prepared_run)
        with connection.connect_to_server(server):
            from asc_pipeline.flows.experiment import run_as_flow

            return run_as_flow(prepared_run, server.watch_flow_run if server else None)


def _preload_modules(prepared_run: PreparedRun) -> None:
    """Import what the flow will need, while the embedded server is still starting."""
    module_names = ["prefect.main", "asc_pipeline.flows.experiment", "dask.threaded"]
    inputs = prepared_run.inputs
    embeds_new_clips = inputs.labelled and not prepared_run.stored_patches
    uses_pytorch = any(
        not isinstance(branch.network, ExportedNetworkConfig) and needs_pytorch(branch.network)
        for branch in inputs.recipe.branches.values()
    )
    if embeds_new_clips and uses_pytorch and not inputs.request.execution.cluster:
        module_names.append("torch")
    for module_name in module_names:
        import_module(module_name)
