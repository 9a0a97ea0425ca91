"""Take a run from its inputs to its record.

`prepare_run` finds what the store already has. If that is everything, `load_stored_result`
answers without importing Prefect or PyTorch. Otherwise `run_pipeline` computes the rest through
a runner: `InProcessRunner`, or the subclass in `asc_pipeline.flows` that uses Prefect's tasks.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager

from asc_pipeline.errors import CorruptDataError
from asc_pipeline.experiments import network_operations
from asc_pipeline.experiments.fold_plan import get_first_pass_tables
from asc_pipeline.experiments.graph import Calls, GraphOutputs, build_graph
from asc_pipeline.experiments.planning.explanation import describe_plan, warn_of_changed_grouping
from asc_pipeline.experiments.planning.runner import plan_graph
from asc_pipeline.experiments.references import PatchesRef
from asc_pipeline.experiments.request import RunRequest
from asc_pipeline.experiments.run_inputs import RunInputs, load_run_inputs
from asc_pipeline.experiments.run_recording import save_run
from asc_pipeline.extraction.materialization import ResolvedDataset, find_pending_clips
from asc_pipeline.extraction.session import Session
from asc_pipeline.schemas.results import Plan, Result


class PreparedRun:
    """A run's inputs and open session, with what has been looked up in the store so far.

    It is not a dataclass, because Prefect would traverse every clip of a dataclass argument.

    Attributes:
        inputs: The validated request.
        session: The session that all the run's steps share.
        resolved_dataset: The clips' content hashes and audio metadata, if they were looked up.
        stored_patches: The patches, if the store was found to have them all.
        planned_outputs: The plan of the graph, if there are `stored_patches`.
    """

    def __init__(self, inputs: RunInputs, session: Session) -> None:
        self.inputs = inputs
        self.session = session
        self.resolved_dataset: ResolvedDataset | None = None
        self.stored_patches: PatchesRef | None = None
        self.planned_outputs: GraphOutputs | None = None

    def discard_lookups(self) -> None:
        """Forget what was looked up, after a failed attempt has changed the store."""
        self.resolved_dataset = self.stored_patches = self.planned_outputs = None

    def materialize_patches(self) -> PatchesRef:
        """Return the patches, computing any that are missing. Their tasks share `session`."""
        try:
            patches = self.stored_patches or network_operations.materialize_patches(
                self.session, self.inputs, self.resolved_dataset
            )
        except Exception:
            self.discard_lookups()  # A retry then reuses the shards that this attempt committed.
            raise
        patches.context.shared_session = self.session
        return patches


class InProcessRunner:
    """A `StepRunner` that calls each operation directly, in order, with no orchestrator."""

    def __init__(self, run: PreparedRun) -> None:
        self.run = run

    def materialize_patches(self) -> PatchesRef:
        """Store the missing patches, and make the folds."""
        return self.run.materialize_patches()

    def publish_plan(self, patches: PatchesRef) -> None:
        """Show the plan in the orchestrator's interface. This runner has none."""

    def run_stage[K: Hashable, R](
        self, title: str, operation: Callable[..., R], calls: Calls[K]
    ) -> dict[K, R]:
        """Call `operation` with each tuple of arguments."""
        results = {}
        with self.open_stage_bar(title, len(calls)) as advance:
            for key, arguments in calls.items():
                results[key] = operation(self.run.session, *arguments)
                advance(1)
        return results

    def save_run(self, patches: PatchesRef, outputs: GraphOutputs) -> Result:
        """Record the run in the store."""
        result, _ = save_run(self.run.session, patches, outputs)
        return result

    def open_stage_bar(
        self, title: str, call_count: int
    ) -> AbstractContextManager[Callable[[float], None]]:
        """Open the progress bar that counts a stage's calls."""
        progress = self.run.session.executor.progress
        return progress.open_bar(f"{title} ({call_count})", call_count, of_bars=True)


@contextmanager
def prepare_run(inputs: RunInputs) -> Iterator[PreparedRun]:
    """Open the run's session, and look up its clips. If no patches are missing, plan its graph."""
    with inputs.open_session() as session:
        run = PreparedRun(inputs, session)
        run.resolved_dataset = network_operations.resolve_clips(session, inputs)
        first_pass_tables = get_first_pass_tables(inputs)
        if not find_pending_clips(run.resolved_dataset, first_pass_tables, session.store):
            run.stored_patches = run.materialize_patches()
            run.planned_outputs = plan_graph(session, run.stored_patches)
        yield run


def load_stored_result(run: PreparedRun) -> Result | None:
    """Record the run and return its result if there is nothing to compute, or else return None."""
    patches, outputs = run.stored_patches, run.planned_outputs
    if patches is None or outputs is None:
        return None
    if not all(reference.reused for reference in outputs.list_references(patches)):
        return None
    try:
        warn_of_changed_grouping(run.session, patches)
        result, _ = save_run(run.session, patches, outputs)
    except CorruptDataError:
        return None  # `run_pipeline` meets the same error, and repairs the store.
    return result


def run_pipeline(runner: InProcessRunner) -> Result:
    """Compute whatever the store lacks for `runner.run`, and record the run.

    If a stored object proves to be corrupt, it is deleted and the graph is built again.
    """
    run, attempt_indices = runner.run, itertools.count()

    def attempt_run() -> Result:
        is_retry = next(attempt_indices) > 0
        if is_retry:
            run.discard_lookups()
        patches = runner.materialize_patches()
        if run.inputs.labelled and not is_retry:
            runner.publish_plan(patches)
            warn_of_changed_grouping(run.session, patches)
        outputs = build_graph(patches, runner)
        return runner.save_run(patches, outputs)

    return run.session.retry_after_repair(attempt_run)


def run_in_process(request: RunRequest) -> Result:
    """Carry out `request` without Prefect: with no history, retries or concurrent steps."""
    with prepare_run(load_run_inputs(request)) as run:
        return load_stored_result(run) or run_pipeline(InProcessRunner(run))


def plan_run(request: RunRequest) -> Plan:
    """Return what `request` would compute and reuse. Nothing is written."""
    inputs = load_run_inputs(request)
    with inputs.open_session(planning=True) as session:
        patches = network_operations.materialize_patches(session, inputs)
        warn_of_changed_grouping(session, patches)
        return describe_plan(session, patches, plan_graph(session, patches))
