"""Score `fast` without each of its parts: `python -m benchmarks.ablation STORE DATA ...`"""

import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file

from asc_pipeline import run
from asc_pipeline.experiments.recipes.loading import load_recipe
from asc_pipeline.models.backbones.resnet import ResNet

BRANCHES = load_recipe("fast").branches
store_url, *dataset_urls = sys.argv[1:]

with tempfile.TemporaryDirectory() as weights_directory:
    torch.manual_seed(0)
    untrained_network = ResNet(BRANCHES["stft"].network, 3, 0)
    save_file(untrained_network.state_dict(), Path(weights_directory, "model.safetensors"))
    leave_one_out = [[name for name in BRANCHES if name != omitted] for omitted in BRANCHES]
    log_mel_only = {f"branches.{name}": None for name in BRANCHES if name != "logmel"}
    log_mel_only["fusions"] = [["logmel"]]
    ablations = {
        "without each branch": {"fusions": [list(BRANCHES), *leave_one_out, ["logmel"]]},
        "no augmentation": {"robustness": None},
        "random weights": log_mel_only | {"branches.logmel.weights": {"source": weights_directory}},
    }
    for dataset_url in dataset_urls:
        for title, overrides in ablations.items():
            result = run(
                dataset_url, overrides=overrides, store=store_url, name="ablation", progress=False
            )
            for system, accuracy in result.systems.items():
                print(f"{Path(dataset_url).name} | {title} | {system} | {accuracy:.1%}", flush=True)
