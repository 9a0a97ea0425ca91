"""Settings of networks and of their training. Field names are part of cache keys."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, NonNegativeInt, model_validator

from asc_pipeline.schemas.base import Name, Plugin, Schema, Seconds
from asc_pipeline.schemas.spectrograms import SampleRate, WaveformConfig

Bands = Annotated[int, Field(ge=1, le=64)]
ObjectiveName = Literal["single-label", "multi-label"]


class WeightsConfig(Schema):
    """Pretrained weights: a `model.safetensors` or `model.onnx`, on the hub or in a directory."""

    source: str = Field(description="A hub name such as timm/resnet18.a1_in1k, or a path")
    sha256: str = Field(
        "", pattern=r"^([0-9a-f]{64})?$", description="By default, that of the files"
    )
    revision: str | None = Field(None, description="A commit on the hub; by default the newest")


class LevelsConfig(Schema):
    """A fixed scale for a network's input, in dB, independent of any training fold."""

    mean: float
    deviation: float = Field(gt=0)
    floor: float = Field(-100, description="Quieter values are raised to this")
    relative_to: tuple[NonNegativeInt, NonNegativeInt] | None = Field(
        None, description="Measure from the patch's own level in this range of rows"
    )
    whiten: bool = Field(False, description="Subtract each row's median over time")

    @model_validator(mode="after")
    def _check_row_range(self) -> Self:
        if self.relative_to and self.relative_to[0] >= self.relative_to[1]:
            raise ValueError(
                f"relative_to={list(self.relative_to)} must be [first, end], first < end"
            )
        return self


class NetworkSize(NamedTuple):
    """A network's approximate size, which a plan can compute without importing PyTorch."""

    parameters: float
    features: float  # For a patch


class VggConfig(Schema):
    """The VGG-like network of Zheng et al. (2018), Table I."""

    kind: Literal["vgg"] = "vgg"
    width: float = Field(1.0, ge=1 / 16, le=4, description="Scales Table I's channel counts")

    def estimate_size(self, class_count: int) -> NetworkSize:
        """Estimate the parameter and feature counts."""
        return NetworkSize(1.44e6 * self.width**2, 49 * class_count)


class MultiLayerFeatureConfig(Schema):
    """A network whose features are pooled from inner layers, which preserve the time axis."""

    int8: bool = Field(False, description="If frozen, run it in 8 bits, on the CPU's ONNX Runtime")
    steps: int = Field(0, ge=0, le=1000, description="For events, the time steps per patch")


class ResNetConfig(MultiLayerFeatureConfig):
    """ResNet-18 or ResNet-50, with features from any of its four stages."""

    kind: Literal["resnet"] = "resnet"
    depth: Literal[18, 50] = 50
    stages: tuple[Literal[1, 2, 3, 4], ...] = Field(
        (4,), min_length=1, description="The stages whose pooled outputs are the deep features"
    )
    bands: tuple[Bands, ...] = Field(
        (),
        description="For each stage, how many frequency bands are averaged; by default 1",
    )
    deviations: tuple[Bands, ...] = Field(
        (), description="For each stage, the bands whose deviation over time is a feature too"
    )

    @model_validator(mode="after")
    def _check_band_counts(self) -> Self:
        if {len(self.bands), len(self.deviations)} - {0, len(self.stages)}:
            raise ValueError("bands and deviations must be empty or have one value per stage")
        return self

    def get_stage_bands(self) -> dict[int, tuple[int, int]]:
        """Return, by stage, the band counts of its means and of its standard deviations."""
        mean_bands = self.bands or [1] * len(self.stages)
        deviations = self.deviations or [0] * len(self.stages)
        return dict(zip(self.stages, zip(mean_bands, deviations, strict=True), strict=True))

    def estimate_size(self, class_count: int) -> NetworkSize:
        """Estimate the parameter and feature counts."""
        parameter_counts = (
            (0.16e6, 0.68e6, 2.8e6, 11.2e6) if self.depth == 18 else (0.23e6, 1.4e6, 8.5e6, 23.5e6)
        )
        feature_count = sum(
            (mean_bands * self.steps or mean_bands + deviations) * (32 << stage)
            for stage, (mean_bands, deviations) in self.get_stage_bands().items()
        )
        return NetworkSize(
            parameter_counts[max(self.stages) - 1], feature_count * (1 if self.depth == 18 else 4)
        )


class XceptionConfig(Schema):
    """The multi-scale Xception of Lei and Wang (2019)."""

    kind: Literal["xception"] = "xception"
    width: float = Field(1.0, ge=1 / 16, le=4, description="Scales every channel count")
    reduction: int = Field(16, ge=1)
    dropout: float = Field(0.4, ge=0, lt=1)

    def estimate_size(self, class_count: int) -> NetworkSize:
        """Estimate the parameter and feature counts."""
        return NetworkSize(21.6e6 * self.width**2, 3504 * self.width)


class ConvNextConfig(MultiLayerFeatureConfig):
    """ConvNeXt-T, with features from all four stages."""

    kind: Literal["convnext"] = "convnext"
    bands: tuple[Bands, Bands, Bands, Bands] = Field((1, 1, 1, 1), description="As for a ResNet")

    def estimate_size(self, class_count: int) -> NetworkSize:
        """Estimate the parameter and feature counts."""
        feature_count = sum(bands * (96 << stage) for stage, bands in enumerate(self.bands))
        return NetworkSize(27.8e6, feature_count * (self.steps or 1))


class WhisperConfig(MultiLayerFeatureConfig):
    """The first layers of a Whisper speech encoder. It takes 80 mel bands."""

    kind: Literal["whisper"] = "whisper"
    size: Literal[384, 512, 768, 1024, 1280] = 768
    layers: int = Field(12, ge=1, le=32)
    deviations: bool = Field(False, description="Add each layer's deviations over time")

    def estimate_size(self, class_count: int) -> NetworkSize:
        """Estimate the parameter and feature counts."""
        parameters = self.size * (1740 + self.size * (12 * self.layers + 3))
        return NetworkSize(
            parameters, self.size * self.layers * (self.steps or 1 + self.deviations)
        )


class CustomNetworkConfig(Plugin):
    """`target(**options)` is a `torch.nn.Module` that maps patches to deep features."""

    kind: Literal["custom"] = "custom"

    def estimate_size(self, class_count: int) -> NetworkSize:
        """Return zeros for the parameter and feature counts."""
        return NetworkSize(0, 0)  # Unknown until the network is built


class WaveformEncoderConfig(Schema):
    """A frozen network that takes a waveform, and so needs no spectrogram."""

    sample_rate: SampleRate
    seconds: Seconds = Field(10, ge=0.1, le=120, description="Of a window; less audio is repeated")
    level: float | None = Field(
        -25, le=0, description="Each window is brought to this RMS in dB; null leaves it as it is"
    )

    def get_waveform_config(self) -> WaveformConfig:
        """Return the settings of the windows that this encoder takes."""
        return WaveformConfig(sample_rate=self.sample_rate, seconds=self.seconds)

    def estimate_size(self, class_count: int) -> NetworkSize:
        """Return zeros for the parameter and feature counts."""
        return NetworkSize(0, 0)  # Unknown until the network is built


class TransformersConfig(WaveformEncoderConfig):
    """An audio encoder of the `transformers` library, with its own feature extractor."""

    kind: Literal["transformers"] = "transformers"
    sample_rate: SampleRate = Field(16_000, description="It must be the feature extractor's")
    layers: tuple[int, ...] = Field(
        (), description="Hidden states to average over time; by default, the encoder's output"
    )


class OnnxConfig(WaveformEncoderConfig):
    """An ONNX file whose first input is float32 (window, sample)."""

    kind: Literal["onnx"] = "onnx"
    output: str | None = Field(None, description="The name of the features; by default the first")


BackboneConfig = (
    VggConfig
    | ResNetConfig
    | XceptionConfig
    | ConvNextConfig
    | WhisperConfig
    | CustomNetworkConfig
    | TransformersConfig
    | OnnxConfig
)


def get_step_count(network: object) -> int:
    """Return the number of time steps that are concatenated in a patch's deep features."""
    return network.steps or 1 if isinstance(network, MultiLayerFeatureConfig) else 1


def needs_pytorch(network: BackboneConfig) -> bool:
    """Return whether `network` runs on PyTorch, and not on ONNX Runtime."""
    return not isinstance(network, OnnxConfig) and not (
        isinstance(network, MultiLayerFeatureConfig) and network.int8
    )


class ExportedNetworkConfig(Schema):
    """A network of an exported model, used as a frozen extractor."""

    kind: Literal["exported"] = "exported"
    model: str = Field(description="The directory that `asc export` wrote")
    network: str = Field(description="The network's name in that model")
    digest: str = Field(pattern=r"^[0-9a-f]{32}$")
    trust_code: bool = Field(False, description="Allow a custom network's code to run")


class BranchConfig(Schema):
    """A network, its input and its initial weights."""

    spectrogram: Name | None = Field(None, description="None for an encoder that takes waveforms")
    network: Annotated[BackboneConfig | ExportedNetworkConfig, Field(discriminator="kind")]
    weights: WeightsConfig | None = None
    levels: LevelsConfig | None = Field(
        None, description="By default, the training fold's statistics"
    )
    frozen: bool = False
    share: float = Field(1, gt=0, le=100, description="Scales the variance that the SVM sees")

    @model_validator(mode="before")
    @classmethod
    def _disable_int8_unless_frozen(cls, fields: Any) -> Any:
        """Disable `int8`, so that `frozen: false` is enough to train a branch of `fast`."""
        network = fields.get("network") if isinstance(fields, dict) else None
        if isinstance(network, dict) and network.get("int8") and not fields.get("frozen"):
            return fields | {"network": network | {"int8": False}}
        return fields

    @model_validator(mode="after")
    def _check_required_fields(self) -> Self:
        if isinstance(self.network, ExportedNetworkConfig):
            if not self.frozen or self.weights or self.levels:
                raise ValueError("an exported network needs frozen: true, and no weights or levels")
        elif isinstance(self.network, WaveformEncoderConfig):
            if not (self.frozen and self.weights) or self.spectrogram or self.levels:
                raise ValueError(
                    f"a {self.network.kind} network needs weights and frozen: true, and takes no "
                    "spectrogram or levels"
                )
        elif not self.spectrogram:
            raise ValueError(f"a {self.network.kind} network needs a spectrogram")
        elif self.frozen and not self.weights:
            raise ValueError("a frozen branch needs weights")
        elif self.frozen and not self.levels:
            raise ValueError(
                "a frozen branch needs levels: its spectrogram's usual mean and deviation, "
                "as in {mean: -35, deviation: 20}"
            )
        return self


class NetworkConfig(Schema):
    """The settings from which a network is rebuilt before its weights are loaded."""

    network: Annotated[BackboneConfig, Field(discriminator="kind")]
    shape: tuple[int, int, int] = Field(description="Of a patch: channel, frequency, time")
    levels: LevelsConfig | None = Field(
        None, description="Without them, the weights hold statistics"
    )
    classes: tuple[str, ...] = Field((), description="Empty for a network with no output layer")
    superclasses: tuple[int, ...] = Field((), description="Each class's, with label expansion")


class TrainingConfig(Schema):
    """The optimizer, schedule, early stopping and augmentation of a training."""

    optimizer: Literal["adam", "adamw", "sgd", "nesterov"] = "adam"
    learning_rate: float = Field(1e-4, gt=0, le=10)
    momentum: float = Field(0.9, gt=0, lt=1, description="For Adam, its first beta")
    weight_decay: float = Field(0, ge=0, description="On the whole network")
    head_penalty: float = Field(1e-4, ge=0, description="α of Eq. 1, on the output layer alone")
    schedule: Literal["constant", "one-cycle", "restarts"] = "constant"
    restart_epochs: int = Field(20, ge=1)
    batch_size: int = Field(256, ge=2, le=65_536)
    max_epochs: int = Field(500, ge=1)
    patches_per_epoch: int | None = Field(None, ge=2, description="By default, all of them")
    validation: float = Field(0.15, ge=0, le=0.5, description="The fraction of clips held out")
    patience: int | None = Field(30, ge=1, description="Null keeps the last epoch's weights")
    mixup: float = Field(0, ge=0, description="Mixup's α; 0 is off")
    roll: bool = Field(False, description="Shift each batch circularly in time, at random")
    recorders: float = Field(
        0, ge=0, le=1, description="The fraction of patches that get a random recorder's response"
    )
    mixstyle: float = Field(
        0, ge=0, le=1, description="The fraction of batches whose patches blend their spectra"
    )
    models: int = Field(1, ge=1, le=9, description="Networks per branch, which then vote")

    @model_validator(mode="after")
    def _check_early_stopping(self) -> Self:
        if self.patience and not self.validation:
            raise ValueError("early stopping needs validation > 0; or set patience to null")
        return self


class LabelExpansionConfig(Schema):
    """A second training with super-classes (Zheng et al., 2018, Eq. 4 to 6)."""

    superclasses: int | None = Field(None, ge=2, description="By default, the largest eigengap")
    gamma: float = Field(0.6, ge=0, le=1)
    alpha: float = Field(1e-4, ge=0)
    beta: float = Field(1e-4, ge=0)
    epochs: float = Field(1, gt=0, le=10, description="As a multiple of training.max_epochs")
    learning_rate: float = Field(
        1, gt=0, le=10, description="As a multiple of training.learning_rate"
    )

    def scale_schedule(self, training: TrainingConfig) -> TrainingConfig:
        """Return `training` with this training's epoch count and learning rate."""
        epochs = max(1, round(training.max_epochs * self.epochs))
        rate = training.learning_rate * self.learning_rate
        return training.model_copy(update={"max_epochs": epochs, "learning_rate": rate})


class EpochMetrics(Schema):
    """The mean losses and the accuracy of one epoch."""

    loss: float
    validation_loss: float | None = None
    validation_accuracy: float | None = Field(None, description="Over patches")
