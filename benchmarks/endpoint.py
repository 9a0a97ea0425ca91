"""Measure the latency, throughput and memory of `asc api`, on a loopback server."""

import json
import os
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from asc_pipeline import Predictor, export
from asc_pipeline.experiments.pipeline import run_in_process
from asc_pipeline.experiments.request import RunRequest
from benchmarks.harness import ASC_EXECUTABLE, Timing, print_row, time_function
from tests import scenes

CLIENT_COUNT = 8
REQUEST_TIMEOUT_SECONDS = 60
MEMORY_SAMPLE_COUNT = 10


class Server:
    """A running `asc api` process, and its clients."""

    def __init__(self, process):
        address_lines = []
        for line in process.stdout:
            address_lines.append(line)
            if line.startswith("}"):
                break
        address = json.loads("".join(address_lines))
        self.process = psutil.Process(process.pid)
        self._location = urlsplit(address["url"]).netloc
        self._headers = {"Authorization": f"Bearer {address['token']}"}

    def open_connection(self):
        """Return a context manager for a persistent connection."""
        return closing(HTTPConnection(self._location, timeout=REQUEST_TIMEOUT_SECONDS))

    def post_audio(self, connection, body):
        """Predict the audio file `body`, and exit unless that succeeds."""
        connection.request("POST", "/predict", body, self._headers)
        response = connection.getresponse()
        content = response.read()
        if response.status != 200:
            raise SystemExit(f"POST /predict returned {response.status}: {content}")

    def post_concurrently(self, bodies):
        """Predict each of `bodies` once, from `CLIENT_COUNT` clients."""

        def run_client(client_index):
            with self.open_connection() as connection:
                for body in bodies[client_index::CLIENT_COUNT]:
                    self.post_audio(connection, body)

        with ThreadPoolExecutor(CLIENT_COUNT) as pool:
            list(pool.map(run_client, range(CLIENT_COUNT)))


@contextmanager
def start_server(model_directory):
    """Yield a `Server` for an exported model, on any free loopback port."""
    command = [ASC_EXECUTABLE, "api", model_directory, "--port", "0", "--json"]
    environment = os.environ | {"ASC_API_TOKEN": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()


def train_exported_model(workspace, name, data_directory, recipe, *overrides):
    """Train a model, and return its export, which has no stored features to reuse."""
    store, model_directory = workspace.reset_path("api-store"), workspace.reset_path(name)
    overrides = ["stress_test=0", "folds.count=2", *overrides]
    parameters = {"data": data_directory, "recipe": recipe, "overrides": overrides, "name": name}
    run_in_process(RunRequest.from_parameters(parameters | {"store": store, "progress": False}))
    export(name, model_directory, store=store)
    return model_directory


def time_latency(server, predictor, bodies):
    """Time single requests, alternately with the same prediction in this process."""
    request_seconds, direct_seconds = [], []
    with server.open_connection() as connection:
        for body in bodies:
            direct_seconds.append(time_function(partial(predictor.predict, body)).seconds)
            request_seconds.append(
                time_function(partial(server.post_audio, connection, body)).seconds
            )
    request_ms = 1000 * statistics.median(request_seconds)
    direct_ms = 1000 * statistics.median(direct_seconds)
    added_ms = request_ms - direct_ms
    print_row(
        f"api, latency of a 10 s clip, median of {len(bodies)}",
        f"{request_ms:.1f} ms | Predictor {direct_ms:.1f} ms | adds {added_ms:.1f} ms",
    )


def time_speed(workspace):
    """Time the default recipe's endpoint beside a warm `Predictor`."""
    class_count = len({label for label, _ in workspace.recordings})
    audio_directory = workspace.write_clips(max(workspace.scale_count(80), 2 * class_count))
    model_directory = train_exported_model(workspace, "api-fast", audio_directory, "fast")
    paths = sorted(Path(audio_directory).glob("*/*.wav"))
    bodies = [path.read_bytes() for path in paths]
    with start_server(model_directory) as server, Predictor(model_directory) as predictor:
        predictor.predict(paths[:CLIENT_COUNT])
        server.post_concurrently(bodies[:CLIENT_COUNT])
        time_latency(server, predictor, bodies[: workspace.scale_count(30)])
        batch_timing = time_function(lambda: predictor.predict(paths))
        endpoint_timing = time_function(lambda: server.post_concurrently(bodies))
    title = f"api, {len(bodies)} clips from {CLIENT_COUNT} clients"
    print_row(title, endpoint_timing, batch_timing, "warm batch")


def measure_memory(workspace):
    """Sample the server's resident memory over many requests, with a small model and 1 s clips."""
    data_directory = scenes.write_class_directories(workspace.reset_path("api-tones"))
    recipe = scenes.write_frozen_recipe(workspace.reset_path("api-recipe"))
    model_directory = train_exported_model(
        workspace, "api-small", data_directory, recipe, "branches.stft=null"
    )
    clips = [path.read_bytes() for path in sorted(data_directory.glob("*/*.wav"))]
    interval_count = workspace.scale_count(10_000 // MEMORY_SAMPLE_COUNT)
    bodies = [clips[index % len(clips)] for index in range(interval_count)]
    megabyte_samples = []
    with start_server(model_directory) as server:
        start_time = time.perf_counter()
        for _ in range(MEMORY_SAMPLE_COUNT):
            server.post_concurrently(bodies)
            megabyte_samples.append(server.process.memory_info().rss / 1e6)
        timing = Timing(time.perf_counter() - start_time)
    print_row(
        f"api, memory over {MEMORY_SAMPLE_COUNT * interval_count:,} requests",
        f"{timing} | MB after each {interval_count:,}: "
        + " ".join(f"{megabytes:.1f}" for megabytes in megabyte_samples),
    )


def measure_endpoint(workspace):
    """Run every measurement of the endpoint."""
    time_speed(workspace)
    measure_memory(workspace)


ROWS = {"api": measure_endpoint}
