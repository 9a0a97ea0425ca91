"""The patches and the signal statistics of one mono segment, as ONNX operations."""

import math
from typing import NamedTuple

import numpy as np

from asc_pipeline.audio import signal_statistics
from asc_pipeline.audio.transforms.cqt import CqtTransform
from asc_pipeline.audio.transforms.filters import build_resize_matrix
from asc_pipeline.audio.transforms.fourier import LogMelTransform, MfccTransform, StftTransform
from asc_pipeline.audio.transforms.patches import Patcher, Transform
from asc_pipeline.errors import InputError
from asc_pipeline.inference.onnx_export.graph_builder import GraphTensor
from asc_pipeline.inference.onnx_export.signal_processing import (
    add_banded_matrix,
    compute_power_spectra,
    convert_to_decibels,
    extract_centered_frames,
    resample_audio,
    split_frames,
)
from asc_pipeline.models.heads.array_namespace import get_namespace


class PatchTensors(NamedTuple):
    """A segment's patches, or their deep features, and each patch's start in seconds."""

    values: GraphTensor
    offsets: GraphTensor


def build_patch_graph(samples: GraphTensor, patcher: Patcher) -> PatchTensors:
    """Map (sample,) to float16 (patch, channel, frequency, time), as `patcher` does."""
    xp = get_namespace(samples)
    config, hop = patcher.config, patcher.transform.hop
    min_sample_count = -(-(config.width - 1) * hop * patcher.audio_rate // patcher.sample_rate)
    samples = xp.resize(samples, xp.maximum(samples.shape[0], min_sample_count))
    samples = resample_audio(samples, patcher.audio_rate, patcher.sample_rate)
    spectrogram = _build_spectrogram(samples, patcher.transform)
    if config.row_count and config.height not in (None, config.row_count):
        resize_matrix = build_resize_matrix(config.height, config.row_count)
        spectrogram = add_banded_matrix(samples.graph, resize_matrix) @ spectrogram

    last_start = spectrogram.shape[1] - config.width
    has_tail_patch = last_start % config.shift >= math.ceil(config.tail * config.shift)
    patch_count = last_start // config.shift + 1 + xp.astype(has_tail_patch, xp.int64)
    patch_starts = xp.minimum(xp.arange(patch_count) * config.shift, last_start)
    frame_indices = patch_starts[:, None] + np.arange(config.width)
    mono_patches = xp.permute_dims(xp.take(spectrogram, frame_indices, axis=1), (1, 0, 2))
    patches = xp.stack([mono_patches] * config.patch_channels, axis=1)
    offsets = xp.astype(patch_starts, xp.float32) * (hop / patcher.sample_rate)
    return PatchTensors(xp.astype(patches, xp.float16), offsets)


def build_statistics_graph(samples: GraphTensor, sample_rate: int) -> GraphTensor:
    """Map (sample,) to (3,): the level, shape and movement of `compute_signal_statistics`."""
    xp = get_namespace(samples)
    frame_size, band_edges, detrend_matrix = signal_statistics.build_band_layout(sample_rate)
    band_widths, low_band_count = (
        np.diff(band_edges).astype(float),
        signal_statistics.LOW_BAND_COUNT,
    )

    def compute_levels(powers: GraphTensor) -> GraphTensor:
        return convert_to_decibels(powers + signal_statistics.MIN_POWER)

    samples = samples - xp.mean(samples, axis=0)
    level = compute_levels(xp.mean(samples * samples, axis=0))

    bin_indices = np.arange(frame_size // 2 + 1)[:, None]
    is_in_band = (band_edges[:-1] <= bin_indices) & (bin_indices < band_edges[1:])
    spectra = compute_power_spectra(split_frames(samples, frame_size), frame_size)
    band_powers = spectra @ add_banded_matrix(samples.graph, is_in_band.astype(float))
    residuals = detrend_matrix @ compute_levels(xp.mean(band_powers, axis=0) / band_widths)
    shape = xp.maximum(xp.std(residuals[:low_band_count], axis=0), xp.max(residuals, axis=0) - 3.0)

    low_powers = band_powers[:, :low_band_count]
    mean_low_powers = xp.mean(low_powers, axis=0) + signal_statistics.MIN_POWER
    whitened_powers = (low_powers / mean_low_powers) @ band_widths[:low_band_count]
    broadband_movement = xp.maximum(
        xp.std(compute_levels(whitened_powers), axis=0),
        xp.std(compute_levels(xp.sum(band_powers, axis=1)), axis=0) / 2.0,
    )
    high_band_indices = np.arange(len(band_widths)) - low_band_count
    is_bird_band = np.isin(high_band_indices, range(signal_statistics.BIRD_BAND_COUNT))
    band_weights = is_bird_band * np.sqrt(band_widths) / signal_statistics.FLICKER_SCALE
    band_movements = xp.std(compute_levels(band_powers), axis=0) * band_weights
    band_movements = xp.where(residuals > signal_statistics.MIN_RESIDUAL_DB, band_movements, 0.0)
    movement = xp.maximum(broadband_movement, xp.max(band_movements, axis=0))
    return xp.stack([level, shape, movement], axis=0)


def _build_spectrogram(samples: GraphTensor, transform: Transform) -> GraphTensor:
    """Map (sample,) to (frequency, time), as `transform` does."""
    if isinstance(transform, MfccTransform):
        return _build_mfcc(samples, transform)
    if isinstance(transform, CqtTransform):
        powers = _build_cqt_powers(samples, transform)
    elif isinstance(transform, StftTransform | LogMelTransform):
        frame_size = len(transform.window)
        frames = extract_centered_frames(samples, frame_size, transform.hop)
        powers = compute_power_spectra(frames, frame_size).T
        if isinstance(transform, LogMelTransform):
            powers = add_banded_matrix(samples.graph, transform.mel.matrix) @ powers
    else:
        raise InputError("only spectrograms of kind stft, cqt, mfcc or logmel are supported")
    return convert_to_decibels(get_namespace(samples).maximum(powers, 10 ** (transform.floor / 10)))


def _build_mfcc(samples: GraphTensor, transform: MfccTransform) -> GraphTensor:
    """Return the coefficients followed by their deltas, as (coefficient, time)."""
    xp = get_namespace(samples)
    coefficients = transform.dct @ _build_spectrogram(samples, transform.mel)
    deltas = coefficients[:, None].apply_op("Conv", transform.deltas[:, None])
    delta_rows = xp.permute_dims(deltas, (1, 0, 2)).apply_op("Flatten", axis=2)
    edge_width = transform.deltas.shape[1] // 2
    padded_deltas = xp.pad(delta_rows, [(0, 0), (edge_width, edge_width)], mode="edge")
    return xp.concat([coefficients, padded_deltas], axis=0)


def _build_cqt_powers(samples: GraphTensor, transform: CqtTransform) -> GraphTensor:
    """Return (frequency, time) powers, downsampling for each octave from the highest."""
    xp = get_namespace(samples)
    frame_indices = xp.arange(samples.shape[0] // transform.hop + 1)
    previous_factor, octave_powers = 1, []
    for factor, kernel in transform.octaves:
        samples, previous_factor = resample_audio(samples, factor // previous_factor, 1), factor
        frames = extract_centered_frames(samples, kernel.shape[1], transform.hop // factor)
        # The octaves' kernels differ only by this factor, so the file stores one.
        shared_kernel = (kernel / np.float32(math.sqrt(factor))).astype(np.float32)
        responses = shared_kernel @ xp.take(frames, frame_indices, axis=0).T
        squared_parts = (responses * responses).reshape(2, len(kernel) // 2, -1)
        octave_powers.append(xp.sum(squared_parts, axis=0) * float(factor))
    return xp.concat(octave_powers[::-1], axis=0)
