"""Small synthetic data sets and recipes, for the tests and the fault injection."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
import yaml

SAMPLE_RATE = 8000
TONE_FREQUENCIES = {"high": 1500, "low": 400, "middle": 800}
NOISE_LEVELS = {"high": 0.002, "low": 0.01, "middle": 0.06}
ASC_EXECUTABLE = str(Path(sys.executable).with_name("asc"))

SPECTROGRAMS = {
    "mel": {"kind": "logmel", "window": 256, "hop": 64, "bands": 48, "width": 48, "shift": 48},
    "stft": {"kind": "stft", "window": 128, "hop": 64, "height": 48, "width": 48, "shift": 64},
}
BASE_RECIPE = {"audio": {"sample_rate": SAMPLE_RATE, "segment_seconds": 1}, "folds": {"count": 2}}
TRAINED_RECIPE = BASE_RECIPE | {
    "spectrograms": SPECTROGRAMS,
    "branches": {
        name: {"spectrogram": name, "network": {"kind": "vgg", "width": 0.125}}
        for name in SPECTROGRAMS
    },
    "training": {"batch_size": 8, "max_epochs": 2, "learning_rate": 0.003, "validation": 0.3},
    "label_expansion": {"epochs": 0.5},
}


def generate_tone(label, seed, seconds=1.0, rate=SAMPLE_RATE):
    rng, times = np.random.default_rng(seed), np.arange(round(seconds * rate)) / rate
    frequency = (
        label if isinstance(label, int) else TONE_FREQUENCIES.get(label, 2600)
    ) * rng.uniform(0.95, 1.05)
    return 0.3 * np.sin(2 * np.pi * frequency * times) + rng.normal(
        0, NOISE_LEVELS.get(label, 0.2), len(times)
    )


def write_tone(path, label, seed, seconds=1.0):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, generate_tone(label, seed, seconds), SAMPLE_RATE)
    return path


def write_class_directories(directory, per_class=6, seed=0):
    for class_index, label in enumerate(TONE_FREQUENCIES):
        for index in range(per_class):
            write_tone(directory / label / f"{seed}-{index}.wav", label, [seed, class_index, index])
    return directory


def write_recipe(path, recipe):
    path.write_text(yaml.safe_dump(recipe))
    return str(path)


def write_frozen_recipe(directory):
    """Write a fast, deterministic recipe: the first stage of a ResNet with seeded weights."""
    import torch
    from safetensors.torch import save_file

    from asc_pipeline.models.backbones.resnet import ResNet
    from asc_pipeline.schemas import networks

    network = {"kind": "resnet", "depth": 18, "stages": [1]}
    torch.manual_seed(0)
    (directory / "weights").mkdir(parents=True)
    state = ResNet(networks.ResNetConfig(**network), 3, 0).state_dict()
    save_file(state, directory / "weights/model.safetensors")
    branch = {
        "network": network,
        "weights": {"source": "weights"},
        "levels": {"mean": -20, "deviation": 20},
        "frozen": True,
    }
    recipe = BASE_RECIPE | {
        "spectrograms": SPECTROGRAMS,
        "branches": {name: branch | {"spectrogram": name} for name in SPECTROGRAMS},
        "pooling": {"method": "mean", "standardise": True},
        "svm": {"c": 10, "scheme": "rest"},
    }
    return write_recipe(directory / "frozen.yaml", recipe)


def get_computed_counts(result):
    return {stage: work.computed for stage, work in result.work.items() if work.computed}


def run_cli(*arguments, status=0, **options):
    process = subprocess.run(
        [ASC_EXECUTABLE, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert process.returncode == status, process.stderr
    assert "Traceback" not in process.stderr
    return json.loads(process.stdout) if "--json" in arguments and not status else process


def write_soundscape(path, seed, seconds=8):
    """Write low-level noise with a few tones, which may overlap. Return those as events."""
    rng, events = np.random.default_rng(seed), []
    samples = rng.normal(0, 0.01, seconds * SAMPLE_RATE) * (
        1 + np.sin(np.arange(seconds * SAMPLE_RATE) / 900) / 3
    )
    for label, frequency in (("low", 400), ("high", 1500)):
        for second in range(0, seconds, 4):
            start = round(second + rng.uniform(0, 2.5), 2)
            sound = 0.1 * np.sin(2 * np.pi * frequency * np.arange(SAMPLE_RATE) / SAMPLE_RATE)
            samples[round(start * SAMPLE_RATE) :][:SAMPLE_RATE] += sound
            events.append((start, round(start + 1, 2), label))
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, SAMPLE_RATE)
    return sorted(events)


def write_annotated_dataset(directory, count=6, seed=0, seconds=8):
    """Write soundscapes, each with its Audacity label track."""
    for index in range(count):
        events = write_soundscape(directory / f"{index}.wav", [seed, index], seconds)
        (directory / f"{index}.txt").write_text(
            "".join(f"{a}\t{b}\t{label}\n" for a, b, label in events)
        )
    return directory


def write_tagged_dataset(directory, count=32, seed=0):
    """Write clips with every combination of the three tones, and return their table."""
    rows = ["path,labels"]
    directory.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        rng, tags = (
            np.random.default_rng([seed, index]),
            [tag for bit, tag in enumerate(TONE_FREQUENCIES) if index >> bit & 1],
        )
        times = np.arange(SAMPLE_RATE) / SAMPLE_RATE
        samples = rng.normal(0, 0.01, SAMPLE_RATE) * (1 + np.sin(9 * times) / 2)
        samples += sum(
            0.1 * np.sin(2 * np.pi * TONE_FREQUENCIES[tag] * times + rng.random()) for tag in tags
        )
        soundfile.write(directory / f"{index}.wav", samples, SAMPLE_RATE)
        rows.append(f"{index}.wav,{';'.join(tags)}")
    (directory / "clips.csv").write_text("\n".join(rows))
    return directory / "clips.csv"


# Makes the frozen recipe keep a sound's position on the frequency axis.
BAND_OVERRIDES = {f"branches.{name}.network.bands": [6] for name in SPECTROGRAMS}
