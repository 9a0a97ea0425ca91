"""Synthetic scenes for the demo: three pairs of classes that sound similar."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from asc_pipeline.errors import InputError

SAMPLE_RATE_HZ = 22_050
CLIP_SECONDS = 10
MARKER_FILENAME = "SYNTHETIC.txt"


class SceneParameters(NamedTuple):
    """The parameters from which a scene is synthesised."""

    spectral_tilt: float  # Of the background noise: 0 is white, 1 brown
    hum_hz: float  # An engine's fundamental; 0 for none
    event_hz: float
    events_per_second: float
    sweep_octaves: float  # The rise in pitch during an event


SCENES = {
    "bus": SceneParameters(1.0, 55, 900, 0.4, 0),
    "tram": SceneParameters(0.9, 75, 1500, 0.8, 0),
    "park": SceneParameters(0.6, 0, 2400, 1.5, 0.5),
    "forest": SceneParameters(0.5, 0, 3300, 2.5, 0.3),
    "cafe": SceneParameters(0.7, 0, 330, 5, -0.2),
    "market": SceneParameters(0.7, 0, 440, 8, -0.3),
}


def write_scenes(
    output_directory: Path,
    *,
    recording_count: int = 12,
    clips_per_recording: int = 2,
    seed: int = 0,
) -> Path:
    """Write WAV files of each scene and a table of them, and return the table's path.

    Args:
        output_directory: A directory that is new, empty, or was written by this function.
        recordings: The number of recordings per scene. Each is a group, with its own random
            perturbation of the scene's parameters. Every third is in the test split.
        clips: The number of clips per recording.
        seed: The seed of the random number generator.

    Raises:
        InputError: If `output_directory` contains other files.
    """
    marker_path = output_directory / MARKER_FILENAME
    if output_directory.exists() and any(output_directory.iterdir()) and not marker_path.exists():
        raise InputError(f"{output_directory} contains other files. Choose another with --folder.")
    output_directory.mkdir(parents=True, exist_ok=True)
    marker_path.write_text("`asc demo` synthesised this audio, and may overwrite it.\n")

    rng = np.random.default_rng(seed)
    rows = [("path", "label", "group", "split")]
    for label, scene in SCENES.items():
        (output_directory / label).mkdir(exist_ok=True)
        for recording_index in range(recording_count):
            perturbation = rng.lognormal(0, 0.13, len(scene))
            perturbed_scene = SceneParameters(*(np.array(scene) * perturbation))
            split = "train" if recording_index % 3 else "test"
            for clip_index in range(clips_per_recording):
                path = f"{label}/{recording_index:02}-{clip_index}.wav"
                samples = _synthesize_clip(perturbed_scene, rng)
                soundfile.write(output_directory / path, samples, SAMPLE_RATE_HZ)
                rows.append((path, label, f"{label}-{recording_index}", split))

    table_path = output_directory / "clips.csv"
    with table_path.open("w", newline="") as table_file:
        csv.writer(table_file).writerows(rows)
    return table_path


def _synthesize_clip(scene: SceneParameters, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return mono samples of coloured noise, a harmonic hum, and chirps at random times."""
    sample_count = SAMPLE_RATE_HZ * CLIP_SECONDS
    frequencies_hz = np.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE_HZ)
    white_spectrum = np.fft.rfft(rng.normal(size=sample_count))
    noise = np.fft.irfft(white_spectrum / (frequencies_hz + 30) ** scene.spectral_tilt)
    samples = noise / noise.std()

    sample_times = np.arange(sample_count) / SAMPLE_RATE_HZ
    for harmonic in (1, 2, 3):
        samples += 0.4 / harmonic * np.sin(2 * np.pi * harmonic * scene.hum_hz * sample_times)

    event_length = SAMPLE_RATE_HZ // 6
    event_count = rng.poisson(scene.events_per_second * CLIP_SECONDS)
    pitch_ratios = 2 ** np.linspace(0, scene.sweep_octaves, event_length)
    for offset in rng.integers(sample_count - event_length, size=event_count):
        pitch_hz = scene.event_hz * rng.lognormal(0, 0.1) * pitch_ratios
        chirp = np.sin(2 * np.pi * pitch_hz.cumsum() / SAMPLE_RATE_HZ) * np.hanning(event_length)
        samples[offset : offset + event_length] += rng.uniform(0.3, 1.2) * chirp
    return samples * rng.uniform(0.02, 0.08)
