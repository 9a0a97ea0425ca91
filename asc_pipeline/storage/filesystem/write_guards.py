"""Checks that run before every write or removal below a directory. Leases register them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.layout import BATCH_LEASES_DIRECTORY, LEASES_DIRECTORY

LEASE_DIRECTORY_NAMES = (LEASES_DIRECTORY, BATCH_LEASES_DIRECTORY)


@dataclass(frozen=True, eq=False)
class WriteGuard:
    """`check` raises if the lease at `lease_url` no longer permits writes below `root`."""

    root: str
    lease_url: str
    check: Callable[[], None]


_process_guards: set[WriteGuard] = set()
# A cluster worker runs jobs of several clients at once, so their guards are not process-wide.
_job_guards: ContextVar[tuple[WriteGuard, ...]] = ContextVar("job_guards", default=())


@contextmanager
def guard_process_writes(guard: WriteGuard) -> Iterator[None]:
    """Apply `guard` to every thread of this process."""
    _process_guards.add(guard)
    try:
        yield
    finally:
        _process_guards.discard(guard)


@contextmanager
def guard_job_writes(guards: tuple[WriteGuard, ...]) -> Iterator[None]:
    """Apply `guards` to the calling thread only."""
    token = _job_guards.set(guards)
    try:
        yield
    finally:
        _job_guards.reset(token)


def get_lease_urls() -> dict[str, list[str]]:
    """Return the URLs of this process's leases, by the root that they guard."""
    lease_urls: dict[str, list[str]] = {}
    for guard in _process_guards.copy():
        lease_urls.setdefault(guard.root, []).append(guard.lease_url)
    return lease_urls


def check_write(url: str) -> None:
    """Run the guards whose root contains `url`. Lease files themselves are exempt."""
    if urls.get_parent(url).rpartition("/")[2] in LEASE_DIRECTORY_NAMES:
        return
    for guard in (*_process_guards.copy(), *_job_guards.get()):
        if url.startswith(f"{guard.root}/"):
            guard.check()
