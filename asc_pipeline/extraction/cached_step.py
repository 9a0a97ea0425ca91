"""The base class of steps whose result is stored as an artifact, under a key of their inputs."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar

from asc_pipeline.execution.jobs import ExecutionMode, JobContext
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.records import Artifact, Blob
from asc_pipeline.storage.artifacts import Arrays
from asc_pipeline.storage.store import Store

StepOutput = tuple[Arrays, dict[str, Any]]  # Tensors by name, and JSON metadata


class CachedStep(ABC):
    """A pure function of its inputs, which `Session.run_step` computes at most once per store.

    Attributes:
        stage: The stored name of this kind of step. It is part of the key.
        version: Increment it whenever the same inputs should give a different result.
        mode: How the executor schedules the step.
        runs_network: As for `Job`.
    """

    stage: ClassVar[str]
    version: ClassVar[int] = 1
    mode: ClassVar[ExecutionMode] = "alone"
    runs_network: ClassVar[bool] = False

    @abstractmethod
    def get_key_inputs(self) -> list[Any]:
        """Return everything that the result depends on. Give an artifact by its content digest."""

    @abstractmethod
    def compute(self, store: Store, context: JobContext) -> StepOutput:
        """Compute the result, without storing it."""

    @cached_property
    def key(self) -> str:
        """Return the digest of the stage, the version and the inputs."""
        return compute_digest([self.stage, self.version, *self.get_key_inputs()])

    def run(self, store: Store, context: JobContext) -> Artifact:
        """Compute and commit the result, unless another run or an earlier attempt already has."""
        if artifact := store.artifacts.fetch_current(self.stage, self.key):
            return artifact
        arrays, metadata = self.compute(store, context)
        return store.artifacts.commit(self.stage, self.key, arrays, metadata)

    def create_placeholder(self) -> Artifact:
        """Return a substitute for the result in a plan. No store has a key derived from it."""
        blob = Blob(path="", digest=f"pending {self.key}", size=0)
        return Artifact(stage=self.stage, key=self.key, blob=blob, metadata={})
