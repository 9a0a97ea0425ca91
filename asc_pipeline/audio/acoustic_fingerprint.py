"""Recognises the same recording in another format, sample rate, gain or bit rate.

A fingerprint holds the signs of changes in band energies over two seconds, after Haitsma and Kalker
(2002), with each band's level and the recording's duration. A digest of those samples identifies
lossless duplicates of sounds that are too stationary for that.
"""

import base64
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import soxr
import xxhash
from numpy.typing import NDArray

from asc_pipeline.audio.samples import Samples
from asc_pipeline.schemas.base import Seconds

FINGERPRINT_SAMPLE_RATE, EXCERPT_SECONDS, FRAME_SIZE = 8000, 2, 2000
# The excerpt starts at floor(duration / 2 - this). The odd value gives duplicates whose durations
# differ slightly from a round one the same start.
EXCERPT_LEAD_SECONDS = 1.77
# Of 23 bands
BAND_EDGE_BINS = (
    np.geomspace(150, 3400, 24).round().astype(int) * FRAME_SIZE // FINGERPRINT_SAMPLE_RATE
)
BIT_CAPACITY = 320  # Room for 14 steps in time by 22 in frequency
# Stores keep fingerprints in this byte layout.
FINGERPRINT_DTYPE = np.dtype(
    [
        ("signs", "u1", BIT_CAPACITY // 8),
        ("reliable", "u1", BIT_CAPACITY // 8),
        ("levels", "u1", 23),
        ("seconds", "<f4"),
        ("digest", "<u8"),
    ]
)
FRAME_WINDOW = np.hanning(FRAME_SIZE).astype(np.float32)
MIN_RELATIVE_POWER = 1e-6  # Of the loudest band; lossy codecs discard anything quieter.
SORT_ROUND_COUNT, NEIGHBOUR_COUNT = 40, 8


def compute_acoustic_fingerprint(samples: Samples, sample_rate: int, seconds: Seconds) -> str:
    """Return the Base64 fingerprint of a mono excerpt, or an empty string for silence.

    `seconds` is the duration of the recording that the excerpt is from.
    """
    sample_digest = xxhash.xxh3_64_intdigest(np.ascontiguousarray(samples).data)
    samples = soxr.resample(samples, sample_rate, FINGERPRINT_SAMPLE_RATE, "LQ")[
        : FINGERPRINT_SAMPLE_RATE * EXCERPT_SECONDS
    ]
    samples = np.pad(samples, (0, FINGERPRINT_SAMPLE_RATE * EXCERPT_SECONDS - len(samples)))
    frames = np.lib.stride_tricks.sliding_window_view(samples, FRAME_SIZE)[:: FRAME_SIZE // 2]
    power = abs(np.fft.rfft(frames * FRAME_WINDOW)[:, : BAND_EDGE_BINS[-1]]) ** 2
    band_powers = np.add.reduceat(power, BAND_EDGE_BINS[:-1], axis=1)
    if not samples.any():
        return ""
    band_powers /= band_powers.max() + 1e-30
    changes = np.diff(np.diff(np.log(band_powers + MIN_RELATIVE_POWER), axis=0), axis=1)
    is_loud = band_powers > MIN_RELATIVE_POWER
    is_reliable = (
        is_loud[1:, 1:]
        & is_loud[1:, :-1]
        & is_loud[:-1, 1:]
        & is_loud[:-1, :-1]
        & (abs(changes) > 0.02)
    )
    packed = np.zeros((), FINGERPRINT_DTYPE)
    packed["digest"] = sample_digest
    packed["signs"][:39] = np.packbits(is_reliable & (changes > 0))
    packed["reliable"][:39] = np.packbits(is_reliable)
    packed["levels"] = (
        -20 * np.log10(band_powers.mean(0) + MIN_RELATIVE_POWER) + 0.5
    )  # In steps of 0.5 dB
    packed["seconds"] = seconds
    return base64.b64encode(packed.tobytes()).decode()


def find_duplicate_pairs(fingerprints: Sequence[str]) -> list[tuple[int, int]]:
    """Return index pairs that connect all the fingerprints of each recording. None may be empty."""
    table = np.frombuffer(b"".join(map(base64.b64decode, fingerprints)), FINGERPRINT_DTYPE)
    pairs: set[tuple[int, int]] = set()
    digest_order = np.argsort(table, order=["digest", "seconds"])
    for first, second in chain(
        [(digest_order[:-1], digest_order[1:])], _iterate_candidate_pairs(table)
    ):
        is_duplicate = _compare_fingerprints(table, first, second)
        pairs |= {
            (min(pair), max(pair))
            for pair in zip(
                first[is_duplicate].tolist(), second[is_duplicate].tolist(), strict=True
            )
        }
    return sorted(pairs)


def _iterate_candidate_pairs(
    table: NDArray[np.void],
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Yield index pairs to compare: all in a small table, or else neighbours in random orders.

    Each order sorts by a random subset of the bits. Duplicates share most bits, so some order
    makes them neighbours.
    """
    if len(table) <= 2 * SORT_ROUND_COUNT * NEIGHBOUR_COUNT:
        first, second = np.triu_indices(len(table), 1)
        yield first, second
        return
    rng = np.random.default_rng(0)
    for _ in range(SORT_ROUND_COUNT):
        columns = table["signs"][:, rng.choice(39, 8, replace=False)]
        order = np.argsort(np.ascontiguousarray(columns).view(">u8")[:, 0], kind="stable")
        for step in range(1, NEIGHBOUR_COUNT + 1):
            yield order[:-step], order[step:]


def _compare_fingerprints(
    table: NDArray[np.void], first: NDArray[np.intp], second: NDArray[np.intp]
) -> NDArray[np.bool_]:
    """Return which of the row pairs (`first`, `second`) describe the same recording."""
    signs, reliable = (
        np.ascontiguousarray(table[name]).view("u8") for name in ("signs", "reliable")
    )
    shared_bits = reliable[first] & reliable[second]
    compared_counts = np.bitwise_count(shared_bits).sum(1)
    differing_counts = np.bitwise_count((signs[first] ^ signs[second]) & shared_bits).sum(1)
    # Unrelated audio differs in half its bits, with a spread that depends on their count.
    is_duplicate = differing_counts <= np.minimum(
        0.2 * compared_counts, 0.5 * compared_counts - 4 * np.sqrt(compared_counts)
    )
    is_duplicate &= compared_counts > 0
    first_rows, second_rows = table[first[is_duplicate]], table[second[is_duplicate]]
    level_gap_db = abs(first_rows["levels"].astype(int) - second_rows["levels"]).mean(1) / 2
    is_similar = (level_gap_db < 1.5) & (abs(first_rows["seconds"] - second_rows["seconds"]) < 0.3)
    is_duplicate[is_duplicate] = is_similar
    same_digest, same_duration = (
        table[name][first] == table[name][second] for name in ("digest", "seconds")
    )
    return is_duplicate | (same_digest & same_duration)
