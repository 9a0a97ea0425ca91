"""Steps that store pretrained and exported networks in the same form as trained ones."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.errors import InputError
from asc_pipeline.execution.jobs import JobContext
from asc_pipeline.experiments.recipes.weight_files import compute_sha256, resolve_weight_files
from asc_pipeline.extraction.cached_step import CachedStep, StepOutput
from asc_pipeline.extraction.patch_tables import PatchTable, get_input_table
from asc_pipeline.models.backbones.onnx_runtime import GRAPH_TENSOR_NAME
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.networks import (
    BackboneConfig,
    CustomNetworkConfig,
    ExportedNetworkConfig,
    LevelsConfig,
    MultiLayerFeatureConfig,
    NetworkConfig,
    WaveformEncoderConfig,
    WeightsConfig,
)
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.schemas.records import ModelMember, TrainingAudio
from asc_pipeline.storage.artifacts import Arrays, load_arrays
from asc_pipeline.storage.filesystem.array_cache import load_or_compute_array
from asc_pipeline.storage.model_directory import (
    read_model_card,
    read_training_audio,
    register_trusted_code,
)
from asc_pipeline.storage.store import Store

GRAPH_VERSION = 3
TRANSFORMERS_LOADER_VERSION = 2


@dataclass(frozen=True)
class LoadPretrainedStep(CachedStep):
    """Converts published weights to a network's arrays, or to an 8-bit ONNX graph."""

    stage, mode = "weights", "here"

    network: BackboneConfig
    weights: WeightsConfig
    patches: PatchTable
    levels: LevelsConfig | None

    @classmethod
    def from_recipe(cls, recipe: Recipe, branch: str) -> Self:
        """Create the step of a `branch` that has `weights`."""
        config = recipe.branches[branch]
        assert config.weights and not isinstance(config.network, ExportedNetworkConfig)
        spectrogram = recipe.spectrograms.get(config.spectrogram or "")
        patches = get_input_table(config.network, recipe.audio, spectrogram)
        return cls(config.network, config.weights, patches, config.levels)

    @property
    def int8(self) -> bool:
        """Whether the result is an 8-bit graph."""
        return isinstance(self.network, MultiLayerFeatureConfig) and self.network.int8

    def get_key_inputs(self) -> list[Any]:
        """Return the values that determine the arrays. A graph also depends on its patches."""
        graph_inputs = [GRAPH_VERSION, self.patches.key, self.levels] if self.int8 else []
        loader_inputs = [TRANSFORMERS_LOADER_VERSION] if self.network.kind == "transformers" else []
        channel_count = self.patches.spectrogram.patch_channels
        return [self.network, self.weights.sha256, channel_count, *graph_inputs, *loader_inputs]

    def compute(self, store: Store, context: JobContext) -> StepOutput:
        """Return the network's arrays, and no metadata."""
        if not self.int8:
            return self._load_arrays(), {}
        # Export and quantisation take seconds, so all stores on a machine share the result.
        graph_bytes = load_or_compute_array("networks", self.key, self._build_quantized_graph)
        return {GRAPH_TENSOR_NAME: graph_bytes}, {}

    def _load_arrays(self) -> Arrays:
        from safetensors.torch import load_file

        from asc_pipeline.models.backbones.network import convert_pretrained_weights
        from asc_pipeline.models.backbones.waveform_encoders import load_encoder_arrays

        paths = resolve_weight_files(self.network.kind, self.weights.source, self.weights.revision)
        if (actual_sha256 := compute_sha256(*paths)) != self.weights.sha256:
            raise InputError(
                f"{paths[0]} has the SHA-256 {actual_sha256}, not the recipe's "
                f"{self.weights.sha256}. "
                "Download it again, or update weights.sha256 if these are the intended weights."
            )
        if isinstance(self.network, WaveformEncoderConfig):
            return load_encoder_arrays(self.network, paths)
        channel_count = self.patches.spectrogram.patch_channels
        return convert_pretrained_weights(self.network, channel_count, load_file(paths[0]))

    def _build_quantized_graph(self) -> NDArray[np.uint8]:
        from asc_pipeline.audio.calibration_audio import generate_calibration_audio
        from asc_pipeline.models.backbones.quantization import quantize_network

        signals = generate_calibration_audio(self.patches.audio.sample_rate)
        patcher = self.patches.create_patcher()
        calibration_patches = np.concatenate([patcher(signal[None]).values for signal in signals])
        network_config = NetworkConfig(
            network=self.network, shape=calibration_patches.shape[1:], levels=self.levels
        )
        return np.frombuffer(
            quantize_network(network_config, self._load_arrays(), calibration_patches), np.uint8
        )


@dataclass(frozen=True)
class LoadExportedStep(CachedStep):
    """Copies one network of an exported model into the store."""

    stage, mode = "weights", "here"

    model_directory: str
    member: ModelMember
    training_audio: TrainingAudio

    @classmethod
    def from_recipe(cls, recipe: Recipe, branch: str, config: ExportedNetworkConfig) -> Self:
        """Create the step of a `branch` whose network is `config`.

        Raises:
            InputError: The model lacks that network, its digest or front end differs from the
                recipe's, or its code is not trusted.
        """
        card = read_model_card(config.model)
        member = card.parts.members.get(config.network)
        if member is None:
            network_names = ", ".join(card.parts.members)
            raise InputError(
                f"{config.model} has no network {config.network!r}. It has {network_names}."
            )
        if member.network.digest != config.digest:
            raise InputError(
                f"branches.{branch} pins the digest {config.digest}, but {config.network} in "
                f"{config.model} has {member.network.digest}."
            )
        recipe_spectrogram = recipe.spectrograms.get(recipe.branches[branch].spectrogram or "")
        model_spectrogram = card.spectrograms.get(member.spectrogram or "")
        if compute_digest([recipe.audio, recipe_spectrogram]) != compute_digest(
            [card.audio, model_spectrogram]
        ):
            raise InputError(
                f"branches.{branch} needs the audio and spectrogram settings that {config.network} "
                f"was trained with. They are in {config.model}/extractor.yaml."
            )
        if isinstance(member.network_config.network, CustomNetworkConfig):
            register_trusted_code(
                card, config.trust_code, f"set branches.{branch}.network.trust_code to true"
            )
        return cls(config.model, member, read_training_audio(config.model, card))

    def get_key_inputs(self) -> list[Any]:
        """Return the network's digest and classes."""
        return [self.member.network.digest, self.member.network_config.classes]

    def compute(self, store: Store, context: JobContext) -> StepOutput:
        """Return the network's arrays and classes."""
        arrays = load_arrays(self.model_directory, self.member.network)
        return arrays, {"classes": self.member.network_config.classes}
