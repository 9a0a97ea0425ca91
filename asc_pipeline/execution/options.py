"""The options that say where a command's jobs run."""

from dataclasses import dataclass
from typing import Self

from asc_pipeline.execution.cluster import Cluster, get_cluster_address


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions:
    """Where and how jobs run. No option affects a cache key, and every field is a JSON value.

    Attributes:
        cluster: The address of a Dask scheduler, or None to run on this machine.
        workers: The number of local cores to use, or None for all of them.
        device: The PyTorch device, or None to choose one automatically.
        progress: Whether to show progress bars and messages on stderr.
    """

    cluster: str | None = None
    workers: int | None = None
    device: str | None = None
    progress: bool = True

    @classmethod
    def from_arguments(
        cls,
        *,
        cluster: Cluster = None,
        workers: int | None = None,
        device: str | None = None,
        progress: bool = True,
    ) -> Self:
        """Build options from public keywords, where `cluster` may be a Dask client or cluster."""
        return cls(
            cluster=get_cluster_address(cluster), workers=workers, device=device, progress=progress
        )
