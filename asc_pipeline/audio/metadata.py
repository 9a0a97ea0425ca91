"""Extracts the metadata that is cached for a recording, from a short excerpt."""

import math

import numpy as np

from asc_pipeline.audio.acoustic_fingerprint import (
    EXCERPT_LEAD_SECONDS,
    EXCERPT_SECONDS,
    compute_acoustic_fingerprint,
)
from asc_pipeline.audio.decoding.decoder import Recording
from asc_pipeline.audio.samples import Samples, find_inverted_channels, mix_channels
from asc_pipeline.audio.segmentation import check_sample_rate, check_samples
from asc_pipeline.schemas.clips import AudioMetadata

MAX_AUDIBLE_SAMPLE_RATE = 48_000  # A recording at a higher rate may hold only ultrasound.


def extract_audio_metadata(
    recording: Recording, *, compute_fingerprint: bool = True
) -> AudioMetadata:
    """Return the repairs, lowest frequency and acoustic fingerprint of `recording`.

    With `sign=False` the fingerprint, which is most of the cost, is omitted.
    """
    check_sample_rate(recording.sample_rate)
    metadata = AudioMetadata(recording.is_repaired, recording.note, 0, recording.sample_rate, None)
    may_be_ultrasonic = recording.sample_rate > MAX_AUDIBLE_SAMPLE_RATE
    if not compute_fingerprint and recording.channel_count == 1 and not may_be_ultrasonic:
        return metadata
    channels = _read_excerpt(recording)
    check_samples(channels)
    samples = mix_channels(channels)
    if len(channels) > 1 and find_inverted_channels(channels).any():
        metadata = metadata._replace(repaired=True)
    if may_be_ultrasonic:
        metadata = metadata._replace(
            lowest_hz=_find_lowest_frequency(samples, recording.sample_rate)
        )
    if compute_fingerprint:
        fingerprint = compute_acoustic_fingerprint(
            samples, recording.sample_rate, recording.seconds
        )
        metadata = metadata._replace(acoustic_fingerprint=fingerprint)
    return metadata


def _read_excerpt(recording: Recording) -> Samples:
    """Read (channel, sample) from the middle, or from the start if the middle is silent.

    The middle is preferred because a file may start with a spoken or tone header.
    """
    middle_start = max(0, math.floor(recording.seconds / 2 - EXCERPT_LEAD_SECONDS))
    for start in dict.fromkeys([middle_start, 0]):
        blocks = list(recording.read_blocks(start, min(recording.seconds, start + EXCERPT_SECONDS)))
        channels = np.ascontiguousarray((blocks[0] if len(blocks) == 1 else np.vstack(blocks)).T)
        if channels.any():
            break
    return channels


def _find_lowest_frequency(samples: Samples, sample_rate: int) -> int:
    """Return the frequency in Hz above which 95% of the energy is, ignoring about 0 to 500 Hz."""
    frame_size = 2 ** math.ceil(math.log2(sample_rate / 500))
    frames = np.pad(samples, (0, -len(samples) % frame_size)).reshape(-1, frame_size)
    spectra = np.fft.rfft(frames * np.hanning(frame_size))[:, 2:]
    cumulative_energy = (abs(spectra) ** 2).sum(0).cumsum()
    bin_index = 2 + int(np.searchsorted(cumulative_energy, 0.05 * cumulative_energy[-1]))
    return round(bin_index * sample_rate / frame_size)
