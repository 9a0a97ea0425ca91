"""Mutual exclusion between processes that write to one store or batch directory.

A process writes a lease file, lists the others, and withdraws if one conflicts. It then rewrites
the file as a heartbeat. A successor removes an expired lease before it starts, so a process that
was suspended may continue only if its file still exists.
"""

import os
import platform
import random
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Literal

from asc_pipeline.errors import LeaseLostError, StorageError, StoreBusyError
from asc_pipeline.schemas.clips import FileInfo
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.filesystem.write_guards import (
    WriteGuard,
    guard_job_writes,
    guard_process_writes,
)
from asc_pipeline.storage.layout import BATCH_LEASES_DIRECTORY, LEASES_DIRECTORY

HEARTBEAT_INTERVAL_SECONDS, LEASE_TIMEOUT_SECONDS = 15, 180
ABANDONED_SECONDS = 7 * 86_400  # Age at which even a lease that conflicts with nothing is removed
FILENAME_PATTERN = re.compile(
    r"(run|gc|batch|merge|nightly\.\w+)-([0-9a-f]{32})-(\d+)-[0-9a-f]{32}"
)


@contextmanager
def acquire_lease(
    root: str,
    kind: Literal["run", "gc", "batch", "merge", "nightly"],
    waiting: Callable[[str], None] = lambda message: None,
    *,
    job_key: str = "",
) -> Iterator[Callable[[], None]]:
    """Hold a lease on `root`, and yield a check that raises `LeaseLostError` once it is lost.

    Every write and removal below `root` runs that check, in all threads of this process.

    Args:
        root: The URL of a store, or of a batch directory for `kind="batch"`.
        kind: `run` and `batch` wait for conflicting leases. The others raise `StoreBusyError`.
        waiting: Receives one message if the call has to wait.
        job_key: For `kind="nightly"`, which conflicts only with the same `job_key`.
    """
    lease_file = LeaseFile(root, f"{kind}.{job_key}" if kind == "nightly" else kind)
    stopped = threading.Event()

    def send_heartbeats() -> None:
        with suppress(LeaseLostError):
            while not stopped.wait(HEARTBEAT_INTERVAL_SECONDS):
                with suppress(StorageError):
                    lease_file.renew()

    heartbeat_thread = threading.Thread(target=send_heartbeats, daemon=True)
    try:
        _acquire_lease(lease_file, kind, waiting)
        heartbeat_thread.start()
        with guard_process_writes(WriteGuard(root, lease_file.url, lease_file.check)):
            yield lease_file.check
    finally:
        stopped.set()
        if heartbeat_thread.is_alive():
            heartbeat_thread.join()
        with suppress(StorageError):  # It expires by itself.
            objects.remove_file(lease_file.url)


def follow_leases(lease_urls: Mapping[str, Sequence[str]]) -> AbstractContextManager[None]:
    """Refuse this thread's writes below each root once all of that root's `lease_urls` are gone.

    A cluster worker calls it with its client's leases, since it outlasts a suspended client.
    """

    def check_leases(root: str) -> None:
        if not any(map(objects.stat_file, lease_urls[root])):
            raise _build_lost_error(root)

    return guard_job_writes(
        tuple(
            WriteGuard(root, root_urls[0], partial(check_leases, root))
            for root, root_urls in lease_urls.items()
        )
    )


class LeaseFile:
    """One lease's file, and the wall-clock time of its last heartbeat. Any thread may call it."""

    def __init__(self, root: str, kind: str) -> None:
        self.root, self.kind = root, kind
        self.directory = f"{root}/{BATCH_LEASES_DIRECTORY if kind == 'batch' else LEASES_DIRECTORY}"
        self._renewed_at, self._lost, self._lock = time.time(), False, threading.Lock()
        self.assign_url()

    def assign_url(self) -> None:
        """Set `url` to a new unique name."""
        self.url = (
            f"{self.directory}/{self.kind}-{_get_machine_id()}-{os.getpid()}-{uuid.uuid4().hex}"
        )

    def announce(self) -> list[FileInfo]:
        """Write the file, remove expired leases, and return the conflicting ones that remain."""
        started_at = time.time()
        objects.write_bytes(self.url, b"")
        files = {file.url: file for file in objects.find_files(self.directory)}
        if self.url not in files:
            raise _build_lost_error(self.root)
        storage_time, conflicts = files.pop(self.url).changed_at, []
        for file in files.values():
            if match := FILENAME_PATTERN.fullmatch(urls.get_name(file.url)):
                conflicting = _kinds_conflict(self.kind, match[1])
                timeout = LEASE_TIMEOUT_SECONDS if conflicting else ABANDONED_SECONDS
                if storage_time - file.changed_at > timeout or _has_process_exited(
                    match[2], int(match[3])
                ):
                    objects.remove_file(file.url)
                elif conflicting:
                    conflicts.append(file)
        self._renewed_at = started_at
        return conflicts

    def renew(self) -> None:
        """Write a heartbeat. Raise `LeaseLostError` if another process may have taken over."""
        with self._lock:
            started_at = time.time()
            if not self._lost and _is_overdue(self._renewed_at):
                self._lost = not objects.stat_file(self.url) or bool(self.announce())
            elif not self._lost:
                objects.write_bytes(self.url, b"")
            # After a suspension inside this call, the write may have restored a removed file.
            self._lost = self._lost or _is_overdue(started_at)
            if self._lost:
                with suppress(StorageError):
                    objects.remove_file(self.url)
                raise _build_lost_error(self.root)
            self._renewed_at = started_at

    def check(self) -> None:
        """Raise `LeaseLostError` unless the lease is valid. Only an overdue one costs a request."""
        if self._lost or _is_overdue(self._renewed_at):
            self.renew()


def _acquire_lease(lease_file: LeaseFile, kind: str, waiting: Callable[[str], None]) -> None:
    """Announce `lease_file` until nothing conflicts with it, or raise `StoreBusyError`."""
    heartbeat_times: dict[str, float] = {}
    for attempt in count():
        if not (conflicts := lease_file.announce()):
            return
        objects.remove_file(lease_file.url)
        lease_file.assign_url()  # Or other waiters would mistake the next attempt for a heartbeat.
        if kind in ("gc", "merge"):
            raise StoreBusyError("The store is in use, so nothing was removed. Try again later.")
        if kind == "nightly":
            # Only a new heartbeat distinguishes a running job from a file left by a reboot.
            if any(
                heartbeat_times.get(file.url, file.changed_at) != file.changed_at
                for file in conflicts
            ):
                raise StoreBusyError("The previous run of this nightly job is still running.")
            heartbeat_times = {file.url: file.changed_at for file in conflicts}
        if not attempt:
            holders = {"batch": "another call on this directory", "nightly": "the previous run"}
            waiting(f"Waiting for {holders.get(kind, '`asc gc`')} to finish.")
        time.sleep(random.uniform(0.2, 1))  # Jitter separates two that withdrew simultaneously.


def _kinds_conflict(first_kind: str, second_kind: str) -> bool:
    if first_kind.startswith("nightly") or second_kind.startswith("nightly"):
        return first_kind == second_kind
    return {first_kind, second_kind} not in ({"run"}, {"run", "merge"})


def _is_overdue(heartbeat_time: float) -> bool:
    return time.time() - heartbeat_time > LEASE_TIMEOUT_SECONDS / 2


def _build_lost_error(root: str) -> LeaseLostError:
    return LeaseLostError(
        f"The lease on {urls.redact_url(root)} expired while this process was stalled, and another "
        "process may have written there since. Committed work is kept: run the command again."
    )


def _has_process_exited(machine_id: str, process_id: int) -> bool:
    import psutil

    return machine_id == _get_machine_id() and not psutil.pid_exists(process_id)


def _get_machine_id() -> str:
    """Return an ID of this PID namespace; containers can share a host name but not PIDs."""
    namespace, boot = Path("/proc/self/ns/pid"), Path("/proc/sys/kernel/random/boot_id")
    kernel_identity = (
        [str(namespace.readlink()), boot.read_text()] if boot.exists() else [uuid.getnode()]
    )
    return compute_digest([platform.node(), kernel_identity])
