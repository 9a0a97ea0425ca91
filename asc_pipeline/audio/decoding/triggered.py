"""Restores the timeline of AudioMoth's triggered recordings (T.WAV), without storing the gaps.

The firmware replaces each quiet period by one 512-byte marker. Its first 32 samples are the bits
(+1 or -1, least significant first) of the period's length in 512-byte blocks, and the others are 0.
See `encodeCompressionBuffer` in AudioMoth-Firmware-Basic.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.audio.decoding.headers import AUDIOMOTH_HEADER_BYTES
from asc_pipeline.audio.samples import Samples

MARKER_FRAMES, MARKER_BYTES, LENGTH_BITS = 256, 512, 32
QUANTISATION_STEP = 2.0**-15


class GapIndex(NamedTuple):
    """The gaps of one file, in frames of the restored timeline. Each array has shape (gaps,)."""

    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    inserted_counts: NDArray[np.int64]  # The frames added by this gap and all before it

    def locate(self, frame_index: int, max_count: int) -> tuple[int | None, int]:
        """Return the stored index of a restored frame (None in a gap), and the length of its run.

        The run ends at the next boundary of a gap, or after `max_count` frames.
        """
        gap = int(np.searchsorted(self.ends, frame_index, "right"))
        if gap < len(self.starts):
            if frame_index >= self.starts[gap]:
                return None, min(max_count, int(self.ends[gap]) - frame_index)
            max_count = min(max_count, int(self.starts[gap]) - frame_index)
        return frame_index - (int(self.inserted_counts[gap - 1]) if gap else 0), max_count


def find_gaps(read_blocks: Callable[[int], Iterable[Samples]], header_size: int) -> GapIndex | None:
    """Scan a mono file for markers, and return its gaps, or None if it has none.

    Args:
        read_blocks: Yields the stored frames from an index, as (frame, 1) arrays in [-1, 1). The
            length of each but the last is a multiple of `MARKER_FRAMES`.
        header_size: The bytes before the first sample, since markers are aligned to the file.
    """
    # A program that rewrites the header moves the markers along with the data.
    for size in dict.fromkeys([header_size, AUDIOMOTH_HEADER_BYTES, 0]):
        start = -size % MARKER_BYTES // 2
        positions, lengths = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for samples in read_blocks(start):
            block_indices, block_counts = _decode_markers(samples[:, 0] / QUANTISATION_STEP)
            positions.append(start + block_indices * MARKER_FRAMES)
            lengths.append(block_counts * MARKER_FRAMES)
            start += len(samples)
        gap_lengths = np.concatenate(lengths)
        if len(gap_lengths):
            inserted_counts = np.cumsum(gap_lengths - MARKER_FRAMES)
            ends = np.concatenate(positions) + MARKER_FRAMES + inserted_counts
            return GapIndex(ends - gap_lengths, ends, inserted_counts)
    return None


def _decode_markers(samples: NDArray[np.floating]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the index of each block of `samples` that is a marker, and the count it encodes."""
    blocks = samples[: len(samples) // MARKER_FRAMES * MARKER_FRAMES].reshape(-1, MARKER_FRAMES)
    bits = blocks[:, :LENGTH_BITS]
    is_marker = (abs(bits) == 1).all(1) & (bits == 1).any(1) & ~blocks[:, LENGTH_BITS:].any(1)
    block_counts = (bits[is_marker] == 1) @ (1 << np.arange(LENGTH_BITS, dtype=np.int64))
    return np.flatnonzero(is_marker), block_counts
