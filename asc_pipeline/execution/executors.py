"""Selection of the executor that `ExecutionOptions` asks for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from asc_pipeline.execution.cluster import ClusterExecutor, open_client
from asc_pipeline.execution.jobs import Executor
from asc_pipeline.execution.local import LocalExecutor
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.execution.progress import Progress
from asc_pipeline.execution.resource_cache import ResourceCache


@contextmanager
def open_executor(
    options: ExecutionOptions,
    *,
    required_urls: Sequence[str] = (),
    cache: ResourceCache | None = None,
) -> Iterator[Executor]:
    """Yield an executor for this machine or for `options.cluster`.

    Code that also uses a store calls `extraction.session.open_session` instead.

    Args:
        options: Where and how jobs run.
        required_urls: Files that every cluster worker must be able to access.
        cache: Keeps the networks that local jobs load. By default the executor owns a new one.

    Raises:
        InputError: If the cluster's scheduler is unreachable.
    """
    progress = Progress(show=options.progress)
    local_executor = LocalExecutor(progress, options.workers, options.device, cache)
    if not options.cluster:
        yield local_executor
        return
    with open_client(options.cluster) as client:
        yield ClusterExecutor(client, local_executor, required_urls)
