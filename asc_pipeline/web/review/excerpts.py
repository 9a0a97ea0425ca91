"""Renders an item's audio and spectrogram, with context, in formats that a browser accepts."""

import base64
import io

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray
from pydantic import Field

from asc_pipeline.audio.kernels import create_hann_window
from asc_pipeline.audio.samples import mix_channels
from asc_pipeline.audio.transforms.fourier import compute_power_spectrogram, convert_to_decibels
from asc_pipeline.errors import UnreadableAudioError
from asc_pipeline.experiments.reporting.figures import encode_image
from asc_pipeline.extraction.stream import open_audio_file
from asc_pipeline.schemas.base import Schema, Seconds
from asc_pipeline.schemas.suggestions import Suggestion
from asc_pipeline.storage.filesystem import objects

CONTEXT_SECONDS = 2.0
MAX_DURATION_SECONDS = 60.0
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 8_000, 48_000  # The range that every browser plays, in Hz
IMAGE_WIDTH, IMAGE_HEIGHT = 1200, 384  # In pixels; the width is approximate.
MIN_HOP_LENGTH, MAX_WINDOW_LENGTH = 32, 1 << 16  # In samples
TARGET_PEAK, MIN_PEAK = 0.7, 1e-5  # Amplitudes, where full scale is 1


class Excerpt(Schema):
    """The audio of one item, with up to `CONTEXT_SECONDS` on each side."""

    start: Seconds = Field(description="In the file")
    end: Seconds
    max_frequency_hz: float
    gain_db: float = Field(description="The peak normalisation that was applied to the audio")
    spectrogram_url: str = Field(description="A data URL")
    wav_base64: str


def load_excerpt(item: Suggestion) -> Excerpt:
    """Decode and render the excerpt for `item`. Raise an `AscError` if it is unreadable."""
    file = objects.stat_file(item.source)
    if not file:
        raise UnreadableAudioError(f"{item.path} does not exist")
    with open_audio_file(file) as audio:
        if (item.start or 0) >= audio.seconds:
            raise UnreadableAudioError(
                f"the item starts at {item.start or 0:g} s, and the file has {audio.seconds:g} s"
            )
        start = max(0, (item.start or 0) - CONTEXT_SECONDS)
        context_end = (item.end or audio.seconds) + CONTEXT_SECONDS
        end = min(audio.seconds, context_end, start + MAX_DURATION_SECONDS)
        samples = mix_channels(np.vstack(list(audio.read_blocks(start, end))).T)
        sample_rate = audio.sample_rate
    samples = np.nan_to_num(samples - samples.mean())
    gain = TARGET_PEAK / max(float(abs(samples).max()), MIN_PEAK)
    samples = (samples * gain).astype(np.float32)
    return Excerpt(
        start=start,
        end=end,
        max_frequency_hz=sample_rate / 2,
        gain_db=20 * float(np.log10(gain)),
        spectrogram_url=_render_spectrogram(samples),
        wav_base64=_encode_wav(samples, sample_rate),
    )


def _encode_wav(samples: NDArray[np.float32], sample_rate: float) -> str:
    """Return mono `samples` as a 16-bit WAV file in Base64, at a rate that browsers play."""
    output_rate = int(np.clip(sample_rate, MIN_SAMPLE_RATE, MAX_SAMPLE_RATE))
    resampled = soxr.resample(samples, sample_rate, output_rate)
    wav_buffer = io.BytesIO()
    soundfile.write(wav_buffer, resampled, output_rate, "PCM_16", format="WAV")
    return base64.b64encode(wav_buffer.getvalue()).decode()


def _render_spectrogram(samples: NDArray[np.float32]) -> str:
    """Return the linear-frequency spectrogram of mono `samples` as an image data URL."""
    hop_length = max(MIN_HOP_LENGTH, len(samples) // IMAGE_WIDTH)
    window_length = min(max(2 * IMAGE_HEIGHT, hop_length), MAX_WINDOW_LENGTH)
    bin_powers = compute_power_spectrogram(samples, create_hann_window(window_length), hop_length)[
        :-1
    ]
    first_bins = np.arange(IMAGE_HEIGHT) * len(bin_powers) // IMAGE_HEIGHT
    row_powers = np.add.reduceat(bin_powers, first_bins)
    return encode_image(convert_to_decibels(row_powers), span=70, quality=88)
