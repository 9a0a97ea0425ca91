"""Run an experiment's graph as Prefect tasks."""

from collections.abc import Callable, Hashable
from typing import Any

from prefect import Task, task
from prefect.futures import wait

from asc_pipeline import tasks
from asc_pipeline.execution.orchestration.reporting import TASK_SETTINGS, publish_table
from asc_pipeline.experiments import head_operations, network_operations
from asc_pipeline.experiments.graph import Calls, GraphOutputs
from asc_pipeline.experiments.pipeline import InProcessRunner, PreparedRun
from asc_pipeline.experiments.planning.explanation import build_plan_rows
from asc_pipeline.experiments.planning.runner import plan_graph
from asc_pipeline.experiments.references import PatchesRef
from asc_pipeline.schemas.results import Result

TASK_BY_OPERATION: dict[Callable[..., Any], Task[..., Any]] = {
    network_operations.train_network: tasks.train_network,
    network_operations.find_superclasses: tasks.find_superclasses,
    network_operations.expand_labels: tasks.expand_labels,
    network_operations.extract_features: tasks.extract_features,
    head_operations.embed_copies: tasks.embed_copies,
    head_operations.embed_stressed: tasks.embed_stressed,
    head_operations.fit_pca: tasks.fit_pca,
    head_operations.fit_svm: tasks.fit_svm,
    head_operations.fit_flags: tasks.fit_flags,
    head_operations.score_fold: tasks.score_fold,
}
TRAINING_OPERATIONS = (network_operations.train_network, network_operations.expand_labels)
PATCHES_TASK_SETTINGS: dict[str, Any] = TASK_SETTINGS | {
    "name": "materialize_patches",
    "task_run_name": "patches",
}


@task(**PATCHES_TASK_SETTINGS)
def materialize_run_patches(run: PreparedRun) -> PatchesRef:
    """Do what `tasks.materialize_patches` does, for clips that are already listed."""
    patches = run.materialize_patches()
    tasks.report_patches(patches)
    return patches


class PrefectRunner(InProcessRunner):
    """A `StepRunner` that makes each call a task run of the current flow."""

    def materialize_patches(self) -> PatchesRef:
        """Store the missing patches and make the folds, as the task run `patches`."""
        return materialize_run_patches(self.run)

    def publish_plan(self, patches: PatchesRef) -> None:
        """Attach the plan to the flow run, as the artifact `asc-plan`."""
        session = self.run.session
        outputs = self.run.planned_outputs or plan_graph(session, patches)
        rows = build_plan_rows(session.store, patches, outputs)
        publish_table("asc-plan", "What this run computes and reuses", rows)

    def run_stage[K: Hashable, R](
        self, title: str, operation: Callable[..., R], calls: Calls[K]
    ) -> dict[K, R]:
        """Run the operation's task for each call, concurrently if there is hardware for that."""
        operation_task = TASK_BY_OPERATION[operation]
        if len(calls) < 2 or not self._can_run_concurrently(operation):
            return super().run_stage(
                title, lambda session, *arguments: operation_task(*arguments), calls
            )
        results = {}
        with self.open_stage_bar(title, len(calls)) as advance:
            futures = {key: operation_task.submit(*arguments) for key, arguments in calls.items()}
            try:
                for key, future in futures.items():
                    results[key] = future.result()
                    advance(1)
            except Exception:
                wait(list(futures.values()))  # Let the other tasks commit their results.
                raise
            except BaseException:
                self.run.session.executor.cancel()
                raise
        return results

    def save_run(self, patches: PatchesRef, outputs: GraphOutputs) -> Result:
        """Record the run, as the task run `save run`."""
        return tasks.save_run(patches, outputs.scores, outputs.final)

    def _can_run_concurrently(self, operation: Callable[..., Any]) -> bool:
        """Return True on a cluster, and for training on several devices.

        Any other operation already uses all the local cores.
        """
        inputs = self.run.inputs
        is_training = operation in TRAINING_OPERATIONS and any(
            not branch.frozen for branch in inputs.recipe.branches.values()
        )
        is_distributable = is_training or bool(inputs.request.execution.cluster)
        return is_distributable and self.run.session.executor.supports_parallel_training
