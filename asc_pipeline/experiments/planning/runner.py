"""Build an experiment's graph from the store alone, computing nothing."""

from collections.abc import Callable, Hashable

from asc_pipeline.experiments.graph import Calls, GraphOutputs, build_graph
from asc_pipeline.experiments.references import PatchesRef
from asc_pipeline.extraction.session import Session
from asc_pipeline.storage.filesystem import objects


class PlanningRunner:
    """A `StepRunner` that looks each result up, and returns a placeholder for a missing one."""

    def __init__(self, session: Session) -> None:
        self.session = session.as_planning_session()

    def run_stage[K: Hashable, R](
        self, title: str, operation: Callable[..., R], calls: Calls[K]
    ) -> dict[K, R]:
        """Look up the result of each call, concurrently if the store is remote."""
        references = objects.map_concurrently(
            lambda arguments: operation(self.session, *arguments),
            calls.values(),
            storage_url=self.session.store.url,
        )
        return dict(zip(calls, references, strict=True))


def plan_graph(session: Session, patches: PatchesRef) -> GraphOutputs:
    """Return the graph's outputs. A reference that is not `reused` is one that a run computes."""
    return build_graph(patches, PlanningRunner(session))
