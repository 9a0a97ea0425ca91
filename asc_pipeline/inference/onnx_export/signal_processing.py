"""Framing, power spectra and resampling, as ONNX operations."""

import math

import numpy as np
import soxr

from asc_pipeline.inference.onnx_export.graph_builder import GraphBuilder, GraphTensor
from asc_pipeline.models.heads.array_namespace import FloatArray, get_namespace

MIN_RELATIVE_TAP = 1e-6  # Of a resampling filter's largest tap. Smaller ones are dropped.
MAX_BANDED_DENSITY = 0.7  # A matrix with a greater fraction of non-zero values is stored in full.
DECIBELS_PER_LOG_POWER = 10 / math.log(10)


def split_frames(samples: GraphTensor, frame_size: int) -> GraphTensor:
    """Split (sample,) into adjacent (frame, sample). Audio shorter than a frame is repeated."""
    xp = get_namespace(samples)
    frame_count = xp.maximum(samples.shape[0] // frame_size, 1)
    return xp.resize(samples, frame_count * frame_size).reshape(-1, frame_size)


def extract_centered_frames(samples: GraphTensor, frame_size: int, hop: int) -> GraphTensor:
    """Return (frame, sample) centred on every `hop`-th sample, with zeros beyond the ends."""
    xp = get_namespace(samples)
    frame_starts = xp.arange(samples.shape[0] // hop + 1) * hop
    padded = xp.pad(samples, [(frame_size // 2, frame_size - frame_size // 2)])
    return xp.take(padded, frame_starts[:, None] + np.arange(frame_size), axis=0)


def compute_power_spectra(frames: GraphTensor, frame_size: int) -> GraphTensor:
    """Map (frame, sample) to (frame, frequency), with a periodic Hann window.

    The file holds one period of the cosine and the sine. The runtime builds the DFT matrix from
    them when it loads the model.
    """
    xp = get_namespace(frames)
    angles = 2 * np.pi * np.arange(frame_size) / frame_size
    angle_indices = xp.arange(frame_size)[:, None] * xp.arange(frame_size // 2 + 1) % frame_size
    windowed = frames * (0.5 - 0.5 * np.cos(angles))
    real = windowed @ xp.take(np.cos(angles), angle_indices, axis=0)
    imaginary = windowed @ xp.take(np.sin(angles), angle_indices, axis=0)
    return real * real + imaginary * imaginary


def convert_to_decibels(powers: GraphTensor) -> GraphTensor:
    """Return 10 log10 of the positive `powers`."""
    return get_namespace(powers).log(powers) * DECIBELS_PER_LOG_POWER


def resample_audio(samples: GraphTensor, source_rate: int, target_rate: int) -> GraphTensor:
    """Resample (sample,) as soxr does, by a polyphase convolution.

    soxr is linear and periodic in time, so its impulse responses over one period are its filters.
    """
    if source_rate == target_rate:
        return samples
    xp = get_namespace(samples)
    input_period = source_rate // math.gcd(source_rate, target_rate)
    output_period = target_rate // math.gcd(source_rate, target_rate)
    margin_periods = math.ceil(256 * (input_period // output_period + 1) / input_period)
    margin_samples, period_count = margin_periods * input_period, 2 * margin_periods + 1

    impulses = np.eye(period_count * input_period, input_period, -margin_samples, np.float32)
    responses = soxr.resample(impulses, source_rate, target_rate)[: period_count * output_period]
    responses = responses.reshape(-1, output_period, input_period)
    filters = responses[::-1].transpose(1, 0, 2).reshape(output_period, -1)
    filters = np.where(abs(filters) > MIN_RELATIVE_TAP * abs(filters).max(), filters, 0)
    first_tap, *_, last_tap = np.flatnonzero(filters.any(0)).tolist()

    kernel = add_banded_matrix(samples.graph, filters[:, first_tap : last_tap + 1])[:, None]
    pads = [margin_samples - first_tap, last_tap + input_period - margin_samples]
    phases = samples[None, None].apply_op("Conv", kernel, strides=[input_period], pads=pads)
    interleaved = xp.permute_dims(phases, (0, 2, 1)).reshape(-1)
    output_length = (samples.shape[0] * output_period + (input_period - 1)) // input_period
    return xp.take(interleaved, xp.arange(output_length), axis=0)


def add_banded_matrix(graph: GraphBuilder, matrix: FloatArray) -> GraphTensor:
    """Add a constant `matrix`. If it is sparse, store only each row's range of non-zero values."""
    is_nonzero, column_count = matrix != 0, matrix.shape[1]
    if is_nonzero.mean() > MAX_BANDED_DENSITY:
        return graph.convert_to_tensor(matrix)
    band_starts = is_nonzero.argmax(1)
    band_stops = np.where(is_nonzero.any(1), column_count - is_nonzero[:, ::-1].argmax(1), 0)
    band_lengths = band_stops - band_starts
    bands = zip(matrix, band_starts, band_stops, strict=True)
    # Index 0 holds the value of every element outside the bands.
    values = graph.convert_to_tensor(
        np.concatenate([[0], *(row[start:stop] for row, start, stop in bands)])
    )
    value_offsets = band_lengths.cumsum() - band_lengths + 1

    xp = get_namespace(values)
    band_positions = xp.arange(column_count) - band_starts[:, None]
    is_in_band = (band_positions >= 0) & (band_positions < band_lengths[:, None])
    return xp.take(values, xp.where(is_in_band, band_positions + value_offsets[:, None], 0), axis=0)
