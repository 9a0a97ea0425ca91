"""Write the long recordings of an archive."""

import numpy as np
import soundfile

from tests.scenes import SAMPLE_RATE, generate_tone


def write_recording(path, labels, seed=0):
    """Write one second of audio for each of `labels`: that class's tone, or silence for None."""
    path.parent.mkdir(parents=True, exist_ok=True)
    segments = [
        generate_tone(label, [seed, 77, index]) if label else np.zeros(SAMPLE_RATE)
        for index, label in enumerate(labels)
    ]
    soundfile.write(path, np.concatenate(segments), SAMPLE_RATE)
