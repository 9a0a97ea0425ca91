"""Scheduling, merging and cancellation on Dask's threaded scheduler."""

import threading
import time
from concurrent.futures import CancelledError

import pytest

from asc_pipeline.execution import allocator
from asc_pipeline.execution.jobs import Job
from asc_pipeline.execution.local import LocalExecutor
from asc_pipeline.execution.progress import Progress


@pytest.fixture
def executor():
    return LocalExecutor(Progress(show=False), workers=2)


def create_jobs(job_count):
    return [Job(lambda context, index=index: f"{index},") for index in range(job_count)]


@pytest.mark.parametrize("job_count", [0, 1, 40])
def test_run_returns_results_in_order(executor, job_count):
    expected = [f"{index}," for index in range(job_count)]
    assert executor.run("", create_jobs(job_count), "disk") == expected


@pytest.mark.parametrize("job_count", [1, 2, 17, 300])
def test_run_with_merge_combines_results_in_order(executor, job_count):
    expected = "".join(f"{index}," for index in range(job_count))
    assert executor.run("", create_jobs(job_count), "disk", "".join) == [expected]


def test_run_in_here_mode_stays_on_calling_thread(executor):
    jobs = [Job(lambda context: threading.get_ident())] * 2
    assert executor.run("", jobs, "here") == [threading.get_ident()] * 2


def test_run_with_failing_job_stops_other_jobs_before_raising(executor):
    barrier, has_stopped = threading.Barrier(2, timeout=10), threading.Event()

    def raise_error(context):
        barrier.wait()
        raise ZeroDivisionError

    def run_until_cancelled(context):
        barrier.wait()
        with pytest.raises(CancelledError):
            for _ in range(1000):
                time.sleep(0.01)
                context.report_progress(0)
        has_stopped.set()

    with pytest.raises(ZeroDivisionError):
        executor.run("", [Job(raise_error), Job(run_until_cancelled)], "disk")
    assert has_stopped.is_set()


def test_run_after_cancel_raises(executor):
    executor.cancel()
    with pytest.raises(CancelledError):
        executor.run("", create_jobs(2), "disk")


def test_run_restores_allocator_settings(executor, monkeypatch):
    applied_settings = []
    monkeypatch.setattr(allocator, "_apply_settings", applied_settings.append)
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    executor.run("", create_jobs(2), "cores")
    original_settings = allocator.DEFAULT_SETTINGS._replace(trim_threshold=65536)
    assert applied_settings == [allocator.RETAINING_SETTINGS, original_settings]
