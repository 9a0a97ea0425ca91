"""A small job on WAV, MP3 and M4A, for an installation that has only the package itself.

`make test-install` runs it where the package was installed without the constraints file.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import av
import librosa
import numpy as np

CODECS = {"wav": "pcm_s16le", "mp3": "mp3", "m4a": "aac"}
SAMPLE_RATE = 22_050


def write_clip(path, frequency, seed):
    noise = np.random.default_rng(seed).normal(0, 0.02, 2 * SAMPLE_RATE)
    samples = 0.3 * np.sin(2 * np.pi * frequency * np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE) + noise
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream(CODECS[path.suffix[1:]], SAMPLE_RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "fltp", "mono")
        frame.rate = SAMPLE_RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])


def run_cli(directory, *arguments):
    command = [Path(sys.executable).with_name("asc"), *arguments, "--json"]
    environment = os.environ | {
        "ASC_STORE": f"{directory}/store",
        "ASC_HISTORY": f"{directory}/history",
    }
    return json.loads(subprocess.check_output(command, cwd=directory, env=environment))


# The run below may read its filters from the local cache, without importing librosa or Numba.
assert librosa.filters.mel(sr=SAMPLE_RATE, n_fft=512, n_mels=20).shape == (20, 257)

with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
    for index, suffix in enumerate([*CODECS] * 2):
        for frequency in (300, 3000):
            write_clip(
                Path(directory, f"clips/{frequency}/{index}.{suffix}"),
                frequency,
                [frequency, index],
            )
    result = run_cli(directory, "run", "clips", "--name", "a", "--set", "folds.count=2")
    assert (result["clips"], result["skipped"], result["accuracy"]) == (12, [], 1), result
    predictions = run_cli(directory, "predict", "a", "clips")["predictions"]
    assert [entry["label"] for entry in predictions] == ["300"] * 6 + ["3000"] * 6, predictions
    print("The plain installation trains on WAV, MP3 and M4A, and labels them.")
