"""Real servers on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import distributed
import httpx

BIN_DIRECTORY = Path(sys.executable).parent
DASK_EXECUTABLE = BIN_DIRECTORY / "dask"
DASK_LOOPBACK_OPTIONS = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
S3_CREDENTIALS = {"AWS_ACCESS_KEY_ID": "testkey", "AWS_SECRET_ACCESS_KEY": "testsecret123"}

# A shell's background job ignores Ctrl-C, and so would every process that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def find_free_port():
    """Return a loopback port that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_seconds=120):
    """Poll `condition`, and return its first truthy value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"The condition was false for {timeout_seconds} s."
        time.sleep(0.05)
    return value


def is_listening(port):
    """Return whether the loopback `port` accepts connections."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def start_process(*command, **options):
    """Yield the `Popen` of `command`, and kill it afterwards."""
    discarded_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **discarded_output | options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def start_s3_server(directory):
    """Start moto, or the MinIO program at ASC_TEST_MINIO. Yield a client's environment."""
    port = find_free_port()
    command, environment = [BIN_DIRECTORY / "moto_server", "-H", "127.0.0.1", "-p", port], {}
    if minio_path := os.environ.get("ASC_TEST_MINIO"):
        command = [minio_path, "server", directory, "--address", f"127.0.0.1:{port}", "--quiet"]
        environment = dict(
            zip(("MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"), S3_CREDENTIALS.values(), strict=True)
        )
        environment |= dict.fromkeys(
            ("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off"
        )
    with start_process(*command, env=os.environ | environment):
        wait_until(lambda: is_listening(port))
        time.sleep(1 if minio_path else 0)
        yield S3_CREDENTIALS | {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


def start_dask_scheduler(port):
    """Return a context manager that yields the process of a scheduler on the loopback `port`."""
    return start_process(DASK_EXECUTABLE, "scheduler", "--port", port, *DASK_LOOPBACK_OPTIONS)


def start_dask_worker(address, **options):
    """Return a context manager that yields the process of a worker with one thread."""
    worker_options = [*DASK_LOOPBACK_OPTIONS, "--nthreads", "1", "--no-nanny"]
    return start_process(DASK_EXECUTABLE, "worker", address, *worker_options, **options)


@contextmanager
def start_dask_cluster(workers=2, **options):
    """Yield the scheduler's address and the workers' processes."""
    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:
        stack.enter_context(start_dask_scheduler(port))
        worker_processes = [
            stack.enter_context(start_dask_worker(address, **options)) for _ in range(workers)
        ]
        with distributed.Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=60)
        yield address, worker_processes


@contextmanager
def connect_to_prefect(server):
    """Point this process's flows, and its subprocesses, at `server`."""
    from prefect.settings import temporary_settings

    client_settings = server.get_client_settings()
    with patch.dict(os.environ, client_settings), temporary_settings(client_settings):
        yield


def post_to_prefect(url, body, password=None):
    """Return the response to an authenticated POST request."""
    credentials = tuple((password or os.environ["PREFECT_API_AUTH_STRING"]).split(":", 1))
    return httpx.post(url, json=body, auth=credentials, trust_env=False)
