"""Recovery of `asc run` from kills, signals, concurrent runs and failed writes."""

import signal

import pytest

from tests.fault_injection import FaultInjector


@pytest.fixture(scope="module")
def injector(tmp_path_factory, prefect_url):
    return FaultInjector(tmp_path_factory.mktemp("faults"), overrides=["branches.stft=null"])


def test_run_after_sigkill_keeps_committed_work(injector):
    injector.kill_runs(1)


def test_run_on_sigterm_saves_checkpoint_and_stops(injector):
    injector.interrupt_training(signal.SIGTERM)


def test_concurrent_runs_succeed_and_exclude_gc(injector):
    injector.race_runs_with_gc()


def test_run_with_killed_dask_worker_completes(injector):
    injector.kill_dask_worker()


def test_run_after_full_disk_recovers(injector):
    injector.simulate_full_disk()
