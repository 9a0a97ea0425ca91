"""Leases after a suspension or a reboot."""

import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from asc_pipeline.errors import LeaseLostError, StoreBusyError
from asc_pipeline.storage import leases
from asc_pipeline.storage.filesystem import cache, objects
from asc_pipeline.storage.filesystem.write_guards import get_lease_urls
from asc_pipeline.storage.leases import LeaseFile, acquire_lease, follow_leases


@pytest.fixture
def suspend(monkeypatch, tmp_path):
    """Return a function that simulates 200 s without heartbeats."""

    def advance_clock():
        clock = SimpleNamespace(time=lambda: time.time() + 200, sleep=time.sleep)
        monkeypatch.setattr(leases, "time", clock)
        for path in tmp_path.glob("*leases/*"):
            aged_urls.add(path.as_posix())

    def find_aged(url):
        return [
            file._replace(changed_at=file.changed_at - 200) if file.url in aged_urls else file
            for file in find_files(url)
        ]

    def write_fresh(url, *arguments, **options):
        aged_urls.discard(url)
        write_bytes(url, *arguments, **options)

    aged_urls, find_files, write_bytes = set(), objects.find_files, objects.write_bytes
    monkeypatch.setattr(objects, "find_files", find_aged)
    monkeypatch.setattr(objects, "write_bytes", write_fresh)
    return advance_clock


def run_successor(root, kind):
    successor = LeaseFile(root, kind)
    assert successor.announce() == []
    objects.remove_file(successor.url)


def write_large_object(url):
    with cache.open_for_upload(url) as path:
        path.write_bytes(b"new")


@pytest.mark.parametrize(("kind", "successor_kind"), [("batch", "batch"), ("run", "gc")])
@pytest.mark.parametrize(
    "modify",
    [
        lambda url: objects.write_bytes(url, b"new"),
        lambda url: objects.create_if_absent(f"{url}-2", b"new"),
        objects.remove_file,
        write_large_object,
    ],
)
def test_lease_refuses_writes_after_takeover(tmp_path, suspend, kind, successor_kind, modify):
    root = tmp_path.as_posix()
    with acquire_lease(root, kind):
        objects.write_bytes(f"{root}/data/part", b"old")
        suspend()
        run_successor(root, successor_kind)
        with pytest.raises(LeaseLostError):
            modify(f"{root}/data/part")
    assert [path.read_bytes() for path in (tmp_path / "data").iterdir()] == [b"old"]


def test_lease_survives_suspension_without_conflicting_successor(tmp_path, suspend):
    root = tmp_path.as_posix()
    with acquire_lease(root, "run"):
        suspend()
        run_successor(root, "run")
        objects.write_bytes(f"{root}/part", b"new")
        assert len(LeaseFile(root, "gc").announce()) == 1
    assert (tmp_path / "part").read_bytes() == b"new"


def test_follow_leases_refuses_worker_writes_after_lease_removal(tmp_path):
    root = tmp_path.as_posix()
    with acquire_lease(root, "batch"):
        lease_urls = get_lease_urls()
        with follow_leases(lease_urls):
            objects.write_bytes(f"{root}/part", b"old")
    with follow_leases(lease_urls), pytest.raises(LeaseLostError):
        objects.write_bytes(f"{root}/part", b"new")
    assert (tmp_path / "part").read_bytes() == b"old"


def test_nightly_lease_conflicts_only_with_same_job(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "HEARTBEAT_INTERVAL_SECONDS", 0.02)
    monkeypatch.setattr(leases.random, "uniform", lambda low, high: 0.05)
    root = tmp_path.as_posix()
    with (
        acquire_lease(root, "nightly", job_key="a"),
        acquire_lease(root, "nightly", job_key="b"),
        acquire_lease(root, "run"),
        pytest.raises(StoreBusyError),
        acquire_lease(root, "nightly", job_key="a"),
    ):
        pass


def test_nightly_lease_is_acquired_after_reboot(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(leases.random, "uniform", lambda low, high: 0.05)
    old_lease = Path(tmp_path, "leases", f"nightly.a-{'0' * 32}-{os.getpid()}-{'1' * 32}")
    objects.write_bytes(old_lease.as_posix(), b"")
    with acquire_lease(tmp_path.as_posix(), "nightly", job_key="a"):
        assert not old_lease.exists()
