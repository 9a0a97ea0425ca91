"""Time training and deep features on a CUDA device, beside plain PyTorch with a DataLoader."""

import subprocess
from itertools import islice

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

from benchmarks import learning
from benchmarks.harness import Timing, print_row, time_function

BATCHES_PER_EPOCH = 100
LOADER_WORKER_COUNT = 8
UTILIZATION_COMMAND = (
    "nvidia-smi -i 0 --query-gpu=utilization.gpu --format=csv,noheader,nounits -lms 100"
)


def create_pipeline_epoch(case, workload, store_directory):
    """Return a function that runs one epoch with our code, reading from a store."""
    reader = learning.store_patches(case.patches, BATCHES_PER_EPOCH, store_directory)
    if workload != "training":
        return learning.create_extraction(case.network, reader)
    steps = learning.create_trainer(case, reader).iterate_steps()
    return lambda: list(islice(steps, BATCHES_PER_EPOCH))


def create_plain_epoch(case, workload):
    """Return a function that runs one epoch with plain PyTorch, reading from memory."""
    patches = torch.tensor(case.patches, dtype=torch.float16).repeat(BATCHES_PER_EPOCH, 1, 1, 1)
    loader = DataLoader(
        TensorDataset(patches, torch.tensor(case.labels).repeat(BATCHES_PER_EPOCH)),
        len(case.labels),
        shuffle=workload == "training",
        num_workers=LOADER_WORKER_COUNT,
        pin_memory=True,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    step = learning.create_plain_step(case.network, workload)

    def run_epoch():
        for batch in loader:
            step(*batch)

    return run_epoch


def time_epochs(network_name, workload, use_pipeline, store_directory):
    """Return the `Timing` of 100,000 patches after a first epoch, and the GPU's utilisation."""
    case = learning.create_network_case(network_name)
    run_epoch = (
        create_pipeline_epoch(case, workload, store_directory)
        if use_pipeline
        else create_plain_epoch(case, workload)
    )

    def run_and_synchronize():
        run_epoch()
        torch.cuda.synchronize()

    run_and_synchronize()
    with subprocess.Popen(
        UTILIZATION_COMMAND.split(), stdout=subprocess.PIPE, text=True
    ) as monitor:
        epoch_seconds = time_function(run_and_synchronize, 3).seconds
        monitor.terminate()
        utilization = np.mean([int(line) for line in monitor.stdout])
    return Timing(epoch_seconds / (BATCHES_PER_EPOCH * len(case.labels)) * 100_000), utilization


def time_gpu(workspace):
    """Time each workload on the first CUDA device, beside plain PyTorch."""
    if not torch.cuda.is_available():
        print("gpu | skipped: there is no CUDA device")
        return
    for network_name, workload in learning.WORKLOADS:
        (timing, utilization), (baseline, baseline_utilization) = (
            learning.call_in_new_process(
                time_epochs, network_name, workload, use_pipeline, workspace.reset_path("out")
            )
            for use_pipeline in (True, False)
        )
        print_row(f"{network_name} {workload}, 100,000 patches", timing, baseline, "plain PyTorch")
        print(f"  GPU busy: {utilization:.0f}%, against {baseline_utilization:.0f}%", flush=True)


ROWS = {"gpu": time_gpu}
