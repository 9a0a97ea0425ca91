"""The seeded schedule of faults, and the simulation of one night."""

import time
from concurrent.futures import wait
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from asc_pipeline import Store
from asc_pipeline.analysis.health.report import UnhealthySiteError
from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.garbage_collection import collect_garbage
from benchmarks.soak import checks
from benchmarks.soak.processes import WORKER_COUNT, DaskCluster, FlowClient
from benchmarks.soak.user_data import UserData

NIGHT_TIMEOUT_SECONDS = 600
POLL_INTERVAL_SECONDS = 0.1
GC_INTERVAL_NIGHTS = 5
CHANGE_PROBABILITY = 0.15  # Of each kind of change, on each day
# A fault is injected at the first write below its stage's prefix: (parameter, directory, prefix).
STAGE_PREFIXES = {
    "features": ("store", "/tables", ""),
    "fitting": ("store", "/artifacts", ""),
    "saving": ("store", "/results", ""),
    "promotion": ("store", "/aliases", ""),
    "labelling": ("out", "", "part-"),
}
WORKER_STAGES = ("features", "fitting", "labelling")


class Fault(NamedTuple):
    """SIGKILL for the `target` "client", "worker" or "scheduler", during `stage`."""

    target: str
    stage: str


def schedule_faults(rng, night_count):
    """Return faults by night, for at most half of the nights. The last night has none."""
    faults = [
        *(Fault("client", stage) for stage in STAGE_PREFIXES),
        *(Fault("worker", stage) for stage in WORKER_STAGES),
        Fault("scheduler", rng.choice(WORKER_STAGES)),
    ]
    fault_count = min(len(faults), night_count // 2)
    nights = rng.sample(range(1, night_count), fault_count)
    return dict(zip(nights, rng.sample(faults, fault_count), strict=True))


@dataclass
class Simulation:
    """A nightly job with the flow's `parameters`, and everything that it runs on."""

    parameters: dict
    user_data: UserData
    client: FlowClient
    cluster: DaskCluster
    rng: Random
    failed_nights: list[int] = field(default_factory=list)

    def simulate_night(self, night, fault):
        """Change the data, run the flow under `fault` and check the rows. Return a description."""
        events = self._change_data(night, needs_retraining=bool(fault))
        self.cluster.wait_for_workers()
        if fault:
            future = self._run_with_fault(fault)
            events.append(f"{fault.target} killed in {fault.stage}")
        else:
            future = self.client.submit_night(self.parameters)
        try:
            outcome = self.check_outcome(future, self.parameters, fault)
        except checks.SoakError as error:
            self.failed_nights.append(night)
            outcome = f"FAILED: {error}"
        if night % GC_INTERVAL_NIGHTS == 0:
            result = collect_garbage(Store(self.parameters["store"]), keep=1, grace_days=0)
            outcome += f"; gc removed {result.objects} objects"
            checks.check_store(self.parameters)
        return f"{', '.join(events) or 'uploads only'} | {outcome}"

    def check_outcome(self, future, parameters, fault=None):
        """Wait for the flow run, and describe its result. Raise `SoakError` if that is wrong."""
        target = fault and fault.target
        if target == "client":
            return "left for the next night"
        error_message = self._wait_for_night(future) or ""
        has_alarm = UnhealthySiteError.__name__ in error_message  # Raised after all the writes
        if error_message and not has_alarm:
            if target != "scheduler":
                raise checks.SoakError(error_message)
            return f"left for the next night ({error_message})"
        recording_urls = self.user_data.recording_urls
        reference = checks.check_batch_rows(parameters, recording_urls)
        outcome = f"{len(recording_urls)} recordings labelled by {reference}"
        return f"{outcome} ({error_message})" if has_alarm else outcome

    def _wait_for_night(self, future):
        """Restart the cluster's exited processes until `future` is done, and return its result."""
        deadline = time.monotonic() + NIGHT_TIMEOUT_SECONDS
        while not wait([future], timeout=0.2).done:
            self.cluster.restart_exited_processes()
            if time.monotonic() > deadline:
                raise checks.SoakError(
                    f"The flow run did not end within {NIGHT_TIMEOUT_SECONDS} s."
                )
        return future.result()

    def _change_data(self, night, *, needs_retraining):
        """Make one day's changes. `needs_retraining` gives every stage something to write."""
        data = self.user_data
        data.upload_recordings(night)
        changes = [data.add_labelled_clips, data.correct_label, data.move_files, data.convert_files]
        return [
            change()
            for change in changes
            if self.rng.random() < CHANGE_PROBABILITY
            or (needs_retraining and change == data.add_labelled_clips)
        ]

    def _run_with_fault(self, fault):
        """Start a flow run, inject `fault` at its stage's first write, and return the future."""
        parameter, directory, prefix = STAGE_PREFIXES[fault.stage]

        def list_files():
            return objects.find_files(self.parameters[parameter] + directory, prefix=prefix)

        initial_files = list_files()
        future = self.client.submit_night(self.parameters)
        deadline = time.monotonic() + NIGHT_TIMEOUT_SECONDS
        while list_files() == initial_files:
            if future.done() or time.monotonic() > deadline:
                outcome = future.result() if future.done() else "a timeout"
                raise checks.SoakError(f"The flow run did not reach {fault.stage}: {outcome}")
            time.sleep(POLL_INTERVAL_SECONDS)
        if fault.target == "client":
            self.client.kill()
        elif fault.target == "worker":
            self.cluster.kill_worker(self.rng.randrange(WORKER_COUNT))
        else:
            self.cluster.kill_scheduler()
        return future
