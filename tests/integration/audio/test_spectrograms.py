"""Tests of spectrogram patches against librosa and the papers."""

import librosa
import numpy as np
import pytest
import soundfile
import soxr
import torch

from asc_pipeline.audio.transforms.patches import Patcher
from asc_pipeline.errors import InputError
from asc_pipeline.experiments.recipes.loading import load_recipe
from asc_pipeline.schemas.spectrograms import (
    CqtConfig,
    LibrosaFeatureConfig,
    LogMelConfig,
    StftConfig,
)
from tests.scenes import generate_tone

ZHENG_SPECTROGRAMS = load_recipe("zheng2018").spectrograms
LEI_SPECTROGRAM = load_recipe("lei2019").spectrograms["logmel"]


def generate_noise(channels, samples):
    return np.random.default_rng(0).normal(0, 0.1, (channels, samples)).astype(np.float32)


def convert_to_decibels(power):
    return librosa.power_to_db(power, top_db=None)


def compute_reference_patches(config, y, rate):
    if config.kind == "stft":
        image = convert_to_decibels(
            abs(librosa.stft(y, n_fft=config.window, hop_length=config.hop)) ** 2
        )
    elif config.kind == "cqt":
        image = convert_to_decibels(
            abs(librosa.cqt(y, sr=rate, hop_length=config.hop, n_bins=config.bins)) ** 2
        )
    elif config.kind == "logmel":
        size = {"n_fft": config.window, "hop_length": config.hop, "n_mels": config.bands}
        image = convert_to_decibels(librosa.feature.melspectrogram(y=y, sr=rate, **size))
    else:
        mel = librosa.feature.melspectrogram(y=y, sr=rate, n_fft=rate // 50, hop_length=rate // 100)
        static = librosa.feature.mfcc(S=convert_to_decibels(mel), n_mfcc=60)
        image = np.vstack(
            [static, *(librosa.feature.delta(static, order=order) for order in (1, 2))]
        )
    size = (config.height or len(image), image.shape[1])
    resize = torch.nn.functional.interpolate
    image = resize(torch.tensor(image)[None, None], size, mode="bilinear", antialias=True)[0, 0]
    return [
        image[:, start : start + config.width].numpy()
        for start in config.compute_patch_starts(image.shape[1])
    ]


def assert_close(actual, expected):
    rounding = np.spacing(abs(np.float16(expected))).astype(float) / 2
    assert (abs(actual.astype(float) - expected) - rounding).max() < 0.1


@pytest.mark.parametrize(
    ("channels", "seconds", "rate", "counts"),
    [(2, 10, 44_100, [16, 20, 20]), (1, 30, 22_050, [12, 16, 30])],
)
def test_patch_counts_match_paper(channels, seconds, rate, counts):
    audio = generate_noise(channels, seconds * rate)
    shapes = [Patcher(config, rate)(audio).values.shape for config in ZHENG_SPECTROGRAMS.values()]
    assert shapes == [(count, 1, 143, 143) for count in counts]


@pytest.mark.parametrize("name", ["stft", "cqt", "mfcc", "logmel"])
@pytest.mark.parametrize(
    ("file", "rate"),
    [
        ("tut2017/audio/a002_40_50.flac", 44_100),
        ("tut2017/audio/a004_40_50.flac", 22_050),
        ("tau2019-stereo/tram-paris-280-8508-a.wav", 44_100),
    ],
)
def test_patches_of_real_audio_match_librosa(real_data_directory, name, file, rate):
    config = ZHENG_SPECTROGRAMS.get(name, LogMelConfig())
    samples, native_rate = soundfile.read(
        real_data_directory / file, dtype="float32", always_2d=True
    )
    audio = np.ascontiguousarray(soxr.resample(samples, native_rate, rate).T)
    expected = [
        patch for channel in audio for patch in compute_reference_patches(config, channel, rate)
    ]
    assert_close(Patcher(config, rate)(audio).values[:, 0], np.array(expected))


@pytest.mark.parametrize(
    "config",
    [CqtConfig(hop=384, bins=90), CqtConfig(hop=1024, bins=50), StftConfig(window=255, hop=99)],
)
def test_patches_with_other_settings_match_librosa(config):
    audio = generate_noise(1, 200_001)
    assert_close(
        Patcher(config, 32_000)(audio).values[:, 0],
        np.array(compute_reference_patches(config, audio[0], 32_000)),
    )


def test_left_right_mean_stacks_three_channels():
    audio = generate_noise(2, 441_000)
    left, right = (
        compute_reference_patches(LEI_SPECTROGRAM, channel, 44_100)[0] for channel in audio
    )
    patches = Patcher(LEI_SPECTROGRAM, 44_100)(audio).values
    assert patches.shape == (1, 3, 128, 431)
    assert_close(patches[0], np.array([left, right, (left + right) / 2]))
    assert_close(Patcher(LEI_SPECTROGRAM, 44_100)(audio[:1]).values[0], np.array([left] * 3))


@pytest.mark.parametrize(
    "config",
    [*ZHENG_SPECTROGRAMS.values(), LEI_SPECTROGRAM, load_recipe("fast").spectrograms["speech"]],
)
@pytest.mark.parametrize(
    "audio", [np.zeros((1, 1), np.float32), generate_noise(1, 300), np.ones((1, 9000), np.float32)]
)
def test_short_or_silent_audio_fills_one_finite_patch(config, audio):
    values = Patcher(config, 44_100)(audio).values
    assert len(values) == 1 and np.isfinite(values).all()


def test_mix_ignores_silent_channel():
    patcher, mono = Patcher(StftConfig(channels="mix"), 8000), generate_noise(1, 80_000)
    assert np.array_equal(patcher(np.vstack([0 * mono, mono])).values, patcher(mono).values)


def test_pcen_and_chroma_match_librosa():
    audio = generate_tone("low", 0, 3, 22_050).astype(np.float32)
    mel = librosa.feature.melspectrogram(y=audio, power=1, n_mels=40)
    expected = {
        "pcen": ({"n_mels": 40, "gain": 0.8}, librosa.pcen(mel * 2**31, gain=0.8)),
        "chroma": ({}, librosa.feature.chroma_stft(y=audio)),
    }
    for kind, (options, image) in expected.items():
        patcher = Patcher(LibrosaFeatureConfig(kind=kind, options=options, width=64), 22_050)
        np.testing.assert_allclose(
            patcher(audio[None]).values[0, 0], image[:, :64], rtol=2e-3, atol=1e-4
        )
    with pytest.raises(InputError, match="librosa cannot make chroma"):
        Patcher(LibrosaFeatureConfig(kind="chroma", options={"bins": 3}), 22_050)(audio[None])


@pytest.mark.parametrize(
    "config", [StftConfig(height=60), CqtConfig(height=143), LogMelConfig(window=1024)]
)
def test_get_frequencies_locates_tone(config):
    patcher, time = Patcher(config, 22_050), np.arange(88_200) / 22_050
    patch = patcher(np.sin(2 * np.pi * 1000 * time, dtype=np.float32)[None]).values[0, 0]
    assert patcher.get_frequencies()[patch.mean(1).argmax()] == pytest.approx(1000, rel=0.1)


def test_mix_does_not_cancel_inverted_channels():
    patcher, mono = Patcher(StftConfig(channels="mix"), 8000), generate_noise(1, 80_000)
    assert np.array_equal(patcher(np.vstack([mono, -mono])).values, patcher(mono).values)
