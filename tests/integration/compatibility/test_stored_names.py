"""Literal cache keys and tensor names. Changing one orphans the stores that users have."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml
from safetensors.numpy import load_file, save_file

from asc_pipeline import features
from asc_pipeline.models.backbones.network import Network
from asc_pipeline.models.backbones.resnet import ResNet
from asc_pipeline.schemas import networks, recipe, spectrograms
from asc_pipeline.schemas.keys import compute_digest
from tests import scenes

EXPECTED = json.loads(Path(__file__).with_name("stored_names.json").read_text())

# Keys omit defaults, so each of these sets every field to another value.
PATCHING = "width: 9, shift: 2, tail: 0.5, height: 8, channels: mix, sample_rate: 16000"
PLUGIN = "target: 'a.py:f', options: {a: 1}, version: 2, source: abc"
ENCODER = "sample_rate: 8000, seconds: 1, level: -20"
SETTINGS = {
    spectrograms.AudioConfig: "sample_rate: 8000, segment_seconds: 2",
    spectrograms.VariantsConfig: "kind: stress, count: 2, seconds: 1",
    spectrograms.StftConfig: f"{PATCHING}, floor: -80, window: 64, hop: 32",
    spectrograms.CqtConfig: f"{PATCHING}, floor: -80, hop: 64, bins: 8, bins_per_octave: 4, "
    "lowest_hz: 50",
    spectrograms.MfccConfig: f"{PATCHING}, coefficients: 5, bands: 8",
    spectrograms.LogMelConfig: f"{PATCHING}, floor: -80, window: 64, hop: 32, bands: 8",
    spectrograms.LibrosaFeatureConfig: f"{PATCHING}, kind: pcen, hop: 32, options: {{n_mels: 8}}",
    spectrograms.CustomSpectrogramConfig: f"{PATCHING}, {PLUGIN}, hop: 32",
    spectrograms.WaveformConfig: "sample_rate: 8000, seconds: 1",
    networks.LevelsConfig: "mean: 1, deviation: 2, floor: -80, relative_to: [1, 2], whiten: true",
    networks.VggConfig: "width: 0.5",
    networks.ResNetConfig: "int8: true, steps: 2, depth: 18, stages: [1], bands: [2], "
    "deviations: [2]",
    networks.XceptionConfig: "width: 0.5, reduction: 8, dropout: 0.1",
    networks.ConvNextConfig: "int8: true, steps: 2, bands: [2, 2, 2, 2]",
    networks.WhisperConfig: "int8: true, steps: 2, size: 384, layers: 2, deviations: true",
    networks.CustomNetworkConfig: PLUGIN,
    networks.TransformersConfig: f"{ENCODER}, layers: [1]",
    networks.OnnxConfig: f"{ENCODER}, output: a",
    networks.TrainingConfig: "optimizer: sgd, learning_rate: 1, momentum: 0.5, weight_decay: 1, "
    "head_penalty: 1, schedule: restarts, restart_epochs: 2, batch_size: 2, max_epochs: 2, "
    "patches_per_epoch: 2, validation: 0.2, patience: 2, mixup: 1, roll: true, recorders: 1, "
    "mixstyle: 1, models: 2",
    networks.LabelExpansionConfig: "superclasses: 2, gamma: 1, alpha: 1, beta: 1, epochs: 2, "
    "learning_rate: 2",
    recipe.PoolingConfig: "method: mean, root: true, standardise: true, step: 1",
    recipe.PcaConfig: "variance: 0.5, components: 2, from_rows: 2",
    recipe.SvmConfig: "c: 2, scheme: rest, balanced: true, loss: squares",
    recipe.RobustnessConfig: "copies: 2, seconds: 2, weight: 0.5, most_clips: 2",
    recipe.FlagsConfig: "unfamiliar: 0.1",
    recipe.DetectionConfig: "components: 2, penalty: 2, step: 0.1",
}
SMALL_NETWORKS = [
    networks.VggConfig(width=0.125),
    networks.ResNetConfig(depth=18, stages=(2,)),
    networks.ResNetConfig(depth=50, stages=(1,)),
    networks.XceptionConfig(width=0.0625),
    networks.ConvNextConfig(),
    networks.WhisperConfig(size=384, layers=1),
]


def write_integer_clips(directory):
    """Write clips whose bytes depend on no floating-point arithmetic, and return their table."""
    directory.mkdir()
    rows = ["path,label,fold"]
    for index in range(12):
        period = (8, 13, 20)[index % 3]
        noise = np.random.RandomState(index).randint(-500, 500, scenes.SAMPLE_RATE)
        samples = (np.arange(scenes.SAMPLE_RATE) % period - period // 2) * 500 + noise
        soundfile.write(directory / f"{index}.wav", samples.astype(np.int16), scenes.SAMPLE_RATE)
        rows.append(f"{index}.wav,period{period},{1 + index % 2}")
    (directory / "clips.csv").write_text("\n".join(rows))
    return directory / "clips.csv"


def write_integer_weights(directory):
    """Write the frozen test recipe's weights as exact binary fractions, equal on every machine."""
    directory.mkdir()
    generator = np.random.RandomState(0)
    state = ResNet(networks.ResNetConfig(depth=18, stages=(1,)), 3, 0).state_dict()
    weights = {
        name: (generator.randint(-8, 8, tensor.shape) / 128).astype(np.float32)
        if tensor.ndim == 4
        else tensor.numpy()
        for name, tensor in sorted(state.items())
    }
    save_file(weights, directory / "model.safetensors")


def read_run_record(store):
    return json.loads(Path(store, "runs/test/1.json").read_text())["record"]


def list_tensor_names(store, stage):
    """Return the tensor names of all artifacts of `stage`."""
    paths = Path(store, "artifacts", stage).glob("*.safetensors")
    return {name for path in paths for name in load_file(path)}


def check_stored_name(name, actual):
    assert actual == EXPECTED[name]


@pytest.mark.parametrize("model", SETTINGS, ids=lambda model: model.__name__)
def test_settings_digest_is_unchanged(model):
    settings = model.model_validate(yaml.safe_load(f"{{{SETTINGS[model]}}}"))
    check_stored_name(f"settings/{model.__name__}", compute_digest(settings))


@pytest.mark.parametrize("network", SMALL_NETWORKS, ids=lambda network: network.kind)
def test_network_tensor_names_are_unchanged(network):
    blueprint = networks.NetworkConfig(
        network=network, shape=(1, 80, 64), classes=("a", "b"), superclasses=(0, 1)
    )
    tensor_names = sorted(Network(blueprint).state_dict())
    check_stored_name(
        f"tensors/{network.kind}{getattr(network, 'depth', '')}", compute_digest(tensor_names)
    )


@pytest.mark.parametrize("recipe_name", ["zheng2018", "lei2019"])
def test_patch_table_keys_are_unchanged(run, store, tmp_path, recipe_name):
    scenes.write_tone(tmp_path / "audio/0.wav", "low", 0)
    features(tmp_path / "audio", recipe=recipe_name, store=store, name="test", progress=False)
    check_stored_name(f"tables/{recipe_name}", read_run_record(store)["tables"])


def test_training_keys_and_classifier_tensor_names_are_unchanged(
    run, trained_recipe, store, tmp_path
):
    run(
        write_integer_clips(tmp_path / "data"),
        recipe=trained_recipe,
        overrides={"label_expansion": None},
    )
    training_keys = sorted(path.stem for path in Path(store, "artifacts/train").glob("*.json"))
    check_stored_name("artifacts/train", training_keys)
    for stage in ("pca", "svm", "flags"):
        assert set(EXPECTED[f"tensors/{stage}"]) <= list_tensor_names(store, stage)


def test_deep_feature_keys_and_detector_tensor_names_are_unchanged(run, store, tmp_path):
    table = scenes.write_tagged_dataset(tmp_path / "data", 16)
    weights_directory = tmp_path / "weights"
    write_integer_weights(weights_directory)
    overrides = {
        f"branches.{name}.weights.source": str(weights_directory) for name in scenes.SPECTROGRAMS
    }
    run(table, overrides=overrides)
    tables = read_run_record(store)["tables"]
    del tables["background"]  # The pinned keys are those of format 2, which lacks this table.
    check_stored_name(
        "tables/frozen",
        {name: key for name, key in tables.items() if "embed/" not in name or "final" in name},
    )
    assert set(EXPECTED["tensors/detector"]) <= list_tensor_names(store, "svm")
