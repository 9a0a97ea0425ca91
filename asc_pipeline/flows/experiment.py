"""The flows `asc-run` and `asc-features`. `experiments.graph.build_graph` lists their stages.

Each has two entry points. `run` and `features` take plain parameters, so that they can be served
or deployed. `run_as_flow` takes a run that the Python API has already prepared.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from prefect import Flow, flow, runtime
from prefect.task_runners import ThreadPoolTaskRunner

from asc_pipeline.datasets.loaders.sources import DatasetSource
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.execution.orchestration.reporting import publish_table
from asc_pipeline.experiments.pipeline import PreparedRun, run_pipeline
from asc_pipeline.experiments.recipes.loading import DEFAULT_RECIPE
from asc_pipeline.experiments.request import RunRequest
from asc_pipeline.experiments.run_inputs import load_run_inputs
from asc_pipeline.flows.runner import PrefectRunner
from asc_pipeline.schemas.base import Task
from asc_pipeline.schemas.results import Result
from asc_pipeline.schemas.scores import get_headline
from asc_pipeline.storage.filesystem.urls import to_url_list

RUN_FLOW_NAME = "asc-run"
FEATURES_FLOW_NAME = "asc-features"
MAX_CONCURRENT_TASK_COUNT = 256


def _get_flow_run_name() -> str:
    parameters = runtime.flow_run.parameters
    return (
        parameters.get("name")
        or parameters.get("from_run")
        or Path(parameters.get("data") or "").name
    )


@flow(
    name=RUN_FLOW_NAME,
    flow_run_name=_get_flow_run_name,
    persist_result=False,
    task_runner=ThreadPoolTaskRunner(max_workers=MAX_CONCURRENT_TASK_COUNT),
)
def run(
    data: str | Path | None = None,
    recipe: str | Path | None = None,
    overrides: list[str] | dict[str, Any] | None = None,
    store: str | Path | None = None,
    name: str | None = None,
    folds: list[str | int] | None = None,
    by: list[str] | None = None,
    audio_root: str | Path | None = None,
    group_by: str | None = None,
    group_pattern: str | None = None,
    columns: list[str] | dict[str, str] | None = None,
    cluster: str | None = None,
    workers: int | None = None,
    device: str | None = None,
    progress: bool = True,
    task: Task | None = None,
    labels: list[str] | None = None,
    from_run: str | None = None,
) -> Result:
    """Cross-validate a recipe on `data`, fit the final model and write the report."""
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
    return _run_request(request)


@flow(name=FEATURES_FLOW_NAME, flow_run_name=_get_flow_run_name, persist_result=False)
def features(
    data: str | Path,
    recipe: str | Path = DEFAULT_RECIPE,
    overrides: list[str] | dict[str, Any] | None = None,
    store: str | Path | None = None,
    name: str | None = None,
    audio_root: str | Path | None = None,
    group_by: str | None = None,
    group_pattern: str | None = None,
    columns: list[str] | dict[str, str] | None = None,
    cluster: str | None = None,
    workers: int | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Result:
    """Only materialize the recipe's patches. Labels are optional."""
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
    return _run_request(request)


def run_as_flow(prepared_run: PreparedRun, on_start: Callable[[str], None] | None = None) -> Result:
    """Finish `prepared_run` in a new flow run, whose ID is first passed to `on_start`."""
    inputs = prepared_run.inputs
    prepared_flow = _PreparedRunFlow(
        _run_tasks,
        name=RUN_FLOW_NAME if inputs.labelled else FEATURES_FLOW_NAME,
        description=(run if inputs.labelled else features).description,
        validate_parameters=False,
        persist_result=False,
        task_runner=ThreadPoolTaskRunner(max_workers=MAX_CONCURRENT_TASK_COUNT),
        # A string would be treated as a format template.
        flow_run_name=lambda: inputs.name,
    )
    return prepared_flow(prepared_run, on_start)


class _PreparedRunFlow(Flow[..., Result]):
    """A flow whose argument is a `PreparedRun`, which holds an open session and credentials."""

    def serialize_parameters(self, parameters: Any) -> dict[str, Any]:
        """Return what Prefect's server records: only the request, without credentials."""
        inputs = parameters["prepared_run"].inputs
        request = replace(inputs.request, store=inputs.store_url)
        return super().serialize_parameters(request.to_parameters())


def _run_request(request: RunRequest) -> Result:
    inputs = load_run_inputs(request)
    with inputs.open_session() as session:
        return _run_tasks(PreparedRun(inputs, session))


def _run_tasks(prepared_run: PreparedRun, on_start: Callable[[str], None] | None = None) -> Result:
    """Run the pipeline as tasks of the current flow run, and attach the scores to it."""
    if on_start:
        on_start(runtime.flow_run.id)
    result = run_pipeline(PrefectRunner(prepared_run))
    metric_name = get_headline(result.scores)[0] if result.scores else "accuracy"
    publish_table(
        "asc-scores",
        f"{metric_name.capitalize()} on unseen clips; the headline is first",
        [{"system": name, metric_name: round(score, 4)} for name, score in result.systems.items()],
    )
    return result
