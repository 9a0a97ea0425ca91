"""Long-term background spectra, and the pairs of clips whose backgrounds match."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.audio.kernels import compute_rfft, create_hann_window
from asc_pipeline.audio.samples import Samples, mix_channels

FRAME_SECONDS = 0.093
BAND_EDGE_COUNT = 80  # Before edges that fall in the same FFT bin are merged.
SILENCE_AMPLITUDE = 1e-5
SMOOTHING_BANDS = 3
ENVELOPE_WEIGHT = 0.25  # Gain and slope vary within a recording more than resonances do.
MAX_DISTANCE_DB = 1.5  # From 1.8 dB on, unrelated clips of ESC-10 start to match.
MAX_DISTANCE_RATIO = 0.7  # Of a clip's distance to the rest of the data set.
REFERENCE_PERCENTILE, REFERENCE_CLIP_COUNT = 15, 512
NEIGHBOUR_COUNT, MAX_PARTITION_SIZE, PARTITION_ROUND_COUNT = 8, 1024, 4

Spectra = NDArray[np.float64]


def compute_background_spectrum(channels: Samples, sample_rate: int) -> NDArray[np.float64]:
    """Return each band's background level in dB, and last the seconds that are not silent.

    `channels` is (channel, sample). A level is the mean of the 10th and 50th percentiles in time.
    """
    samples, frame_size = mix_channels(channels), 2 ** round(np.log2(FRAME_SECONDS * sample_rate))
    edges = np.unique(np.geomspace(2, frame_size * 0.4883, BAND_EDGE_COUNT).astype(int))
    frames = samples[: len(samples) // frame_size * frame_size].reshape(-1, frame_size)
    frames = frames[abs(frames).max(1) > SILENCE_AMPLITUDE]
    if not len(frames):
        return np.zeros(len(edges))
    power = abs(compute_rfft(frames * create_hann_window(frame_size))[:, : edges[-1]]) ** 2
    levels = 10 * np.log10(np.add.reduceat(power, edges[:-1], axis=1) / np.diff(edges) + 1e-12)
    return np.append(np.percentile(levels, [10, 50], axis=0).mean(0), frames.size / sample_rate)


def find_matching_pairs(spectra: Spectra) -> list[tuple[int, int]]:
    """Return the index pairs of (clip, band) `spectra` that match, the closest pair first.

    A pair must be close both in dB and relative to the other clips, so that a background that all
    clips share, such as a recorder's own noise, matches nothing. Rows must be in a pseudo-random
    order, since the first REFERENCE_CLIP_COUNT represent the data set.
    """
    from scipy.ndimage import gaussian_filter1d

    points = spectra - (1 - ENVELOPE_WEIGHT) * gaussian_filter1d(spectra, SMOOTHING_BANDS, axis=1)
    points = (points - points.mean(0)) / np.sqrt(points.shape[1])
    reference_distances = [
        np.percentile(
            _compute_distances(block, points[:REFERENCE_CLIP_COUNT]), REFERENCE_PERCENTILE, axis=1
        )
        for block in np.array_split(points, -(-len(points) // MAX_PARTITION_SIZE))
    ]
    limits = np.minimum(MAX_DISTANCE_DB, MAX_DISTANCE_RATIO * np.concatenate(reference_distances))
    pair_distances: dict[tuple[int, int], float] = {}
    for seed in range(PARTITION_ROUND_COUNT if len(points) > MAX_PARTITION_SIZE else 1):
        for indices in _partition_points(
            points, np.arange(len(points)), np.random.default_rng(seed)
        ):
            distances = _compute_distances(points[indices], points[indices])
            np.fill_diagonal(distances, np.inf)
            distances[distances >= np.minimum.outer(limits[indices], limits[indices])] = np.inf
            neighbours = np.argsort(distances, axis=1, kind="stable")[:, :NEIGHBOUR_COUNT]
            for row, rank in np.argwhere(np.isfinite(np.take_along_axis(distances, neighbours, 1))):
                column = neighbours[row, rank]
                first, second = sorted(indices[[row, column]].tolist())
                pair_distances[first, second] = distances[row, column]
    return sorted(pair_distances, key=lambda pair: (pair_distances[pair], pair))


def _compute_distances(first: Spectra, second: Spectra) -> Spectra:
    """Return Euclidean distances, rounded so that the BLAS library does not affect their order."""
    squares = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T
    return np.sqrt(squares.clip(0)).round(4)


def _partition_points(
    points: Spectra, indices: NDArray[np.int64], generator: np.random.Generator
) -> Iterator[NDArray[np.int64]]:
    """Yield the leaves of a random projection tree, each of at most MAX_PARTITION_SIZE indices."""
    if len(indices) <= MAX_PARTITION_SIZE:
        yield indices
        return
    first, second = points[generator.choice(indices, 2, replace=False)]
    order = np.argsort((points[indices] @ (first - second)).round(4), kind="stable")
    for half in np.array_split(indices[order], 2):
        yield from _partition_points(points, half, generator)
