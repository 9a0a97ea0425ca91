"""The fill of digital silence in `audio.silence_fill`, as ONNX operations."""

from asc_pipeline.audio import silence_fill as reference
from asc_pipeline.inference.onnx_export.graph_builder import GraphTensor
from asc_pipeline.inference.onnx_export.signal_processing import compute_power_spectra, split_frames
from asc_pipeline.models.heads.array_namespace import get_namespace

SILENT_FRAME_LOG_POWER = 50.0  # Above that of any audio, so that silent frames sort last.


def fill_digital_silence(samples: GraphTensor, sample_rate: int) -> tuple[GraphTensor, GraphTensor]:
    """Return the filled (sample,), and a scalar that is true if there is a gap to fill."""
    xp, frame_size = get_namespace(samples), reference.get_frame_size(sample_rate)
    frames = split_frames(samples, frame_size)
    gap_mask = xp.compute_moving_maximum(1.0 - _find_audible_rows(frames), 3)
    audible_count = xp.sum(1.0 - gap_mask, axis=0)
    min_audible_count = reference.MIN_AUDIBLE_SECONDS * sample_rate / frame_size
    is_fillable = (xp.max(gap_mask, axis=0) > 0.0) & (audible_count >= min_audible_count)

    magnitudes = _estimate_background(frames, frame_size, gap_mask, audible_count)
    filter_taps = magnitudes @ reference.build_filter_basis(frame_size)
    white_noise = xp.resize(
        xp.astype(reference.generate_white_noise(), xp.float32),
        reference.NOISE_SAMPLE_COUNT + frame_size - 1,
    )
    noise = white_noise[None, None].apply_op("Conv", filter_taps[None, None]).reshape(-1)
    sample_count = samples.shape[0]
    frame_indices = xp.minimum(xp.arange(sample_count) // frame_size, frames.shape[0] - 1)
    gap_noise = xp.resize(noise, sample_count) * xp.take(gap_mask, frame_indices, axis=0)
    return samples + gap_noise, is_fillable


def find_audible_windows(samples: GraphTensor, window_count: GraphTensor) -> GraphTensor:
    """Return (window,): 0 for each of the equal windows that is digital silence, and else 1."""
    used_count = samples.shape[0] // window_count * window_count
    used_samples = get_namespace(samples).resize(samples, used_count)
    return _find_audible_rows(used_samples.reshape(window_count, -1))


def _estimate_background(
    frames: GraphTensor, frame_size: int, gap_mask: GraphTensor, audible_count: GraphTensor
) -> GraphTensor:
    """Return (frequency,) magnitudes of the quieter half of the audible frames, without peaks."""
    xp = get_namespace(frames)
    window_energy = 3 * frame_size / 8  # Of the periodic Hann window.
    powers = compute_power_spectra(frames, frame_size) / window_energy
    log_powers = xp.log(powers + reference.MIN_POWER)
    log_powers = xp.where(gap_mask[:, None] > 0.0, SILENT_FRAME_LOG_POWER, log_powers)
    half_count = xp.maximum(xp.astype(audible_count, xp.int64) // 2, 1)
    quieter_half = xp.select_smallest(log_powers, half_count, axis=0)
    log_spectrum = xp.mean(quieter_half, axis=0) + reference.LOG_POWER_BIAS
    eroded = -xp.compute_moving_maximum(-log_spectrum, reference.PEAK_WIDTH_BINS)
    return xp.exp(xp.compute_moving_maximum(eroded, reference.PEAK_WIDTH_BINS) / 2.0)


def _find_audible_rows(rows: GraphTensor) -> GraphTensor:
    xp = get_namespace(rows)
    peak_to_peak = xp.max(rows, axis=1) - xp.min(rows, axis=1)
    return xp.astype(peak_to_peak >= reference.SILENCE_PEAK_TO_PEAK, xp.float32)
