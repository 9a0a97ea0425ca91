"""Time training, deep features, PCA and the SVM beside plain PyTorch and scikit-learn."""

from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.svm import SVC
from torch import nn

from asc_pipeline import Store
from asc_pipeline.execution.allocator import retain_freed_memory
from asc_pipeline.execution.jobs import Job
from asc_pipeline.execution.local import LocalExecutor
from asc_pipeline.execution.progress import Progress
from asc_pipeline.experiments.recipes.loading import load_recipe
from asc_pipeline.models.backbones.extractor import TorchExtractor
from asc_pipeline.models.backbones.layers import Dropout
from asc_pipeline.models.backbones.network import Network
from asc_pipeline.models.devices import choose_devices, copy_to_device
from asc_pipeline.models.heads.projection_estimator import ProjectionEstimator
from asc_pipeline.models.heads.svm_estimator import SvmEstimator
from asc_pipeline.models.training.batches import PatchDataset, split_indices
from asc_pipeline.models.training.objectives import SingleLabelObjective
from asc_pipeline.models.training.trainer import Trainer
from asc_pipeline.schemas.clips import Clip, FileInfo, Segment
from asc_pipeline.schemas.networks import NetworkConfig
from asc_pipeline.storage.reader import FeatureReader
from asc_pipeline.storage.shard_metadata import TableDescription
from asc_pipeline.storage.tables import ShardWriter
from benchmarks.harness import Timing, print_row, time_function

# Each network's recipe, patch shape and batch size.
NETWORKS = {
    "VGG": ("zheng2018", (1, 143, 143), 256),
    "ResNet-50": ("zheng2018-resnet", (1, 143, 143), 32),
    "SE-Xception": ("lei2019", (3, 128, 431), 16),
}
WORKLOADS = [*((name, "training") for name in NETWORKS), ("VGG", "deep features")]
CLASSES = tuple("abcdefghijklmno")


class NetworkCase(NamedTuple):
    """A new network, its training settings, and one batch of random patches with labels."""

    network: Network
    training_config: Any
    patches: np.ndarray
    labels: np.ndarray


def create_network_case(network_name):
    """Create the case for a key of `NETWORKS`."""
    recipe_name, shape, batch_size = NETWORKS[network_name]
    recipe = load_recipe(recipe_name, {"training.batch_size": batch_size})
    backbone = next(iter(recipe.branches.values())).network
    network = Network(NetworkConfig(network=backbone, shape=shape, classes=CLASSES))
    patches = np.random.default_rng(0).normal(size=(batch_size, *shape))
    return NetworkCase(network, recipe.training, patches, np.arange(batch_size) % len(CLASSES))


def store_patches(patches, repeat_count, store_directory):
    """Write `patches` to a store `repeat_count` times, and return their reader."""
    table = Store(store_directory).get_table("patches")
    keys = [f"{index:08}" for index in range(repeat_count)]
    with ShardWriter(table, lambda: TableDescription({})) as writer:
        for key in keys:
            writer.append_segment(Segment(0, 1, (0,) * len(patches)), patches.astype(np.float16))
            writer.finish_clip(Clip("", FileInfo("", 0, "", 0), content_hash=key))
    return FeatureReader(table.locate_clips(keys))


def create_trainer(case, reader):
    """Create our trainer for the case's network, on the patches of `reader`."""
    dataset = PatchDataset(reader.read, np.resize(case.labels, reader.shape[0]))
    objective = SingleLabelObjective(case.training_config.head_penalty)
    return Trainer(
        case.network,
        dataset,
        None,
        spec=case.training_config,
        objective=objective,
        seed=0,
        device=choose_devices()[0],
    )


def create_extraction(network, reader):
    """Return a function that embeds all the patches of `reader`, in jobs as a run does."""
    extractor = TorchExtractor(network.config, network.export_arrays())
    executor = LocalExecutor(Progress(show=False))

    def embed_patches(indices, context):
        return [extractor(reader.read(block)) for block in split_indices(indices, 768)]

    job_indices = np.array_split(np.arange(reader.shape[0]), executor.workers)
    jobs = [Job(partial(embed_patches, indices)) for indices in job_indices]
    return partial(executor.run, "", jobs, "cores")


def create_plain_step(network, workload):
    """Return a function of a batch's patches and labels, in float32 with PyTorch's defaults."""
    device = choose_devices()[0]
    for module in list(network.modules()):
        for name, child in list(module.named_children()):
            if isinstance(child, Dropout):
                setattr(module, name, nn.Dropout(child.probability))
    model = nn.Sequential(network.encoder, network.head).to(device).train(workload == "training")
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)

    def train_batch(patches, labels):
        optimizer.zero_grad()
        logits = model(copy_to_device(patches, device).float())
        nn.functional.cross_entropy(logits, copy_to_device(labels, device)).backward()
        optimizer.step()

    @torch.no_grad()
    def embed_batch(patches, labels):
        return model[0](copy_to_device(patches, device).float()).cpu()

    return train_batch if workload == "training" else embed_batch


def time_batches(network_name, workload, use_pipeline, store_directory):
    """Return the seconds for 1,000 patches, with our code or with plain PyTorch."""
    case = create_network_case(network_name)
    if not use_pipeline:
        batch = torch.tensor(case.patches).float(), torch.tensor(case.labels)
        step = partial(create_plain_step(case.network, workload), *batch)
    elif workload == "training":
        trainer = create_trainer(case, store_patches(case.patches, 8, store_directory))
        step = trainer.iterate_steps().__next__
    else:
        step = create_extraction(case.network, store_patches(case.patches, 1, store_directory))
    with retain_freed_memory() if use_pipeline else nullcontext():  # As the executor does.
        time_function(step, 3)  # The first steps choose kernels and grow the heap.
        return time_function(step, 3).seconds / len(case.labels) * 1000


def call_in_new_process(function, *arguments):
    """Return `function(*arguments)`, so that one side's allocator state cannot help the other."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def time_networks(workspace):
    """Time each workload on the CPU, beside plain PyTorch."""
    if choose_devices()[0].type != "cpu":
        print("networks | skipped: with an accelerator, use the row gpu")
        return
    for network_name, workload in WORKLOADS:
        durations = [
            call_in_new_process(
                time_batches, network_name, workload, use_pipeline, workspace.reset_path("out")
            )
            for use_pipeline in (True, False)
        ]
        title = f"{network_name} {workload}, 1,000 patches"
        print_row(title, *map(Timing, durations), "plain PyTorch")


def time_fusion(workspace):
    """Time PCA and the SVM on rows shaped like the VGG's deep features of TUT 2017."""
    clip_count, training_count, patch_count, latent_count = 4680, 3510, 16, 200
    rng, labels = np.random.default_rng(0), np.arange(clip_count) % len(CLASSES)
    class_means = rng.normal(0, 0.15, (len(CLASSES), 1, latent_count))
    latents = rng.normal(class_means[labels], size=(clip_count, patch_count, latent_count))
    features = (latents @ rng.normal(size=(latent_count, 735)) / 14).clip(0)
    rows = features.reshape(clip_count, -1).astype(np.float32)
    training_rows, test_rows, predictions = rows[:training_count], rows[training_count:], []

    def fit_and_predict(projection, svm):
        svm.fit(projection.fit_transform(training_rows), labels[:training_count])
        predictions.append(svm.predict(projection.transform(test_rows)))

    timing = time_function(partial(fit_and_predict, ProjectionEstimator(), SvmEstimator()))
    baseline = time_function(partial(fit_and_predict, PCA(0.99), SVC(kernel="linear")))
    print_row("PCA and SVM, 3,510 × 11,760", timing, baseline, "scikit-learn")
    print(f"  the same prediction for {np.mean(np.equal(*predictions)):.1%} of 1,170 rows")


ROWS = {"networks": time_networks, "fusion": time_fusion}
