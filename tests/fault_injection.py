"""Injects faults into the real command, and checks that it recovers a fault-free run's results.

The tests inject each fault briefly. `python -m tests.fault_injection [KILL_COUNT]` runs longer.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from asc_pipeline import Store
from asc_pipeline.storage.verification import verify_store
from tests import scenes, servers
from tests.file_corruption import flip_bit, truncate_file
from tests.scenes import ASC_EXECUTABLE, run_cli

RUN_NAME = "faults"
RUN_TIMEOUT_SECONDS = 600
MAX_FILE_BYTES = 20_000


class FaultInjector:
    """Runs `asc run` once without faults, and then under each kind of fault in a new store."""

    def __init__(self, directory, *, clips_per_class=6, epoch_count=2, overrides=()):
        self.directory = directory
        self.rng = random.Random(0)
        data_directory = scenes.write_class_directories(directory / "data", clips_per_class)
        recipe_path = scenes.write_recipe(directory / "recipe.yaml", scenes.TRAINED_RECIPE)
        self.command = ["run", data_directory, "--recipe", recipe_path, "--name", RUN_NAME]
        self.command += ["--json", "--set", f"training.max_epochs={epoch_count}", "--workers", 1]
        self.command += [f"--set={override}" for override in overrides]
        baseline_store = directory / "baseline"
        baseline_result = run_cli(*self.command, "--store", baseline_store)
        self.baseline_seconds = sum(baseline_result["seconds"].values())
        self.expected_probabilities = self.read_probabilities(baseline_store)

    def read_probabilities(self, store):
        return Store(store).predictions(RUN_NAME).filter(like="p(").to_numpy()

    def create_store_directory(self):
        return Path(tempfile.mkdtemp(dir=self.directory))

    def start_run(self, store, *extra_arguments):
        arguments = [*self.command, "--store", store, *extra_arguments]
        return servers.start_process(ASC_EXECUTABLE, *arguments, stderr=subprocess.PIPE)

    def check_recovery(self, store):
        """Run to completion, check the predictions and the store, and return the result."""
        result = run_cli(*self.command, "--store", store)
        probabilities = self.read_probabilities(store)
        np.testing.assert_allclose(probabilities, self.expected_probabilities, atol=0.02)
        assert verify_store(Store(store)).damaged == []
        return result

    def kill_runs(self, kill_count):
        """Send SIGKILL at `kill_count` random times. After a run completes, use a new store."""
        while kill_count:
            store = self.create_store_directory()
            while kill_count:
                committed_paths = {
                    *store.glob("artifacts/*/*.json"),
                    *store.glob("tables/*/records/*"),
                }
                with self.start_run(store) as process:
                    process.stderr.readline()
                    time.sleep(self.rng.uniform(0, 4 + self.baseline_seconds / 2))
                    if process.poll() is not None:
                        break
                kill_count -= 1
                assert all(path.exists() for path in committed_paths)
            self.check_recovery(store)

    def interrupt_training(self, signal_number):
        """Check that a signal makes a training save a checkpoint, release its lease and stop."""
        store = self.create_store_directory()
        overrides = ["--set", "training.max_epochs=5000", "--set", "training.patience=null"]
        with self.start_run(store, *overrides) as process:
            servers.wait_until(lambda: list(store.glob("checkpoints/*/*.safetensors")))
            (earlier_checkpoint,) = store.glob("checkpoints/*/*.safetensors")
            process.send_signal(signal_number)
            assert process.wait(20) != 0
            assert b"Traceback" not in process.stderr.read()
        (final_checkpoint,) = store.glob("checkpoints/*/*.safetensors")
        assert final_checkpoint.name > earlier_checkpoint.name
        assert list(store.glob("leases/*")) == []

    def race_runs_with_gc(self):
        """Run two single-fold jobs, a complete run and `gc` concurrently on one store."""
        store = self.create_store_directory()
        with ExitStack() as stack:
            processes = [
                stack.enter_context(self.start_run(store, *fold_arguments))
                for fold_arguments in ([], ["--folds", 1], ["--folds", 2])
            ]
            servers.wait_until(lambda: list(store.glob("tables/*")))
            assert "in use" in run_cli("gc", "--store", store, "--grace-days", 0, status=1).stderr
            assert [process.wait(RUN_TIMEOUT_SECONDS) for process in processes] == [0, 0, 0]
        run_cli("gc", "--store", store, "--keep", 1, "--grace-days", 0)
        work_counts = self.check_recovery(store)["work"]
        assert not any(counts["computed"] for counts in work_counts.values())

    def kill_dask_worker(self):
        """Kill one of a cluster's workers during training."""
        store = self.create_store_directory()
        with (
            servers.start_dask_cluster() as (address, workers),
            self.start_run(store, "--cluster", address) as process,
        ):
            servers.wait_until(lambda: list(store.glob("artifacts/train/*")))
            workers[0].kill()
            assert process.wait(RUN_TIMEOUT_SECONDS) == 0, process.stderr.read()
        self.check_recovery(store)

    def simulate_full_disk(self):
        """Limit the size of files, so that writes fail midway as they do on a full disk."""
        import resource

        def limit_file_size():
            resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))

        store = self.create_store_directory()
        failed_run = run_cli(*self.command, "--store", store, status=1, preexec_fn=limit_file_size)
        assert "Free some space" in failed_run.stderr
        self.check_recovery(store)

    def corrupt_files(self, file_count):
        """Corrupt or delete `file_count` random files, repairing the store after each."""
        store = self.create_store_directory()
        self.check_recovery(store)
        for _ in range(file_count):
            file_paths = sorted(path for path in store.glob("*/**/*") if path.is_file())
            corrupt_file = self.rng.choice([flip_bit, truncate_file, Path.unlink])
            corrupt_file(self.rng.choice(file_paths))
            verify_store(Store(store), repair=True)
            self.check_recovery(store)


def main(kill_count=50):
    """Inject every kind of fault into a larger run."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["ASC_HISTORY"] = f"{directory}/history"
        injector = FaultInjector(Path(directory), clips_per_class=20, epoch_count=4)
        for inject_fault in [
            partial(injector.kill_runs, kill_count),
            partial(injector.interrupt_training, signal.SIGINT),
            partial(injector.interrupt_training, signal.SIGTERM),
            partial(injector.race_runs_with_gc),
            partial(injector.kill_dask_worker),
            partial(injector.simulate_full_disk),
            partial(injector.corrupt_files, kill_count // 5),
        ]:
            inject_fault()
            print("Passed:", inject_fault.func.__name__, *inject_fault.args, flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
