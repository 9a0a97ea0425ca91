"""The executor for a `dask.distributed` cluster. Workers access the audio and store directly."""

import logging
import threading
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from asc_pipeline.errors import InputError, SchedulerLostError, WorkerLostError
from asc_pipeline.execution.jobs import ExecutionMode, Job, MergeFunction
from asc_pipeline.execution.local import LocalExecutor
from asc_pipeline.formatting import format_names
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.filesystem.write_guards import get_lease_urls

if TYPE_CHECKING:
    import distributed
    from distributed.deploy.cluster import Cluster as DaskCluster

type Cluster = str | distributed.Client | DaskCluster | None

CONNECT_TIMEOUT_SECONDS = 10
WORKER_POLL_INTERVAL_SECONDS = 0.1

# Options hold only an address, so that they are serialisable. This weak index leads from it
# back to the caller's client or cluster, which has the credentials for it.
_clusters_by_address: WeakValueDictionary[str, Any] = WeakValueDictionary()


def get_cluster_address(cluster: Cluster) -> str | None:
    """Return the scheduler address of `cluster`, by which `open_client` finds it again."""
    if cluster is None or isinstance(cluster, str):
        return cluster
    scheduler = getattr(cluster, "scheduler", None)
    address = getattr(cluster, "scheduler_address", None) or getattr(scheduler, "address", None)
    if not address:
        raise InputError(
            f"Expected cluster to be a scheduler's address or a live Dask client, got {cluster!r}."
        )
    _clusters_by_address[address] = cluster
    return str(address)


@contextmanager
def open_client(address: str) -> Iterator[Any]:
    """Yield the caller's running client for `address`, or else a new one that closes on exit.

    Raises:
        InputError: If the scheduler does not answer within `CONNECT_TIMEOUT_SECONDS`.
    """
    import distributed

    target = _clusters_by_address.get(address, address)
    if isinstance(target, distributed.Client):
        if target.status == "running":
            yield target
            return
        target = address
    dask_logger = logging.getLogger("distributed")
    original_level = dask_logger.level
    dask_logger.setLevel(logging.CRITICAL)  # Failures reach the user as exceptions.
    try:
        with _connect_client(target, address) as client:
            yield client
    finally:
        if original_level != logging.CRITICAL:  # Otherwise an overlapping call restores it.
            dask_logger.setLevel(original_level)


def _connect_client(target: Any, address: str) -> Any:
    import distributed
    import pyarrow  # noqa: F401 (before the client's threads, as in `orchestration.reporting`)

    try:
        with warnings.catch_warnings(action="ignore"):  # `_check_workers` compares the versions.
            return distributed.Client(target, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {urls.redact_url(address)}.") from error


class ClusterExecutor:
    """Runs jobs on the workers of a Dask client. See `Executor`.

    Args:
        local_executor: Runs the jobs of mode "here".
        required_urls: Files that every worker must be able to access.
    """

    supports_parallel_training = True

    def __init__(
        self, client: Any, local_executor: LocalExecutor, required_urls: Sequence[str]
    ) -> None:
        self.client = client
        self.progress = local_executor.progress
        self.device = local_executor.device
        self.cache = local_executor.cache
        self._local_executor = local_executor
        self._required_urls = required_urls
        self._check_lock = threading.Lock()
        self._are_workers_checked = False
        self._active_futures: set[Any] = set()

    @property
    def workers(self) -> int:
        """Return the total thread count of the cluster, once it has a worker."""
        with self._translate_connection_errors():
            self._wait_for_workers()
            return max(1, sum(self.client.nthreads().values()))

    def get_dask_options(self) -> dict[str, Any]:
        """Return the keywords that select the cluster's scheduler."""
        self._wait_for_workers()
        return {"scheduler": self.client}

    def cancel(self) -> None:
        """Cancel the active tasks, and refuse new ones."""
        self._local_executor.cancel()
        self.client.cancel(list(self._active_futures))

    def run[R](
        self,
        title: str,
        jobs: Sequence[Job[R]],
        mode: ExecutionMode,
        merge: MergeFunction[R] | None = None,
    ) -> list[R]:
        """Run `jobs` as `Executor.run` describes.

        Raises:
            WorkerLostError: If a job repeatedly kills the worker that runs it.
            SchedulerLostError: If the scheduler exits or becomes unreachable.
        """
        if mode == "here" or not jobs:
            return self._local_executor.run(title, jobs, mode, merge)
        with self._translate_connection_errors():
            return self._run_on_workers(title, jobs, mode, merge)

    @contextmanager
    def _translate_connection_errors(self) -> Iterator[None]:
        """Raise `SchedulerLostError` in place of the errors of a disconnected Dask client."""
        try:
            yield
        except Exception as error:
            # The client may already have reconnected, but its futures stay cancelled.
            has_lost_futures = getattr(error, "reason", None) == "scheduler-connection-lost"
            if self.client.status == "running" and not has_lost_futures:
                raise
            raise SchedulerLostError(
                "The connection to the Dask scheduler was lost. Committed work is kept: run the "
                "command again once the scheduler is running."
            ) from error

    def _run_on_workers[R](
        self,
        title: str,
        jobs: Sequence[Job[R]],
        mode: ExecutionMode,
        merge: MergeFunction[R] | None,
    ) -> list[R]:
        from distributed import KilledWorker, as_completed

        self._wait_for_workers()
        job_futures, output_futures = self._submit_graph(title, jobs, mode, merge)
        weights = {future.key: job.weight for future, job in zip(job_futures, jobs, strict=True)}
        futures = {*job_futures, *output_futures}
        self._active_futures |= futures
        try:
            with self.progress.open_bar(title, sum(weights.values())) as advance_bar:
                for future in as_completed(job_futures, self.client.loop):
                    if future.status != "finished":
                        future.result()  # Raises the job's error, without waiting for the others.
                    advance_bar(weights[future.key])
            return list(self.client.gather(output_futures))
        except KilledWorker as error:
            raise WorkerLostError(
                f"{title}: one job repeatedly killed its worker. Check the workers' memory limit."
            ) from error
        finally:
            self._active_futures -= futures
            self.client.cancel(list(futures))

    def _submit_graph[R](
        self,
        title: str,
        jobs: Sequence[Job[R]],
        mode: ExecutionMode,
        merge: MergeFunction[R] | None,
    ) -> tuple[list[Any], list[Any]]:
        """Submit the graph of `jobs`. Return the futures of the jobs, and those of the outputs."""
        from distributed.protocol.pickle import dumps

        from asc_pipeline.execution.task_graph import build_task_graph
        from asc_pipeline.execution.worker import run_serialized_job

        lease_urls = get_lease_urls()
        job_calls = [
            partial(run_serialized_job, dumps(job), self.device, mode, lease_urls) for job in jobs
        ]
        graph = build_task_graph(title, job_calls, merge)
        resources = {"GPU": 1} if jobs[0].runs_network and self._has_gpus() else None
        keys = list(dict.fromkeys([*graph.job_keys, *graph.output_keys]))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # Jobs list their clips.
            futures = self.client.get(graph.tasks, keys, sync=False, resources=resources)
        return futures[: len(jobs)], futures[-len(graph.output_keys) :]

    def _has_gpus(self) -> bool:
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return self.device != "cpu" and any(worker["resources"].get("GPU") for worker in workers)

    def _wait_for_workers(self) -> None:
        """Wait for the first worker, and check the workers once.

        There is no timeout, because a cluster's batch queue can take arbitrarily long.
        """
        cancelled = self._local_executor.cancelled
        with self._check_lock:
            if not self._are_workers_checked and not self.client.nthreads():
                self.progress.print_message("Waiting for the cluster's first worker.")
                # An adaptive cluster starts workers only when there is a task for them.
                probe_future = self.client.submit(int, pure=False)
                while not probe_future.done() and not cancelled.wait(WORKER_POLL_INTERVAL_SECONDS):
                    pass
            if cancelled.is_set():
                raise CancelledError
            if not self._are_workers_checked:
                _check_workers(self.client, self._required_urls)
                self._are_workers_checked = True


def _check_workers(client: Any, required_urls: Sequence[str]) -> None:
    """Raise `InputError` unless every worker runs this release and can access `required_urls`."""

    # A nested function is pickled by value, so it runs even on a worker that lacks this package.
    def diagnose_worker(expected_version: str, file_urls: list[str]) -> str:
        from importlib.metadata import version as get_version

        try:
            if (installed_version := get_version("asc-pipeline")) != expected_version:
                return f"runs asc-pipeline {installed_version}, not {expected_version}"
            from asc_pipeline.storage.filesystem import objects, urls

            missing_urls = [urls.redact_url(url) for url in file_urls if not objects.stat_file(url)]
        except Exception as error:
            return f"failed: {error}".rstrip(".")
        return f"cannot see {missing_urls[0]}" if missing_urls else ""

    diagnoses = client.run(diagnose_worker, version("asc-pipeline"), list(required_urls))
    if problems := [f"{worker} {problem}" for worker, problem in diagnoses.items() if problem]:
        raise InputError(
            f"Some workers are not ready: {format_names(problems, 3)}. Each needs this release, "
            "and access to the data and the store at the same URLs, with its own credentials."
        )
