"""A session: an open store, an executor and a lease, for the duration of a command or task."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

from asc_pipeline.errors import CorruptDataError, PermanentStorageError
from asc_pipeline.execution.array_cache import ArrayCache
from asc_pipeline.execution.executors import open_executor
from asc_pipeline.execution.jobs import Executor, Job, JobContext
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.execution.resource_cache import ResourceCache
from asc_pipeline.extraction.cached_step import CachedStep
from asc_pipeline.extraction.materialization import (
    ComputedKeys,
    ResolvedDataset,
    find_pending_clips,
    materialize_tables,
)
from asc_pipeline.extraction.stream import TableDefinition
from asc_pipeline.formatting import format_count
from asc_pipeline.schemas.records import Artifact
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.leases import acquire_lease
from asc_pipeline.storage.store import Store
from asc_pipeline.storage.verification import drop_corrupt_object

MAX_REPAIR_COUNT = 100

# "write": create the store if necessary, hold a lease that excludes `gc`, compute missing results.
# "read": use no write access and no lease. A missing result raises `PermanentStorageError`.
# "auto": "write" if the store accepts writes, and otherwise "read".
# "plan": as "read", but a missing result gives a placeholder.
SessionMode = Literal["write", "read", "auto", "plan"]


class StepResult(NamedTuple):
    """A step and its artifact.

    Attributes:
        artifact: In a plan, a placeholder if the step has no stored result.
        computed: Whether the step was computed or, in a plan, would be.
        seconds: The duration of the computation.
    """

    step: CachedStep
    artifact: Artifact
    computed: bool
    seconds: float = 0


class Session:
    """Looks up results in a store, and computes the missing ones on an executor.

    Attributes:
        planning: Whether missing results give placeholders, so that nothing is computed.
        read_only: Whether missing results raise `PermanentStorageError`.
        array_cache: Intermediate arrays that its steps share.
    """

    def __init__(
        self, store: Store, executor: Executor, *, planning: bool = False, read_only: bool = False
    ) -> None:
        self.store = store
        self.executor = executor
        self.planning = planning
        self.read_only = read_only
        self.array_cache = ArrayCache()
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def as_planning_session(self) -> Session:
        """Return a session on the same store and executor that computes nothing."""
        return Session(self.store, self.executor, planning=True)

    def get_lock(self, key: str) -> threading.Lock:
        """Return the lock for the result `key`, so that concurrent folds compute it only once."""
        return self._locks[key]

    def require_writable(self, missing_result: str) -> None:
        """Raise `PermanentStorageError`, naming `missing_result`, if the session is read-only."""
        if self.read_only:
            raise PermanentStorageError(
                f"The store {self.store.url} is read-only and lacks {missing_result}. Run the "
                "command with write access to the store, or pass another with --store."
            )

    def materialize_tables(
        self, resolved: ResolvedDataset, tables: Sequence[TableDefinition], title: str
    ) -> tuple[ResolvedDataset, ComputedKeys]:
        """Give every readable clip a row in each of `tables`.

        Returns:
            The data set without its unreadable clips, and the keys of the rows that were
            computed or, in a plan, would be.
        """
        if not self.planning and not self.read_only:
            return materialize_tables(resolved, tables, self.store, self.executor, title)
        pending_clips = find_pending_clips(resolved, tables, self.store)
        if pending_clips:
            self.require_writable(f"the features of {format_count(len(pending_clips), 'clip')}")
        pending_keys = {
            table.key: {
                clip.key for clip, missing_tables in pending_clips if table.key in missing_tables
            }
            for table in tables
        }
        return resolved, pending_keys

    def retry_after_repair[R](self, operation: Callable[[], R]) -> R:
        """Call `operation`, and retry it after removing each corrupt cached object that it meets.

        Raises:
            CorruptDataError: If the session is read-only, the same object is corrupt twice, or
                more than `MAX_REPAIR_COUNT` are.
        """
        dropped_paths: set[str] = set()
        while True:
            try:
                return operation()
            except CorruptDataError as error:
                is_repairable = not self.read_only and error.path not in dropped_paths
                if not is_repairable or len(dropped_paths) > MAX_REPAIR_COUNT:
                    raise
                dropped_paths.add(error.path)
                self.executor.progress.print_message(
                    f"{error.path} {error.args[1]}; rebuilding it."
                )
                drop_corrupt_object(self.store, error.path)
                self.store.refresh()

    def run_step(self, step: CachedStep, title: str) -> StepResult:
        """Return the stored result of `step`, or compute it under the progress bar `title`."""
        with self.get_lock(step.key):
            if artifact := self.store.artifacts.find_listed(step.stage, step.key):
                return StepResult(step, artifact, computed=False)
            if self.planning:
                return StepResult(step, step.create_placeholder(), computed=True)
            self.require_writable(f"the result of the step {title!r}")
            start_time = time.monotonic()
            run_step = partial(_run_step, step, self.store, self.array_cache)
            job = Job(run_step, runs_network=step.runs_network)
            (artifact,) = self.executor.run(title, [job], step.mode)
            self.store.artifacts.add_to_listing(artifact)
            return StepResult(step, artifact, computed=True, seconds=time.monotonic() - start_time)


def _run_step(
    step: CachedStep, store: Store, array_cache: ArrayCache, context: JobContext
) -> Artifact:
    return step.run(store, replace(context, array_cache=array_cache))


@contextmanager
def open_session(
    store_location: urls.PathOrUrl | Store | None,
    execution: ExecutionOptions | Executor,
    *,
    mode: SessionMode = "write",
    required_urls: Sequence[str] = (),
    cache: ResourceCache | None = None,
) -> Iterator[Session]:
    """Open a store, an executor and, for writing, a lease that excludes `gc`.

    Args:
        store_location: The store, or None for the default. A `Store` is opened anew, not modified.
        execution: The options of a new executor, or an open executor that the caller owns.
        mode: See `SessionMode`. After "auto", `Session.read_only` gives the outcome.
        required_urls: Files that a new executor's cluster workers must access, besides the store.
        cache: For a new executor, as in `open_executor`.

    Raises:
        PermanentStorageError: If `mode` is "write" and the store refuses writes.
    """
    store = Store(store_location)
    is_writing = mode in ("write", "auto")
    if is_writing:
        try:
            store.open_for_writing()
        except PermanentStorageError:
            if mode == "write":
                raise
            is_writing = False
    with ExitStack() as stack:
        if isinstance(execution, ExecutionOptions):
            marker_urls = [f"{store.url}/{urls.STORE_MARKER}"] if store.exists else []
            executor = stack.enter_context(
                open_executor(execution, required_urls=[*marker_urls, *required_urls], cache=cache)
            )
        else:
            executor = execution
        if is_writing:
            # A store in the current format opens without a write, so the lease is the first one.
            try:
                stack.enter_context(
                    acquire_lease(store.url, "run", executor.progress.print_message)
                )
            except PermanentStorageError:
                if mode == "write":
                    raise
                store, is_writing = Store(store), False
        is_planning = mode == "plan"
        yield Session(
            store, executor, planning=is_planning, read_only=not (is_writing or is_planning)
        )
