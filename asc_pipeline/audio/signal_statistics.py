"""Three statistics of a segment, which distinguish a faulty recorder from a quiet site."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.audio.kernels import compute_rfft, create_hann_window
from asc_pipeline.audio.samples import Samples, mix_channels

LOW_BAND_COUNT = 10
LOW_EDGES_HZ = np.geomspace(150, 3400, LOW_BAND_COUNT + 1)  # Present even at a sample rate of 8 kHz
HIGH_EDGES_HZ = 3400 * 2 ** (np.arange(1, 12) / 2)
BIRD_BAND_COUNT, FLICKER_SCALE = 3, 12.0
MIN_RESIDUAL_DB = (
    -2.0
)  # In dB. A band further below the slope may be beyond the recorder's bandwidth.
FRAME_SECONDS = 0.05
MIN_POWER = 1e-20


def compute_signal_statistics(channels: Samples, sample_rate: int) -> NDArray[np.float32]:
    """Return the level, shape and movement of (channel, sample), all in dB.

    The level is the RMS relative to full scale. The shape is the spectrum's deviation from a
    straight slope, and the movement is the variation of the level between frames.
    """
    samples = mix_channels(channels)
    samples = samples - samples.mean()
    frame_size, edge_bins, detrending_matrix = build_band_layout(sample_rate)
    frames = np.resize(samples, (max(1, len(samples) // frame_size), frame_size))
    spectra = compute_rfft(frames * create_hann_window(frame_size))[:, : edge_bins[-1]]
    powers, band_widths = (
        np.add.reduceat(abs(spectra) ** 2, edge_bins[:-1], axis=1),
        np.diff(edge_bins),
    )
    residuals_db = detrending_matrix @ _convert_to_decibels(powers.mean(0) / band_widths)
    low_powers = powers[:, :LOW_BAND_COUNT]
    # A limited bandwidth attenuates the high bands, so only their positive residuals count.
    shape = max(residuals_db[:LOW_BAND_COUNT].std(), residuals_db.max() - 3)
    equalized_power = (low_powers / (low_powers.mean(0) + MIN_POWER)) @ band_widths[:LOW_BAND_COUNT]
    # A faint bird modulates only its band. In stationary noise, each of these is about 0.5.
    flicker = (
        _convert_to_decibels(powers).std(0)
        * np.sqrt(band_widths)
        / FLICKER_SCALE
        * (residuals_db > MIN_RESIDUAL_DB)
    )
    movement = max(
        _convert_to_decibels(equalized_power).std(), _convert_to_decibels(powers.sum(1)).std() / 2
    )
    movement = max(
        movement, flicker[LOW_BAND_COUNT : LOW_BAND_COUNT + BIRD_BAND_COUNT].max(initial=0)
    )
    return np.array([_convert_to_decibels(np.square(samples).mean()), shape, movement], np.float32)


@cache
def build_band_layout(sample_rate: int) -> tuple[int, NDArray[np.int64], NDArray[np.float64]]:
    """Return the frame size, the band edges in FFT bins, and a detrending matrix.

    The matrix subtracts from band levels the straight slope that best fits the low bands.
    """
    frame_size = 2 ** round(np.log2(FRAME_SECONDS * sample_rate))
    edges_hz = np.r_[
        LOW_EDGES_HZ * min(1, sample_rate / 8000), HIGH_EDGES_HZ[sample_rate / 2 > HIGH_EDGES_HZ]
    ]
    edge_bins = (edges_hz * frame_size / sample_rate).round().astype(np.int64)
    design_matrix = np.vander(np.log2(edge_bins[:-1] + edge_bins[1:] - 1), 2)
    detrending_matrix = np.eye(len(design_matrix))
    detrending_matrix[:, :LOW_BAND_COUNT] -= design_matrix @ np.linalg.pinv(
        design_matrix[:LOW_BAND_COUNT]
    )
    return frame_size, edge_bins, detrending_matrix


def _convert_to_decibels(power: NDArray[np.floating] | np.floating) -> NDArray[np.floating]:
    return 10 * np.log10(power + MIN_POWER)
