"""Resamples a stream of blocks and cuts it into segments."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import soxr

from asc_pipeline.audio.duration_limit import check_duration_limit
from asc_pipeline.audio.samples import Samples
from asc_pipeline.errors import UnreadableAudioError
from asc_pipeline.schemas.base import Seconds
from asc_pipeline.schemas.spectrograms import AudioConfig

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 1_000_000
MAX_DURATION_HOURS = 72
MAX_AMPLITUDE = 1e10  # Keeps power finite.


class AudioSegment(NamedTuple):
    """A segment's samples, and its time range within the clip."""

    start: Seconds
    end: Seconds
    samples: Samples  # (channel, sample)


def split_segments(
    blocks: Iterable[Samples], sample_rate: int, audio: AudioConfig
) -> Iterator[AudioSegment]:
    """Resample blocks of (sample, channel) from `sample_rate`, and yield their segments.

    A remainder shorter than half a segment is appended to the last segment.
    """
    segment_length = round(audio.segment_seconds * audio.sample_rate)
    offset, pending_blocks = 0, []

    def create_segment(samples: Samples) -> AudioSegment:
        times = (offset / audio.sample_rate, (offset + len(samples)) / audio.sample_rate)
        return AudioSegment(*times, np.ascontiguousarray(samples.T))

    for block in _resample_blocks(blocks, sample_rate, audio.sample_rate):
        pending_blocks.append(block)
        if sum(map(len, pending_blocks)) >= 1.5 * segment_length:
            remainder = np.concatenate(pending_blocks)
            while len(remainder) >= 1.5 * segment_length:
                yield create_segment(remainder[:segment_length])
                offset, remainder = offset + segment_length, remainder[segment_length:]
            pending_blocks = [remainder]
    if not sum(map(len, pending_blocks)):
        raise UnreadableAudioError("it holds no audio")
    yield create_segment(
        pending_blocks[0] if len(pending_blocks) == 1 else np.concatenate(pending_blocks)
    )


def check_length(seconds: Seconds, values_per_second: int) -> None:
    """Raise `UnreadableAudioError` if `seconds` exceeds the maximum duration.

    A lower limit that the caller has set applies first: see `check_duration_limit`.
    """
    check_duration_limit(seconds, values_per_second)
    if seconds > MAX_DURATION_HOURS * 3600:
        raise UnreadableAudioError(
            f"it is longer than the limit of {MAX_DURATION_HOURS} hours; split it"
        )


def check_sample_rate(sample_rate: int) -> None:
    """Raise `UnreadableAudioError` if `sample_rate` is outside the supported range."""
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise UnreadableAudioError(
            f"its sample rate of {sample_rate} Hz is outside "
            f"{MIN_SAMPLE_RATE:,} to {MAX_SAMPLE_RATE:,} Hz"
        )


def check_samples(samples: Samples) -> None:
    """Raise `UnreadableAudioError` if a sample is not finite or exceeds `MAX_AMPLITUDE`."""
    if not -MAX_AMPLITUDE <= samples.min() <= samples.max() <= MAX_AMPLITUDE:
        raise UnreadableAudioError(
            f"it has samples that are not finite, or exceed {MAX_AMPLITUDE:g}"
        )


def _resample_blocks(
    blocks: Iterable[Samples], sample_rate: int, target_rate: int
) -> Iterator[Samples]:
    check_sample_rate(sample_rate)
    resampler = None
    for block in blocks:
        check_samples(block)
        if sample_rate == target_rate:
            yield block
        else:
            resampler = resampler or soxr.ResampleStream(sample_rate, target_rate, block.shape[1])
            yield resampler.resample_chunk(block)
    if resampler:
        yield resampler.resample_chunk(block[:0], last=True)
