"""Score recipes on simulated recorders: `python -m benchmarks.recorders DATA WORK [RECIPE ...]`

DATA holds the directories tut2017, esc10 and microphones. The model of each official fold predicts
its own test clips under each condition.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas
import soundfile
import soxr
from scipy.signal import fftconvolve

from asc_pipeline import embed, load_model, run

SAMPLE_RATE = 44_100
data_directory, work_directory = (Path(name).absolute() for name in sys.argv[1:3])
STORE_OPTIONS = {"store": work_directory / "asc-store", "progress": False}
MICROPHONE_PATHS = sorted(data_directory.glob("microphones/*.wav"))
CLIPS = pandas.read_csv(data_directory / "tut2017/clips.csv")


def apply_microphone(samples, clip_index):
    """Convolve `samples` with a measured impulse response, and keep their level."""
    path = MICROPHONE_PATHS[clip_index % len(MICROPHONE_PATHS)]
    response, response_rate = soundfile.read(path, always_2d=True)
    response = soxr.resample(response[:, 0], response_rate, SAMPLE_RATE)
    filtered = fftconvolve(samples, response)[: len(samples)]
    return filtered * samples.std() / filtered.std()


# Each condition's function of (samples, clip index), its sample rate and its libsndfile subtype.
CONDITIONS = {
    "as recorded": (lambda samples, _: samples, SAMPLE_RATE, "PCM_16"),
    "20 dB quieter": (lambda samples, _: samples / 10, SAMPLE_RATE, "FLOAT"),
    "20 dB quieter, in 16 bits": (lambda samples, _: samples / 10, SAMPLE_RATE, "PCM_16"),
    "10 dB louder, in 16 bits": (
        lambda samples, _: (samples * 10**0.5).clip(-1, 1),
        SAMPLE_RATE,
        "PCM_16",
    ),
    "at 16 kHz": (lambda samples, _: soxr.resample(samples, SAMPLE_RATE, 16_000), 16_000, "PCM_16"),
    "through a microphone": (apply_microphone, SAMPLE_RATE, "FLOAT"),
}


def write_condition(index, transform, sample_rate, subtype):
    """Write every clip under one condition, unless that is done, and return the directory."""
    output_directory = work_directory / f"changed-{index}"
    if not output_directory.exists():
        output_directory.mkdir(parents=True)
        for clip_index, path in enumerate(CLIPS["path"]):
            samples = transform(soundfile.read(data_directory / "tut2017" / path)[0], clip_index)
            soundfile.write(output_directory / f"{clip_index}.wav", samples, sample_rate, subtype)
    return output_directory


def generate_fault_signals():
    """Return what a faulty recorder gives: silence, dither, white noise, tones and mains hum."""
    times = np.arange(10 * SAMPLE_RATE) / SAMPLE_RATE
    noise = np.random.default_rng(0).normal(size=len(times))
    signals = [0 * times, noise.round() / 2**15, noise / 10, noise / 300]
    signals += [0.1 * np.sin(2 * np.pi * frequency * times) for frequency in (440, 1000, 5000)]
    for mains_hz in (50, 60):
        harmonics = [np.sin(2 * np.pi * order * mains_hz * times) / order for order in range(1, 6)]
        hum = sum(harmonics) / 20
        signals += [hum, hum + noise / 3000]
    return signals


def train_fold_model(recipe, fold):
    """Train `recipe` on the clips outside `fold`, and return the model."""
    table_path = work_directory / "training.csv"
    CLIPS[CLIPS["fold"] != fold].to_csv(table_path, index=False)
    result = run(
        table_path,
        audio_root=data_directory / "tut2017",
        recipe=recipe,
        name=f"fold-{fold}",
        columns={"fold": ""},
        overrides={"folds.count": 2, "stress_test": 0},
        **STORE_OPTIONS,
    )
    return load_model(result.model)


def print_recipe_scores(recipe, condition_directories):
    """Print the accuracy and the flagged fraction of `recipe` under each condition."""
    esc10_directory = data_directory / "esc10"
    embed([*condition_directories.values(), esc10_directory], recipe=recipe, **STORE_OPTIONS)
    outcomes = defaultdict(list)  # By condition: (is correct, is flagged) for each clip.
    for fold, test_clips in CLIPS.groupby("fold"):
        model = train_fold_model(recipe, fold)
        for condition, directory in condition_directories.items():
            predictions = model.predict([directory / f"{index}.wav" for index in test_clips.index])
            for prediction, label in zip(predictions, test_clips["label"], strict=True):
                top_class = next(iter(prediction.probabilities))
                outcomes[condition].append((top_class == label, bool(prediction.flag)))
        unlabelled_predictions = {
            "faults": model.predict(generate_fault_signals(), sample_rate=SAMPLE_RATE),
            "ESC-10": model.predict(esc10_directory),
        }
        for condition, predictions in unlabelled_predictions.items():
            outcomes[condition] += [(np.nan, bool(entry.flag)) for entry in predictions]
    for condition, rows in outcomes.items():
        accuracy, flagged = np.mean(rows, 0)
        print(
            f"{recipe} | {condition} | correct {accuracy:.1%} | flagged {flagged:.1%}", flush=True
        )


directories = {
    condition: write_condition(index, *settings)
    for index, (condition, settings) in enumerate(CONDITIONS.items())
}
for recipe_name in sys.argv[3:] or ["fast"]:
    print_recipe_scores(recipe_name, directories)
