"""The part of `ClusterExecutor` that runs on a Dask worker."""

import pickle
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext
from typing import Any

import distributed
from distributed.exceptions import Reschedule

from asc_pipeline.audio.kernels import select_kernels
from asc_pipeline.execution.allocator import release_freed_memory, retain_freed_memory
from asc_pipeline.execution.jobs import IO_BOUND_MODES, ExecutionMode, Job, JobContext
from asc_pipeline.execution.resource_cache import get_worker_cache
from asc_pipeline.execution.thread_limits import limit_torch_threads
from asc_pipeline.storage.leases import follow_leases

SLOT_TIMEOUT_SECONDS = 0.5  # Before a job that cannot start here returns to the scheduler


class WorkerSlots:
    """Counts the running jobs of a process, so that an exclusive job runs without any other."""

    def __init__(self) -> None:
        self._slot_released = threading.Condition()
        self._running_count = 0
        self._is_exclusive = False

    @contextmanager
    def acquire_slot(self, *, exclusive: bool) -> Iterator[None]:
        """Hold a slot. Raise `Reschedule` if none is free within `SLOT_TIMEOUT_SECONDS`."""

        def is_available() -> bool:
            return not self._running_count or not (exclusive or self._is_exclusive)

        with self._slot_released:
            if not self._slot_released.wait_for(is_available, SLOT_TIMEOUT_SECONDS):
                raise Reschedule  # Another worker may be idle.
            self._running_count += 1
            self._is_exclusive = exclusive
        try:
            with retain_freed_memory():
                yield
        finally:
            with self._slot_released:
                self._running_count -= 1
                if not self._running_count:
                    # Dask would count retained memory as in use, and keep the worker paused.
                    release_freed_memory()
                self._slot_released.notify_all()


# Slots guard thread counts and the PyTorch random generator, which belong to the process.
_process_slots = WorkerSlots()


def run_serialized_job(
    serialized_job: bytes,
    device: str | None,
    mode: ExecutionMode,
    lease_urls: Mapping[str, Sequence[str]],
) -> Any:
    """Run a job, refusing its writes once the client's leases at `lease_urls` are lost.

    The job is deserialised inside its task, so that the scheduler never loads the model that it
    refers to, and the worker's cache is available for that.
    """
    job = pickle.loads(serialized_job)
    with follow_leases(lease_urls):
        return _run_job(job, device, mode)


def _run_job[R](job: Job[R], device: str | None, mode: ExecutionMode) -> R:
    """Run `job` within the worker's thread budget. In mode "alone" it gets every thread."""
    worker = distributed.get_worker()
    task_key = worker.get_current_task()
    cache = get_worker_cache()

    def raise_if_cancelled(fraction: float) -> None:
        if getattr(worker.state.tasks.get(task_key), "state", "cancelled") == "cancelled":
            raise CancelledError

    if mode in IO_BOUND_MODES:
        return job.run(JobContext(device, raise_if_cancelled, cache=cache))
    # Dask's resources already limit these jobs to one per GPU, so they need no slot.
    uses_gpu = job.runs_network and device != "cpu" and "GPU" in worker.state.total_resources
    thread_count = worker.state.nthreads
    core_count = thread_count if uses_gpu and mode == "cores" else 1
    with (
        nullcontext() if uses_gpu else _process_slots.acquire_slot(exclusive=mode == "alone"),
        limit_torch_threads(thread_count if mode == "alone" else 1),
        select_kernels(use_pytorch=True),
    ):
        return job.run(JobContext(device, raise_if_cancelled, core_count, cache))
