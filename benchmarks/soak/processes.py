"""The processes that the soak test kills: the flow's client, and a Dask cluster."""

import multiprocessing
import os
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress

import distributed
import psutil

from tests import servers

WORKER_COUNT = 2
START_TIMEOUT_SECONDS = 300


class FlowClient:
    """A long-lived process that runs the nightly flow. It starts on demand, also after a kill.

    Its output goes to `directory/log`, and its local cache is `directory/cache`.
    """

    def __init__(self, directory):
        directory.mkdir()
        self.directory, self._pool, self._process = directory, None, None

    def submit_night(self, parameters):
        """Start a flow run. Return the future of its error message, which is None on success."""
        if not self._pool:
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            process_id = self._pool.submit(_initialize_client, self.directory).result()
            self._process = psutil.Process(process_id)
        return self._pool.submit(_run_nightly_flow, parameters)

    def kill(self):
        """Send SIGKILL, and reap the process."""
        if self._pool:
            self._process.kill()
            self._pool.shutdown()
            self._pool = None


def _initialize_client(directory):
    os.environ["ASC_CACHE"] = str(directory / "cache")
    with (directory / "log").open("a") as log_file:
        for descriptor in (1, 2):
            os.dup2(log_file.fileno(), descriptor)
    return os.getpid()


def _run_nightly_flow(parameters):
    from asc_pipeline.flows.nightly import nightly

    try:
        state = nightly(**parameters, return_state=True)
        if not state.is_completed():
            return f"{state.name}: {state.message}"
    except BaseException as error:  # Prefect raises the cause of a crash.
        traceback.print_exc()
        return f"Crashed: {error!r}"
    return None


class DaskCluster(ExitStack):
    """A scheduler and its workers. A killed process is restarted, as a service manager does.

    Each worker's log and local cache are in `directory`.
    """

    def __init__(self, directory):
        super().__init__()
        self.directory, self.port = directory, servers.find_free_port()
        self.address = f"tcp://127.0.0.1:{self.port}"
        self._scheduler, self._workers = None, {}

    def restart_exited_processes(self):
        """Start the scheduler and each worker, unless it is running."""
        if not self._scheduler or self._scheduler.poll() is not None:
            self._scheduler = self.enter_context(servers.start_dask_scheduler(self.port))
        for index in range(WORKER_COUNT):
            if index not in self._workers or self._workers[index].poll() is not None:
                environment = os.environ | {"ASC_CACHE": str(self.directory / f"worker{index}")}
                with (self.directory / f"worker{index}.log").open("a") as log_file:
                    self._workers[index] = self.enter_context(
                        servers.start_dask_worker(self.address, env=environment, stderr=log_file)
                    )

    def wait_for_workers(self):
        """Block until every worker has registered with the scheduler."""
        self.restart_exited_processes()
        with distributed.Client(
            self.address, timeout=START_TIMEOUT_SECONDS, set_as_default=False
        ) as client:

            def has_all_workers():
                self.restart_exited_processes()  # A worker exits once it has lost its scheduler.
                return len(client.nthreads()) == WORKER_COUNT

            servers.wait_until(has_all_workers, START_TIMEOUT_SECONDS)

    def kill_worker(self, index):
        """Send SIGKILL to one worker."""
        self._workers[index].kill()

    def kill_scheduler(self):
        """Send SIGKILL to the scheduler. Its successor has the same address, and no state."""
        self._scheduler.kill()


def measure_cpu_seconds():
    """Return the CPU time of this process and all its descendants, including exited ones."""
    root_process, total_seconds = psutil.Process(), 0
    for process in [root_process, *root_process.children(recursive=True)]:
        with suppress(psutil.Error):
            total_seconds += sum(process.cpu_times()[:4])
    return total_seconds
