"""Simulate a month of the nightly flow under faults, and compare the result with one fresh run.

    ASC_TEST_MINIO=path/to/minio python -m benchmarks.soak --audio TABLE [--seed 0]

TABLE lists real recordings of 10 s, at least 25 in each of three classes. The S3 server, a Dask
cluster and a Prefect server run on loopback. Without ASC_TEST_MINIO, the S3 server is moto.
The exit status is 1 if a night fails or a result differs.
"""

import argparse
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from random import Random

from asc_pipeline.execution.orchestration.server import EmbeddedServer
from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.filesystem.remote import get_remote_filesystem
from benchmarks.soak import checks
from benchmarks.soak.nights import Simulation, schedule_faults
from benchmarks.soak.processes import DaskCluster, FlowClient, measure_cpu_seconds
from benchmarks.soak.user_data import UserData
from tests import scenes, servers

BUCKET_URL = "s3://soak"
MAX_NIGHT_COUNT = 30


def start_servers(stack, directory):
    """Start S3 and Prefect, and make them the only servers that the environment names."""
    for name in [name for name in os.environ if name.startswith(("PREFECT_", "AWS_", "ASC_STORE"))]:
        del os.environ[name]
    prefect_server = EmbeddedServer("run", directory=directory / "history")
    stack.callback(prefect_server.stop)
    os.environ.update(
        stack.enter_context(servers.start_s3_server(directory / "s3")),
        **prefect_server.get_client_settings(),
        PREFECT_HOME=str(directory / "prefect"),
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        ASC_CACHE=str(directory / "cache"),
        DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED="False",
        OMP_NUM_THREADS="1",
    )
    get_remote_filesystem(BUCKET_URL).fs.mkdir(BUCKET_URL)


def run_soak_test(stack, directory, source_url, seed, night_count):
    """Print a line for each night, and then the comparison with a fresh run."""
    start_servers(stack, directory)
    rng, client = Random(seed), FlowClient(directory / "client")
    cluster = stack.enter_context(DaskCluster(directory))
    stack.callback(client.kill)
    parameters = {
        "data": f"{BUCKET_URL}/labels.csv",
        "store": f"{BUCKET_URL}/store",
        "recipe": scenes.write_frozen_recipe(directory / "recipe"),
        "name": checks.RUN_NAME,
        "promote": checks.ALIAS,
        "if_no_worse": f"{BUCKET_URL}/check.csv",
        "margin": 1,  # A fresh run has no earlier model that a refused promotion could keep.
        "predict": f"{BUCKET_URL}/incoming",
        "out": f"{BUCKET_URL}/predictions",
        "timeline": True,
        "relabel": True,
        "cluster": cluster.address,
    }
    user_data = UserData(source_url, BUCKET_URL, rng, night_count)
    simulation = Simulation(parameters, user_data, client, cluster, rng)
    faults = schedule_faults(rng, night_count)
    initial_cpu_seconds, initial_time = measure_cpu_seconds(), time.monotonic()
    for night in range(1, night_count + 1):
        start_time = time.monotonic()
        description = simulation.simulate_night(night, faults.get(night))
        print(
            f"Night {night:2} | {time.monotonic() - start_time:4.1f} s | {description}", flush=True
        )
    print(
        f"{night_count} nights took {time.monotonic() - initial_time:.0f} s, and "
        f"{measure_cpu_seconds() - initial_cpu_seconds:.0f} s of CPU in all processes."
    )
    client.kill()
    simulation.client = FlowClient(directory / "fresh-client")
    stack.callback(simulation.client.kill)
    compare_with_fresh_run(simulation)
    if simulation.failed_nights:
        raise checks.SoakError(f"These nights failed: {simulation.failed_nights}.")


def compare_with_fresh_run(simulation):
    """Run the flow once with an empty store and no cluster, and compare the results."""
    parameters = simulation.parameters
    fresh_parameters = parameters | {
        "store": f"{BUCKET_URL}/fresh-store",
        "out": f"{BUCKET_URL}/fresh-predictions",
        "cluster": None,
    }
    future = simulation.client.submit_night(fresh_parameters)
    print(f"Fresh run | {simulation.check_outcome(future, fresh_parameters)}")
    comparisons = checks.compare_results(parameters, fresh_parameters)
    for title, (row_count, max_difference) in comparisons.items():
        print(f"{row_count} {title} equal a fresh run's, within {max_difference:.1g}.")
    print(f"verify passed on {checks.check_store(parameters)} items.")
    for title, name in (("store", "store"), ("batch directory", "out")):
        actual_count, fresh_count = (
            len(objects.find_files(job[name])) for job in (parameters, fresh_parameters)
        )
        print(f"The {title} has {actual_count} objects, and the fresh run's has {fresh_count}.")


def main():
    """Parse the command line, and run the soak test."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    data_directory = os.environ.get("ASC_TEST_DATA")
    parser.add_argument(
        "--audio",
        default=data_directory and f"{data_directory}/tut2017/clips.csv",
        required=not data_directory,
        help="By default tut2017/clips.csv in ASC_TEST_DATA",
    )
    parser.add_argument("--seed", type=int, default=0, help="Selects the changes and the faults")
    parser.add_argument("--nights", type=int, default=MAX_NIGHT_COUNT)
    parser.add_argument("--work", type=Path, help="A new directory that keeps the logs and data")
    arguments = parser.parse_args()
    if not 1 <= arguments.nights <= MAX_NIGHT_COUNT:
        parser.error(f"expected --nights from 1 to {MAX_NIGHT_COUNT}, got {arguments.nights}")
    if arguments.work and arguments.work.exists():
        parser.error(f"--work {arguments.work} already exists")
    with ExitStack() as stack:
        directory = arguments.work or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        directory.mkdir(parents=True, exist_ok=True)
        run_soak_test(
            stack, directory.absolute(), arguments.audio, arguments.seed, arguments.nights
        )


if __name__ == "__main__":
    try:
        main()
    except checks.SoakError as error:
        raise SystemExit(str(error)) from None
