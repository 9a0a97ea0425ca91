"""Simulates other recording devices: random ones for training, and fixed ones for stress tests."""

import numpy as np
import soxr
from numpy.typing import NDArray
from scipy import fft

from asc_pipeline.audio.samples import Samples
from asc_pipeline.schemas.spectrograms import VariantsConfig

FrequencyCurve = NDArray[np.floating]

LOWER_SAMPLE_RATES = (8_000, 16_000, 16_000, 22_050, 32_000)  # 16 kHz is drawn twice as often.
QUANTIZATION_STEP = 2.0**-15  # Of 16-bit samples
GRID_HZ = np.geomspace(10, 200_000, 460)  # Responses are sampled at 32 points per octave.
GRID_OCTAVES = np.log2(GRID_HZ)
SIMILAR_MICROPHONE_STRENGTH = 0.4


def generate_variants(
    samples: Samples, sample_rate: int, config: VariantsConfig, seed: int
) -> list[Samples]:
    """Return `config.count` augmented versions of (channel, sample), determined by `seed`."""
    augment = _apply_random_device if config.kind == "recorders" else _apply_stress_condition
    sample_count = round(config.seconds * sample_rate) if config.seconds else samples.shape[1]
    variants = []
    for variant_index in range(config.count):
        rng = np.random.default_rng([seed, variant_index])
        excerpt = _select_excerpt(samples, sample_count, rng)
        variants.append(augment(excerpt, sample_rate, variant_index, rng))
    return variants


def sample_microphone_response(
    frequencies_hz: FrequencyCurve, rng: np.random.Generator, strength: float = 1
) -> FrequencyCurve:
    """Return a random microphone's response in dB: broad resonances, ripple and band limits."""
    response_db = _sample_ripple(rng, 6 * strength, octaves=1.5)
    response_db += _sample_ripple(rng, 2 * strength, octaves=0.25)
    low_cutoff_hz = _sample_log_uniform(rng, 40, 600) * strength**2
    high_cutoff_hz = _sample_log_uniform(rng, 3e3, 16e3) / strength
    for ratio in (low_cutoff_hz / GRID_HZ, GRID_HZ / high_cutoff_hz):  # Butterworth slopes
        response_db -= 10 * np.log10(1 + ratio ** (2 * rng.uniform(1, 3)))
    return np.interp(frequencies_hz, GRID_HZ, response_db.clip(min=-50))


def sample_device_response(
    frequencies_hz: FrequencyCurve, rng: np.random.Generator
) -> FrequencyCurve:
    """Return a random device's response in dB: a microphone, a gain, and possibly a lower rate."""
    strength = float(rng.choice([SIMILAR_MICROPHONE_STRENGTH, 1]))
    response_db = sample_microphone_response(frequencies_hz, rng, strength) + rng.uniform(-20, 10)
    if rng.random() < 0.3:
        nyquist_hz = rng.choice(LOWER_SAMPLE_RATES) / 2
        return response_db - 60 * (frequencies_hz > nyquist_hz)
    return response_db


def _apply_random_device(
    samples: Samples, sample_rate: int, variant_index: int, rng: np.random.Generator
) -> Samples:
    """Cycle through another microphone, a similar one at a lower rate, and one at a low gain."""
    if variant_index % 3 == 0:
        return _quantize_samples(
            _apply_microphone(samples, sample_rate, rng, 1), rng.uniform(-10, 6)
        )
    samples = _apply_microphone(samples, sample_rate, rng, SIMILAR_MICROPHONE_STRENGTH)
    lower_rates = [rate for rate in LOWER_SAMPLE_RATES if rate < sample_rate]
    if lower_rates and variant_index % 3 == 1:
        lower_rate = int(rng.choice(lower_rates))
        return _limit_bandwidth(samples, sample_rate, lower_rate, rng.uniform(-10, 0))
    return _quantize_samples(samples, rng.uniform(-25, -10))


def _apply_stress_condition(
    samples: Samples, sample_rate: int, variant_index: int, rng: np.random.Generator
) -> Samples:
    """Apply `STRESS_CONDITIONS[variant_index]`."""
    if variant_index == 0:
        return _quantize_samples(samples, -20)
    if variant_index == 1:
        return _limit_bandwidth(samples, sample_rate, min(16_000, sample_rate // 2), 0)
    return _apply_microphone(samples, sample_rate, rng, 1)


def _select_excerpt(samples: Samples, sample_count: int, rng: np.random.Generator) -> Samples:
    """Cut an excerpt around a time that is drawn by energy, so that it keeps short sounds."""
    max_start = samples.shape[1] - sample_count
    if max_start <= 0:
        return samples
    cumulative_energy = np.square(samples[:, ::16]).sum(0).cumsum(dtype=float)
    anchor = 16 * int(np.searchsorted(cumulative_energy, rng.random() * cumulative_energy[-1]))
    start = int(np.clip(anchor - sample_count * rng.uniform(0.1, 0.9), 0, max_start))
    return samples[:, start : start + sample_count]


def _apply_microphone(
    samples: Samples, sample_rate: int, rng: np.random.Generator, strength: float
) -> Samples:
    """Filter `samples` with a random microphone's response, preserving their RMS."""
    fft_size = fft.next_fast_len(samples.shape[1], real=True)
    coarse_hz = fft.rfftfreq(fft_size, 1 / sample_rate)[::8]
    coarse_gains = 10 ** (sample_microphone_response(coarse_hz, rng, strength) / 20)
    gains = coarse_gains.astype(np.float32).repeat(8)[: fft_size // 2 + 1]
    filtered = fft.irfft(fft.rfft(samples, fft_size) * gains, fft_size)[:, : samples.shape[1]]
    return filtered * np.float32(_compute_rms(samples) / (_compute_rms(filtered) or 1))


def _quantize_samples(samples: Samples, gain_db: float) -> Samples:
    """Apply `gain_db` and round to 16 bits, or to more if the RMS is below one step."""
    scaled = samples * np.float32(10 ** (gain_db / 20))
    step = np.float32(min(QUANTIZATION_STEP, _compute_rms(scaled)) or QUANTIZATION_STEP)
    return np.rint(scaled / step) * step


def _limit_bandwidth(
    samples: Samples, sample_rate: int, lower_rate: int, gain_db: float
) -> Samples:
    """Resample to `lower_rate`, quantise, and resample back."""
    padded = np.pad(samples, ((0, 0), (0, sample_rate // lower_rate + 1)))
    downsampled = _quantize_samples(soxr.resample(padded.T, sample_rate, lower_rate), gain_db)
    restored = soxr.resample(downsampled, lower_rate, sample_rate).T
    return np.ascontiguousarray(restored[:, : samples.shape[1]])


def _sample_ripple(
    rng: np.random.Generator, deviation_db: float, *, octaves: float
) -> FrequencyCurve:
    """Return a random piecewise linear curve on the grid, with knots `octaves` apart."""
    knots = np.arange(GRID_OCTAVES[0] - octaves * rng.random(), GRID_OCTAVES[-1] + octaves, octaves)
    return np.interp(GRID_OCTAVES, knots, rng.normal(0, deviation_db, len(knots)))


def _sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _compute_rms(samples: Samples) -> float:
    return float(np.sqrt(np.square(samples).mean()))
