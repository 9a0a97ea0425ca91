"""The executor for this machine's cores, on Dask's threaded scheduler.

Decoding, FFTs and networks all release the GIL, so threads scale. Unlike worker processes they
start immediately, share one copy of each network and need no `__main__` guard.
"""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from asc_pipeline.audio.kernels import select_kernels
from asc_pipeline.errors import InputError
from asc_pipeline.execution.allocator import retain_freed_memory
from asc_pipeline.execution.jobs import (
    IO_BOUND_MODES,
    ExecutionMode,
    Job,
    JobContext,
    MergeFunction,
)
from asc_pipeline.execution.progress import Progress
from asc_pipeline.execution.resource_cache import ResourceCache
from asc_pipeline.execution.thread_limits import limit_blas_threads, limit_torch_threads
from asc_pipeline.storage.filesystem.objects import MAX_CONCURRENT_REQUESTS

# Above this many jobs per thread, PyTorch's faster FFT and rounding outweigh its import time.
MAX_NUMPY_JOBS_PER_THREAD = 6

# An exclusive job uses every core and PyTorch's global random generator. Both belong to the
# process, so the lock is shared by all executors.
_exclusive_job_lock = threading.Lock()


class LocalExecutor:
    """Runs jobs on threads of this process. See `Executor`.

    Args:
        workers: The number of cores to use, or None for all of them.
        cache: Keeps the networks that jobs load. By default the executor owns a new one.
    """

    def __init__(
        self,
        progress: Progress,
        workers: int | None = None,
        device: str | None = None,
        cache: ResourceCache | None = None,
    ) -> None:
        if workers is not None and workers < 1:
            raise InputError(f"Expected at least 1 worker (--workers), got {workers}.")
        self.progress = progress
        self.device = device
        self.cache = cache or ResourceCache()
        self.cancelled = threading.Event()
        self._worker_count = workers

    @property
    def workers(self) -> int:
        """Return the requested core count, or all that affinity and cgroup limits allow."""
        if self._worker_count:
            return self._worker_count
        from dask.system import CPU_COUNT

        return int(CPU_COUNT)

    @property
    def supports_parallel_training(self) -> bool:
        """Return whether `device` names several accelerators."""
        from asc_pipeline.models.devices import choose_devices

        return len(choose_devices(self.device)) > 1

    def get_dask_options(self) -> dict[str, Any]:
        """Return the keywords that select Dask's threaded scheduler."""
        return {"scheduler": "threads", "num_workers": self.workers}

    def cancel(self) -> None:
        """Stop every current and future job at its next progress report."""
        self.cancelled.set()

    def run[R](
        self,
        title: str,
        jobs: Sequence[Job[R]],
        mode: ExecutionMode,
        merge: MergeFunction[R] | None = None,
    ) -> list[R]:
        """Run `jobs` as `Executor.run` describes. No job is still running when it returns."""
        if not jobs:
            return []
        pool_size = {"cores": self.workers, "disk": self.workers, "remote": MAX_CONCURRENT_REQUESTS}
        thread_count = pool_size.get(mode, 1)
        concurrent_count = min(thread_count, len(jobs))
        core_count = self.workers // concurrent_count if mode == "cores" else 1
        uses_torch = mode not in IO_BOUND_MODES and _should_use_torch(jobs, concurrent_count)
        context = JobContext(self.device, core_count=core_count, cache=self.cache)
        with (
            self.progress.open_bar(title, sum(job.weight for job in jobs)) as advance_bar,
            self._reserve_cores(mode, runs_network=jobs[0].runs_network, uses_torch=uses_torch),
        ):
            runner = _JobRunner(context, advance_bar, self.cancelled)
            with select_kernels(use_pytorch=uses_torch):  # Dask's threads inherit the context.
                if len(jobs) == 1:
                    # This equals a graph of one task, and avoids importing or calling Dask.
                    return [runner.run_job(jobs[0])]
                if mode == "cores" and uses_torch:
                    jobs = [replace(job, run=partial(_run_single_threaded, job)) for job in jobs]
                return runner.run_graph(title, jobs, merge, thread_count)

    @contextmanager
    def _reserve_cores(
        self, mode: ExecutionMode, *, runs_network: bool, uses_torch: bool
    ) -> Iterator[None]:
        """Apply the lock, thread limits and allocator settings of `mode`, until the block ends."""
        with ExitStack() as stack:
            if mode not in IO_BOUND_MODES:
                if mode == "alone":
                    import_module("scipy.linalg")  # Its BLAS can be limited only once it is loaded.
                # With several accelerators, a training waits for one of those instead.
                if mode != "cores" and not (runs_network and self.supports_parallel_training):
                    stack.enter_context(_exclusive_job_lock)
                limit_threads = limit_torch_threads if uses_torch else limit_blas_threads
                stack.enter_context(limit_threads(1 if mode == "cores" else self.workers))
                stack.enter_context(retain_freed_memory())
            yield


def _should_use_torch(jobs: Sequence[Job[Any]], thread_count: int) -> bool:
    """Return whether PyTorch is loaded, is required by `jobs`, or is worth its import time."""
    return (
        "torch" in sys.modules
        or any(job.runs_network for job in jobs)
        or len(jobs) > MAX_NUMPY_JOBS_PER_THREAD * thread_count
    )


def _run_single_threaded[R](job: Job[R], context: JobContext) -> R:
    """Run `job` with one PyTorch thread.

    A thread reads PyTorch's default count only once, and Dask's threads outlive a run, so they
    may have missed the limit.
    """
    import torch

    if torch.get_num_threads() != 1:
        torch.set_num_threads(1)
    return job.run(context)


class _JobRunner:
    """Runs the jobs of one `LocalExecutor.run` call, and reports their progress."""

    def __init__(
        self, context: JobContext, advance_bar: Callable[[float], None], cancelled: threading.Event
    ) -> None:
        self._context = context
        self._advance_bar = advance_bar
        self._cancelled = cancelled
        self._is_finished = False
        self._running_count = 0
        self._job_ended = threading.Condition()

    def run_graph[R](
        self, title: str, jobs: Sequence[Job[R]], merge: MergeFunction[R] | None, thread_count: int
    ) -> list[R]:
        """Execute the graph of `jobs` on Dask's thread pool or, for one thread, on this one."""
        import dask.local
        import dask.threaded

        from asc_pipeline.execution.task_graph import build_task_graph

        graph = build_task_graph(title, [partial(self.run_job, job) for job in jobs], merge)
        # The order is Dask's: start, start_state, pretask, posttask, finish.
        callbacks = [(None, None, None, None, self._stop_running_jobs)]
        # Staying on the calling thread lets a training receive signals.
        run_scheduler = dask.threaded.get if thread_count > 1 else dask.local.get_sync
        results = run_scheduler(
            graph.tasks, graph.output_keys, num_workers=thread_count, callbacks=callbacks
        )
        return list(results)

    def run_job[R](self, job: Job[R]) -> R:
        """Run `job` on the calling thread, unless its run has failed or was cancelled."""
        completed_fraction = 0.0

        def report_progress(fraction: float) -> None:
            nonlocal completed_fraction
            self._advance_bar((fraction - completed_fraction) * job.weight)
            completed_fraction = fraction
            self._raise_if_stopped()

        with self._job_ended:
            self._raise_if_stopped()
            self._running_count += 1
        try:
            result = job.run(replace(self._context, report_progress=report_progress))
            self._advance_bar((1 - completed_fraction) * job.weight)
            return result
        finally:
            with self._job_ended:
                self._running_count -= 1
                self._job_ended.notify_all()

    def _raise_if_stopped(self) -> None:
        if self._is_finished or self._cancelled.is_set():
            raise CancelledError

    def _stop_running_jobs(self, tasks: object, state: object, has_failed: bool) -> None:
        """Stop the running jobs and wait for them, as Dask's `finish` callback.

        After a failure Dask starts no more tasks, but does not wait for those that are running.
        They must not write to the store after the caller has released its lease.
        """
        with self._job_ended:
            self._is_finished = True
            self._job_ended.wait_for(lambda: not self._running_count)
