"""The CPU time and S3 traffic of this process and of a cluster's workers."""

import os
import platform
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from asc_pipeline.errors import InputError
from asc_pipeline.execution.cluster import open_client
from asc_pipeline.storage.filesystem.traffic import get_traffic_totals

ProcessKey = tuple[str, int]  # The host name and the process ID


class ResourceUsage(NamedTuple):
    """The resources that were used in an interval. Requests and bytes are those of S3."""

    cpu_seconds: float = 0
    request_count: float = 0
    sent_bytes: float = 0
    received_bytes: float = 0


class UsageMeter:
    """Measures usage from its creation, in this process and on the workers of `cluster`.

    The counters belong to processes. They include a worker's other jobs, and omit a worker that
    exits before `measure_usage`.
    """

    def __init__(self, cluster: str | None) -> None:
        self._cluster = cluster
        self._initial_totals = self._collect_totals()

    def measure_usage(self) -> ResourceUsage:
        """Return the sum over all processes of the usage since this meter was created."""
        usage: Counter[str] = Counter()
        for process_key, totals in self._collect_totals().items():
            usage.update(totals)
            usage.subtract(self._initial_totals.get(process_key, {}))
        return ResourceUsage(**usage)

    def _collect_totals(self) -> dict[ProcessKey, dict[str, float]]:
        worker_totals = []
        if self._cluster:
            # The work itself reports a cluster that is unreachable or has another release.
            with suppress(InputError, OSError), open_client(self._cluster) as client:
                worker_totals = client.run(_get_process_totals, on_error="ignore").values()
        return dict([*worker_totals, _get_process_totals()])


def _get_process_totals() -> tuple[ProcessKey, dict[str, float]]:
    totals = {"cpu_seconds": time.process_time(), **get_traffic_totals()}
    return (platform.node(), os.getpid()), totals
