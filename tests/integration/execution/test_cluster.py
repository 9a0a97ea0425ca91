"""Execution on the Dask clients and clusters that users pass in."""

import os
import signal
import threading
import time
from collections import namedtuple
from itertools import pairwise

import distributed
import pytest

import asc_pipeline
from asc_pipeline.errors import SchedulerLostError
from asc_pipeline.execution.executors import open_executor
from asc_pipeline.execution.jobs import Job
from asc_pipeline.execution.options import ExecutionOptions
from tests import servers

LOOPBACK_OPTIONS = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}

JobTrace = namedtuple("JobTrace", "worker_name start_time end_time thread_count")


@pytest.fixture(autouse=True)
def restored_environment():
    """Undo the changes that `LocalCluster` makes to this process's environment."""
    original_environment = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(original_environment)


@pytest.fixture(scope="module")
def mixed_cluster():
    """Start two workers in this process, of which one has a GPU resource."""

    def describe_worker(**resources):
        options = {"nthreads": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        return {"cls": distributed.Worker, "options": options | {"resources": resources}}

    scheduler = {
        "cls": distributed.Scheduler,
        "options": {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    workers = {"gpu": describe_worker(GPU=1), "cpu": describe_worker()}
    with distributed.SpecCluster(workers, scheduler, silence_logs=50) as cluster:
        yield cluster


def open_cluster_executor(cluster):
    return open_executor(ExecutionOptions.from_arguments(cluster=cluster, progress=False))


def trace_jobs(executor, job_count, **job_options):
    """Run exclusive jobs, and return where and when each ran, sorted by worker and time."""

    # A nested function is pickled by value, so workers need not import this module.
    def trace_job(context):
        import torch

        start_time = time.time()
        time.sleep(0.7)
        return distributed.get_worker().name, start_time, time.time(), torch.get_num_threads()

    results = executor.run("Training", [Job(trace_job, **job_options)] * job_count, "alone")
    return sorted(JobTrace(*result) for result in results)


def test_run_in_alone_mode_gives_each_job_all_threads_of_a_worker():
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **LOOPBACK_OPTIONS) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        with open_cluster_executor(client) as executor:
            assert executor.client is client
            traces = trace_jobs(executor, 4)
        assert client.status == "running"
    assert {trace.thread_count for trace in traces} == {2}
    assert len({trace.worker_name for trace in traces}) == 2
    for earlier, later in pairwise(traces):
        assert earlier.worker_name != later.worker_name or earlier.end_time <= later.start_time


def test_run_on_adaptive_cluster_without_workers_completes(
    prefect_url, data_directory, frozen_recipe, store
):
    with distributed.LocalCluster(n_workers=0, threads_per_worker=1, **LOOPBACK_OPTIONS) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        result = asc_pipeline.run(
            data_directory, recipe=frozen_recipe, store=store, cluster=cluster
        )
    assert result.accuracy == 1


def test_run_with_several_local_devices_trains_concurrently(
    data_directory, store, trained_recipe, monkeypatch, prefect_url
):
    """Use numbered CPU devices in place of accelerators."""
    from asc_pipeline.models.training.trainer import Trainer

    barrier, used_devices = threading.Barrier(2, timeout=60), set()
    iterate_steps = Trainer.iterate_steps

    def wait_for_other_trainer(trainer):
        used_devices.add(str(trainer.device))
        barrier.wait()
        return iterate_steps(trainer)

    monkeypatch.setattr(Trainer, "iterate_steps", wait_for_other_trainer)
    options = {"overrides": ["label_expansion=null"], "folds": [1], "progress": False}
    asc_pipeline.run(
        data_directory, recipe=trained_recipe, store=store, device="cpu:0,cpu:1", **options
    )
    assert used_devices == {"cpu:0", "cpu:1"}


def test_run_sends_network_jobs_to_gpu_worker(mixed_cluster):
    with open_cluster_executor(mixed_cluster) as executor:
        first, second = trace_jobs(executor, 2, runs_network=True)
    assert first.worker_name == second.worker_name == "gpu"
    assert first.end_time <= second.start_time


def test_run_with_merge_combines_results_in_order(mixed_cluster):
    jobs = [Job(lambda context, index=index: f"{index},") for index in range(20)]
    with open_cluster_executor(mixed_cluster) as executor:
        results = executor.run("Reading", jobs, "disk", "".join)
    assert results == ["".join(f"{index}," for index in range(20))]


def test_run_keeps_one_cache_per_worker(mixed_cluster):
    job = Job(lambda context: (distributed.get_worker().name, id(context.cache)))
    with open_cluster_executor(mixed_cluster) as executor:
        caches = set(executor.run("Reading", [job] * 8, "disk"))
    assert len(caches) == len(dict(caches))


def test_run_with_failing_job_raises_its_error(mixed_cluster):
    jobs = [Job(lambda context: 1), Job(lambda context: 1 / 0)]
    with open_cluster_executor(mixed_cluster) as executor, pytest.raises(ZeroDivisionError):
        executor.run("Reading", jobs, "disk", sum)


def test_run_with_killed_scheduler_raises_scheduler_lost_error():
    port = servers.find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    with (
        servers.start_dask_scheduler(port) as scheduler,
        servers.start_dask_worker(address),
        distributed.Client(address, timeout=60, set_as_default=False) as client,
        open_cluster_executor(client) as executor,
    ):
        scheduler_id = scheduler.pid
        job = Job(lambda context: (os.kill(scheduler_id, signal.SIGKILL), time.sleep(60)))
        with pytest.raises(SchedulerLostError):
            executor.run("Reading", [job], "disk")
        client.close()  # As Dask does once it has failed to reconnect
        with pytest.raises(SchedulerLostError):
            executor.run("Reading", [job], "disk")
