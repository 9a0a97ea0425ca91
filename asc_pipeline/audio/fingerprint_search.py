"""Locates recordings inside other audio, by sliding their acoustic fingerprints along it."""

import base64
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from asc_pipeline.audio.acoustic_fingerprint import (
    BAND_EDGE_BINS,
    EXCERPT_LEAD_SECONDS,
    EXCERPT_SECONDS,
    FINGERPRINT_DTYPE,
    FINGERPRINT_SAMPLE_RATE,
    FRAME_SIZE,
    FRAME_WINDOW,
    find_duplicate_pairs,
)
from asc_pipeline.audio.samples import mix_channels
from asc_pipeline.schemas.base import Seconds

if TYPE_CHECKING:
    from asc_pipeline.audio.decoding.decoder import Recording

FRAME_HOP = FRAME_SIZE // 2  # Samples between the frames of a fingerprint
OVERSAMPLING = 8  # Search positions per frame hop. The nearest is at most 8 ms off.
STEP_COUNT, BAND_COUNT = (
    (FINGERPRINT_SAMPLE_RATE * EXCERPT_SECONDS - FRAME_SIZE) // FRAME_HOP,
    len(BAND_EDGE_BINS) - 2,
)
BIT_COUNT = STEP_COUNT * BAND_COUNT
MAX_SEARCHED_SECONDS = 600  # A longer recording is matched only in full.
MIN_COPY_AGREEMENT = 48  # Equal minus unequal bits. A prefilter for `find_duplicate_pairs`.
FINGERPRINTS_PER_PRODUCT = 4096


class Occurrence(NamedTuple):
    """One match of a fingerprinted recording inside other audio."""

    fingerprint_index: int
    start: Seconds  # Of that recording within the searched one; may be negative


class FingerprintSearch:
    """Searches for the recordings that `fingerprints` describe. No fingerprint may be empty."""

    def __init__(self, fingerprints: Sequence[str]) -> None:
        self._fingerprints, self._table = fingerprints, _decode_fingerprints(fingerprints)
        durations = self._table["seconds"].astype(float)
        self._offsets = _compute_excerpt_offsets(durations)
        self._bits = _unpack_bits(self._table)
        bit_counts = np.count_nonzero(self._bits, axis=1)
        is_searched = durations <= MAX_SEARCHED_SECONDS
        # As for duplicates: at most 20% of the bits differ, and 8 deviations fewer than half.
        thresholds = np.maximum(0.6 * bit_counts, 8 * np.sqrt(bit_counts)).clip(min=1)
        self._thresholds = np.where(is_searched, thresholds, np.inf).astype(np.float32)
        # How far a recording can extend before and after the start of its fingerprint's excerpt
        self.max_lead_seconds = float(self._offsets[is_searched].max(initial=0))
        self.max_tail_seconds = float((durations - self._offsets)[is_searched].max(initial=0))

    def find_duplicates(self, fingerprint: str) -> list[int]:
        """Return the indices of the fingerprints that describe the same complete recording."""
        query = _decode_fingerprints([fingerprint])
        similar = self._bits @ _unpack_bits(query)[0] >= MIN_COPY_AGREEMENT
        candidates = np.flatnonzero(similar | (self._table["digest"] == query["digest"])).tolist()
        return [
            index
            for index in candidates
            if find_duplicate_pairs([fingerprint, self._fingerprints[index]])
        ]

    def find_occurrences(
        self, recording: Recording, start: Seconds, end: Seconds
    ) -> list[Occurrence]:
        """Return the recordings whose fingerprint's excerpt starts in that time range."""
        windows = _compute_sliding_bits(recording, start, end)
        hits: list[tuple[float, int, int]] = []
        for first_index in range(0, len(self._bits), FINGERPRINTS_PER_PRODUCT):
            rows = slice(first_index, first_index + FINGERPRINTS_PER_PRODUCT)
            agreement = self._bits[rows] @ windows.T
            indices, positions = np.nonzero(agreement >= self._thresholds[rows, None])
            hits += zip(
                agreement[indices, positions], indices + first_index, positions, strict=True
            )
        best_positions: dict[int, list[int]] = {}
        for _, index, position in sorted(hits, reverse=True):  # Adjacent positions match too.
            accepted = best_positions.setdefault(int(index), [])
            if all(abs(position - other) > 2 * OVERSAMPLING for other in accepted):
                accepted.append(int(position))
        step_seconds = FRAME_HOP / OVERSAMPLING / FINGERPRINT_SAMPLE_RATE
        return [
            Occurrence(index, start + position * step_seconds - float(self._offsets[index]))
            for index, positions in best_positions.items()
            for position in positions
        ]


def is_fingerprint(text: str) -> bool:
    """Return whether `text` has the encoding and the length of a fingerprint."""
    try:
        return len(base64.b64decode(text, validate=True)) == FINGERPRINT_DTYPE.itemsize
    except ValueError:
        return False


def get_duration(fingerprint: str) -> Seconds:
    """Return the duration of the recording that `fingerprint` describes."""
    return round(float(_decode_fingerprints([fingerprint])["seconds"][0]), 3)


def _decode_fingerprints(fingerprints: Sequence[str]) -> NDArray[np.void]:
    return np.frombuffer(b"".join(map(base64.b64decode, fingerprints)), FINGERPRINT_DTYPE)


def _compute_excerpt_offsets(durations: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return the start in seconds of the fingerprinted excerpt, for each of `durations`."""
    return np.floor(durations / 2 - EXCERPT_LEAD_SECONDS).clip(min=0)


def _unpack_bits(table: NDArray[np.void]) -> NDArray[np.float32]:
    """Return (fingerprint, bit): 1 or -1, or 0 where a bit is unreliable or describes padding."""
    signs, reliable = (
        np.unpackbits(table[name], axis=1)[:, :BIT_COUNT] for name in ("signs", "reliable")
    )
    step_ends = (np.arange(1, STEP_COUNT + 1) * FRAME_HOP + FRAME_SIZE) / FINGERPRINT_SAMPLE_RATE
    is_inside = step_ends.repeat(BAND_COUNT) <= table["seconds"][:, None] + 0.001
    return (2 * signs.astype(np.float32) - 1) * (reliable & is_inside)


def _compute_sliding_bits(
    recording: Recording, start: Seconds, end: Seconds
) -> NDArray[np.float32]:
    """Return (position, bit): the signs of a fingerprint taken at each position in the range."""
    blocks = list(recording.read_blocks(start, min(recording.seconds, end + EXCERPT_SECONDS)))
    hop = FRAME_HOP // OVERSAMPLING
    position_count = int(
        np.ceil((min(end, recording.seconds) - start) * FINGERPRINT_SAMPLE_RATE / hop)
    )
    samples = np.zeros(position_count * hop + FINGERPRINT_SAMPLE_RATE * EXCERPT_SECONDS, np.float32)
    if blocks:
        mono = np.nan_to_num(mix_channels(np.ascontiguousarray(np.vstack(blocks).T)))
        resampled = soxr.resample(mono, recording.sample_rate, FINGERPRINT_SAMPLE_RATE, "LQ")[
            : len(samples)
        ]
        samples[: len(resampled)] = resampled
    frames = sliding_window_view(samples, FRAME_SIZE)[::hop]
    power = abs(np.fft.rfft(frames * FRAME_WINDOW)[:, : BAND_EDGE_BINS[-1]]) ** 2
    slopes = np.diff(np.log(np.add.reduceat(power, BAND_EDGE_BINS[:-1], axis=1) + 1e-30), axis=1)
    signs = np.sign(slopes[OVERSAMPLING:] - slopes[:-OVERSAMPLING]).astype(np.float32)
    steps = np.arange(position_count)[:, None] + OVERSAMPLING * np.arange(STEP_COUNT)
    return signs[steps].reshape(position_count, BIT_COUNT)
