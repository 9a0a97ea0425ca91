"""Settings of the audio front end: segments, spectrograms and patches."""

from typing import Annotated, Literal

from pydantic import Field

from asc_pipeline.schemas.base import Plugin, PluginOptions, Schema, Seconds

MAX_SAMPLE_RATE = 384_000
STRESS_TEST_SEGMENT_COUNT = 2  # Of a long clip
SampleRate = Annotated[int, Field(ge=4_000, le=MAX_SAMPLE_RATE)]
SampleCount = Annotated[int, Field(ge=8, le=65_536)]


class AudioConfig(Schema):
    """The sample rate and segment length to which all audio is converted."""

    sample_rate: SampleRate = 44_100
    segment_seconds: Seconds = Field(10.0, ge=0.1, le=120)


class VariantsConfig(Schema):
    """Augmented versions of each segment, which replace it in a table."""

    kind: Literal["recorders", "stress"]
    count: int
    seconds: Seconds | None = None  # Of an excerpt; by default, the whole segment

    def covers_segment(self, segment: int) -> bool:
        """Return whether the segment at that index is augmented: 57 of an hour's 360 are."""
        if self.kind == "stress":
            return segment < STRESS_TEST_SEGMENT_COUNT
        return int(3 * (segment + 1) ** 0.5) > int(3 * segment**0.5)


STRESS_CONDITIONS = ("quieter", "band-limited", "equalised")
STRESS_VARIANTS = VariantsConfig(kind="stress", count=len(STRESS_CONDITIONS))


class PatchConfig(Schema):
    """How any spectrogram is cut into patches."""

    width: int = Field(143, ge=9, le=8192, description="Frames in a patch")
    shift: int = Field(143, ge=1, description="Frames from one patch to the next")
    tail: float = Field(
        0.25, gt=0, le=1, description="The least remainder, in shifts, that gets a patch"
    )
    height: int | None = Field(None, ge=1, le=2048, description="Resize the frequency axis to this")
    channels: Literal["each", "mix", "left-right-mean"] = "each"
    sample_rate: SampleRate | None = Field(None, description="If not the audio's own")

    @property
    def patch_channels(self) -> int:
        return 3 if self.channels == "left-right-mean" else 1

    def get_hop_length(self, rate: int) -> int:
        """Return the samples between frames, at the spectrogram's sample rate `rate`."""
        return self.hop  # type: ignore[attr-defined]

    @property
    def row_count(self) -> int | None:
        """The row count before resizing, or None if the settings do not determine it."""
        return None

    def compute_patch_seconds(self, audio: AudioConfig) -> Seconds:
        """Return the duration of a patch."""
        rate = self.sample_rate or audio.sample_rate
        return self.width * self.get_hop_length(rate) / rate

    def compute_patch_starts(self, frame_count: int) -> list[int]:
        """Return each patch's first frame. A remainder of `tail` shifts gets an end-aligned one."""
        starts = list(range(0, frame_count - self.width + 1, self.shift))
        if frame_count - self.width - starts[-1] >= self.tail * self.shift:
            starts.append(frame_count - self.width)
        return starts

    def estimate_patch_count(self, audio: AudioConfig, seconds: Seconds, channels: int) -> int:
        """Estimate the patch count of a clip with that duration and channel count."""
        rate = self.sample_rate or audio.sample_rate
        segment_count = max(1, round(seconds / audio.segment_seconds))
        frame_count = max(
            self.width, 1 + int(seconds / segment_count * rate / self.get_hop_length(rate))
        )
        image_count = segment_count * (channels if self.channels == "each" else 1)
        return image_count * len(self.compute_patch_starts(frame_count))


class DecibelConfig(PatchConfig):
    """A spectrogram whose rows are frequencies and whose values are in dB."""

    floor: float = Field(-100, ge=-300, le=0, description="In dB; quieter values are raised to it")


class StftConfig(DecibelConfig):
    """The short-time Fourier transform, with a Hann window."""

    kind: Literal["stft"] = "stft"
    window: SampleCount = 706
    hop: SampleCount = 430

    @property
    def row_count(self) -> int:
        return self.window // 2 + 1


class CqtConfig(DecibelConfig):
    """The constant-Q transform."""

    kind: Literal["cqt"] = "cqt"
    hop: SampleCount = 512
    bins: int = Field(84, ge=2, le=1024)
    bins_per_octave: int = Field(12, ge=2, le=96)
    lowest_hz: float = Field(440 * 2 ** (-45 / 12), ge=10, description="C1 by default")

    @property
    def row_count(self) -> int:
        return self.bins

    @property
    def relative_bandwidth(self) -> float:
        ratio = 2 ** (2 / self.bins_per_octave)
        return (ratio - 1) / (ratio + 1)

    @property
    def highest_hz(self) -> float:
        """The upper edge of the top filter; a Hann window is 1.5 bins wide."""
        centre_hz = self.lowest_hz * 2 ** ((self.bins - 1) / self.bins_per_octave)
        return centre_hz * (1 + 0.75 * self.relative_bandwidth)


class MfccConfig(PatchConfig):
    """Cepstral coefficients and their first and second deltas, from 20 ms frames every 10 ms."""

    kind: Literal["mfcc"] = "mfcc"
    coefficients: int = Field(60, ge=1)
    bands: int = Field(128, ge=1, le=1024)

    def get_hop_length(self, rate: int) -> int:
        """Return the samples in 10 ms."""
        return rate // 100

    @property
    def row_count(self) -> int:
        return 3 * self.coefficients


class LogMelConfig(DecibelConfig):
    """The log-mel spectrogram, on Slaney's mel scale."""

    kind: Literal["logmel"] = "logmel"
    window: SampleCount = 4096
    hop: SampleCount = 1024
    bands: int = Field(128, ge=1, le=1024)

    @property
    def row_count(self) -> int:
        return self.bands


class LibrosaFeatureConfig(PatchConfig):
    """Another of librosa's features, by its name there. `chroma` is `chroma_stft`."""

    kind: Literal[
        "pcen", "chroma", "chroma_stft", "chroma_cqt", "chroma_cens", "chroma_vqt", "vqt",
        "spectral_contrast", "tonnetz", "tempogram", "poly_features",
    ]  # fmt: skip
    hop: SampleCount = 512
    options: PluginOptions = Field({}, description="librosa's keywords; for pcen, the mel's too")


class CustomSpectrogramConfig(PatchConfig, Plugin):
    """`target(samples, sample_rate, **options)` maps one channel to (frequency, time)."""

    kind: Literal["custom"] = "custom"
    hop: SampleCount = Field(description="Samples from one of the function's frames to the next")


class WaveformConfig(Schema):
    """The samples themselves, for an encoder with a front end of its own. They are never stored."""

    kind: Literal["waveform"] = "waveform"
    sample_rate: int | None = None
    seconds: Seconds | None = None  # Of a window, in mono; by default the segment as it is

    @property
    def patch_channels(self) -> int:
        return 1

    def compute_patch_seconds(self, audio: AudioConfig) -> Seconds:
        """Return the duration of a window."""
        return self.seconds or audio.segment_seconds

    def estimate_patch_count(self, audio: AudioConfig, seconds: Seconds, channels: int) -> int:
        """Estimate the window count of a clip with that duration."""
        return max(1, round(seconds / (self.seconds or audio.segment_seconds)))


SpectrogramConfig = Annotated[
    StftConfig
    | CqtConfig
    | MfccConfig
    | LogMelConfig
    | LibrosaFeatureConfig
    | CustomSpectrogramConfig,
    Field(discriminator="kind"),
]
