"""Jobs, the resources that they may use, and the interface of the executors that run them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from asc_pipeline.execution.array_cache import ArrayCache
from asc_pipeline.execution.progress import Progress
from asc_pipeline.execution.resource_cache import ResourceCache
from asc_pipeline.prefetch import map_with_prefetch

# "cores": one job per core. A job reaches any spare cores through `JobContext.map`.
# "alone": one job at a time, with PyTorch and BLAS on every core.
# "here": as "alone", but never on a cluster.
# "disk", "remote": jobs that mostly wait for local or remote storage.
ExecutionMode = Literal["cores", "alone", "here", "disk", "remote"]
IO_BOUND_MODES = ("disk", "remote")

type MergeFunction[R] = Callable[[Sequence[R]], R]


@dataclass(frozen=True)
class JobContext:
    """The resources of a running job.

    Attributes:
        device: The PyTorch device, or None to choose one automatically.
        report_progress: Takes the completed fraction of the job, from 0 to 1. It raises
            `CancelledError` if the job should stop.
        core_count: The number of threads that `map` uses.
        cache: The loaded networks of the executor or cluster worker.
        array_cache: Intermediate arrays that the steps of a session share.
    """

    device: str | None = None
    report_progress: Callable[[float], None] = lambda fraction: None
    core_count: int = 1
    cache: ResourceCache = field(default_factory=ResourceCache)
    array_cache: ArrayCache = field(default_factory=ArrayCache)

    def for_part(self, part_index: int, part_count: int) -> JobContext:
        """Return a context whose progress covers one of `part_count` equal parts of this job."""

        def report_part_progress(fraction: float) -> None:
            self.report_progress((part_index + fraction) / part_count)

        return replace(self, report_progress=report_part_progress)

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield `function(item)` in order, with one item per core.

        The operations on a single item are too small to gain from several threads.
        """
        if self.core_count == 1:
            return map(function, items)
        return map_with_prefetch(
            function, items, threads=self.core_count, ahead=2 * self.core_count
        )


@dataclass(frozen=True)
class Job[R]:
    """A unit of work. On a cluster, `run` and its result must be picklable.

    Attributes:
        weight: The job's relative contribution to the progress bar.
        runs_network: Whether it runs a PyTorch network, and so uses an accelerator if one exists.
    """

    run: Callable[[JobContext], R]
    weight: float = 1
    runs_network: bool = False


class Executor(Protocol):
    """Runs jobs. Thread-safe."""

    progress: Progress
    device: str | None
    cache: ResourceCache  # For jobs that run in this process.

    @property
    def workers(self) -> int:
        """Return the number of single-core jobs that can run concurrently."""

    @property
    def supports_parallel_training(self) -> bool:
        """Return whether several trainings can run concurrently."""

    def run[R](
        self,
        title: str,
        jobs: Sequence[Job[R]],
        mode: ExecutionMode,
        merge: MergeFunction[R] | None = None,
    ) -> list[R]:
        """Run `jobs` under the progress bar `title`. The first failure cancels the other jobs.

        Args:
            merge: An associative function that combines consecutive results. It runs in tasks
                that depend on the jobs, while other jobs are still running.

        Returns:
            The jobs' results in order or, with `merge`, the one merged result. Without jobs, the
            list is empty.
        """

    def get_dask_options(self) -> dict[str, Any]:
        """Return the keywords that make `dask.compute` run on this executor."""

    def cancel(self) -> None:
        """Stop every job at its next call of `JobContext.report_progress`."""


def split_batches[T](
    items: Sequence[T], get_size: Callable[[T], float], worker_count: int
) -> list[list[T]]:
    """Split `items`, in order, into batches whose sizes each sum to about 1 or less.

    The number of batches is about a multiple of `worker_count`, so that no worker is left idle.
    """
    sizes = [get_size(item) for item in items]
    total_size = sum(sizes)
    round_count = -(-total_size // worker_count)
    target_size = total_size / (round_count * worker_count or 1)
    batches: list[list[T]] = []
    batch_size = 0.0
    for item, item_size in zip(items, sizes, strict=True):
        if not batches or batch_size + item_size / 2 > target_size:
            batches.append([])
            # Carrying the excess over keeps the batch count near the target.
            batch_size = max(0.0, min(batch_size - target_size, target_size / 2))
        batches[-1].append(item)
        batch_size += item_size
    return batches
