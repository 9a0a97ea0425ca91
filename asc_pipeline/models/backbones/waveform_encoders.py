"""Frozen encoders that take a waveform: those of `transformers`, and ONNX files."""

import json
import math
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from asc_pipeline.errors import InputError
from asc_pipeline.models import devices
from asc_pipeline.models.backbones import checkpoints
from asc_pipeline.models.backbones.onnx_runtime import (
    GRAPH_TENSOR_NAME,
    convert_to_features,
    create_onnx_session,
)
from asc_pipeline.schemas.networks import OnnxConfig, TransformersConfig, WaveformEncoderConfig

Arrays = Mapping[str, NDArray[Any]]
Windows = NDArray[np.float32]  # (window, sample)

BATCH_WINDOW_COUNT = 4
MAX_GAIN = 1e4  # So that digital silence stays silent
JSON_ARRAY_NAMES = ("config", "preprocessor_config")
INPUT_LIMIT_ARRAY_NAME = "input_limit"  # The array that holds the encoder's maximum sample count.
AST_HOP_SAMPLES = 160  # AST's feature extractor fixes its hop at 10 ms of 16 kHz audio.


def load_encoder_arrays(
    config: WaveformEncoderConfig, paths: Sequence[Path]
) -> dict[str, NDArray[Any]]:
    """Read an encoder's weights and settings from `paths`, as arrays for the store.

    Raises:
        InputError: The encoder cannot be loaded, or fails on a window of noise.
    """
    if isinstance(config, OnnxConfig):
        arrays = {GRAPH_TENSOR_NAME: np.frombuffer(checkpoints.read_onnx_graph(paths), np.uint8)}
    else:
        weights_path, config_path, feature_extractor_path = paths
        state = checkpoints.load_audio_encoder(weights_path, config_path).state_dict()
        arrays = {f"encoder.{name}": value.numpy() for name, value in state.items()}
        feature_extractor_json = checkpoints.read_feature_extractor_config(feature_extractor_path)
        arrays["config"] = np.fromfile(config_path, np.uint8)
        arrays["preprocessor_config"] = np.frombuffer(feature_extractor_json, np.uint8)
        input_limit = _get_input_limit(_create_feature_extractor(feature_extractor_json))
        # Stored only where it applies, so that other encoders keep their digests and features.
        if input_limit and input_limit < round(config.seconds * config.sample_rate):
            arrays[INPUT_LIMIT_ARRAY_NAME] = np.array([input_limit])
    noise = np.random.default_rng(0).normal(0, 0.1, round(config.seconds * config.sample_rate))
    WaveformExtractor(config, arrays, "cpu")(noise.astype(np.float32)[None])
    return arrays


class WaveformExtractor:
    """Computes deep features for windows of mono audio. It is thread-safe."""

    def __init__(self, config: WaveformEncoderConfig, arrays: Arrays, device: str | None) -> None:
        self.config = config
        self._encode = (
            _TransformersEncoder(config, arrays, device)
            if isinstance(config, TransformersConfig)
            else _OnnxEncoder(config, arrays)  # type: ignore[arg-type]
        )

    def __call__(self, windows: NDArray[np.floating], levels: object = None) -> NDArray[np.float16]:
        """Map (window, ..., sample) to (window, feature)."""
        samples = windows.reshape(len(windows), -1).astype(np.float32)
        if self.config.level is not None:
            target_rms = 10 ** (self.config.level / 20)
            samples *= target_rms / np.maximum(samples.std(1, keepdims=True), target_rms / MAX_GAIN)
        features = np.vstack(
            [
                self._encode(samples[start : start + BATCH_WINDOW_COUNT])
                for start in range(0, len(samples), BATCH_WINDOW_COUNT)
            ]
        )

        return convert_to_features(features)


class _TransformersEncoder:
    """A `transformers` audio encoder with its feature extractor."""

    def __init__(self, config: TransformersConfig, arrays: Arrays, device: str | None) -> None:
        transformers = checkpoints.import_transformers()
        model_fields, preprocessor_config = (
            json.loads(arrays[name].tobytes()) for name in JSON_ARRAY_NAMES
        )
        self.config, self.device = config, devices.choose_devices(device)[0]
        if preprocessor_config.get("sampling_rate", config.sample_rate) != config.sample_rate:
            raise InputError(
                f"This encoder needs sample_rate: {preprocessor_config['sampling_rate']}."
            )
        self.feature_extractor = _create_feature_extractor(arrays["preprocessor_config"].tobytes())
        self.input_limit = (
            int(arrays[INPUT_LIMIT_ARRAY_NAME][0]) if INPUT_LIMIT_ARRAY_NAME in arrays else None
        )
        model_config = transformers.AutoConfig.for_model(**model_fields)
        if model_config.model_type == "clap":
            model_config = getattr(model_config, "audio_config", model_config)
        with import_module("transformers.initialization").no_init_weights():
            self.model = checkpoints.get_audio_encoder(
                transformers.ClapAudioModel(model_config)
                if model_config.model_type == "clap_audio_model"
                else transformers.AutoModel.from_config(model_config, dtype=torch.float32)
            )
        state = {
            name.removeprefix("encoder."): torch.from_numpy(value)
            for name, value in arrays.items()
            if name.startswith("encoder.")
        }
        self.model.load_state_dict(state, assign=True)
        self.model.to(self.device).eval()

    def __call__(self, windows: Windows) -> NDArray[np.float32]:
        """Encode `windows`. One above the input limit is the mean of chunks that cover it."""
        sample_count = windows.shape[1]
        chunk_length = min(sample_count, self.input_limit or sample_count)
        chunk_count = math.ceil(sample_count / chunk_length)
        offsets = np.linspace(0, sample_count - chunk_length, chunk_count).astype(int)
        chunks = [windows[:, offset : offset + chunk_length] for offset in offsets]
        return np.mean([self._encode_chunks(chunk) for chunk in chunks], axis=0)

    def _encode_chunks(self, windows: Windows) -> NDArray[np.float32]:
        inputs = self.feature_extractor(
            list(windows), sampling_rate=self.config.sample_rate, return_tensors="pt"
        )
        if "is_longer" in inputs:  # CLAP marks one window of a batch at random.
            inputs["is_longer"] = torch.zeros_like(inputs["is_longer"])
        with devices.acquire_device([self.device]), torch.no_grad(), devices.autocast(self.device):
            try:
                outputs = self.model(
                    **inputs.to(self.device), output_hidden_states=bool(self.config.layers)
                )
                states = [outputs.hidden_states[layer] for layer in self.config.layers]
            except (IndexError, ValueError, TypeError) as error:
                raise InputError(f"The encoder cannot give these features: {error}") from error
            # Sequences are (window, time, feature), and maps (window, feature, frequency, time).
            means = [
                state.float().mean(1 if state.ndim == 3 else (2, 3))
                for state in states or [outputs[0]]
            ]
        return torch.cat(means, 1).cpu().numpy()


class _OnnxEncoder:
    """An ONNX graph that takes samples. Outputs per frame are averaged over time."""

    def __init__(self, config: OnnxConfig, arrays: Arrays) -> None:
        self.session = create_onnx_session(arrays[GRAPH_TENSOR_NAME].tobytes())
        self.config, self.input = config, self.session.get_inputs()[0]

    def __call__(self, windows: Windows) -> NDArray[np.float32]:
        return np.stack(
            [self._encode_window(window) for window in windows]
        )  # Some take no larger batch.

    def _encode_window(self, window: NDArray[np.float32]) -> NDArray[np.float32]:
        batch = window.reshape([1] * (len(self.input.shape) - 1) + [-1])
        output = self.config.output or self.session.get_outputs()[0].name
        try:
            (features,) = self.session.run([output], {self.input.name: batch})
        except Exception as error:
            raise InputError(
                f"The ONNX network takes {self.input.shape}, and cannot give {output!r} for "
                f"{len(window):,} samples. Check sample_rate, seconds and output. {error}"
            ) from error
        return features.reshape(-1, features.shape[-1]).mean(0, dtype=np.float32)


def _create_feature_extractor(config_json: bytes) -> Any:
    """Create the `transformers` feature extractor that `config_json` describes."""
    config = json.loads(config_json)
    registry = checkpoints.import_transformers().models.auto.feature_extraction_auto
    extractor_class = registry.feature_extractor_class_from_name(
        config.get("feature_extractor_type", "")
    )
    if extractor_class is None:
        raise InputError(
            f"transformers has no feature_extractor_type={config.get('feature_extractor_type')!r}."
        )
    return extractor_class(**config)


def _get_input_limit(feature_extractor: Any) -> int | None:
    """Return the sample count past which `feature_extractor` crops its input, if there is one."""
    if type(feature_extractor).__name__ == "ASTFeatureExtractor":
        return feature_extractor.max_length * AST_HOP_SAMPLES
    # CLAP's attribute, then Whisper's.
    return getattr(feature_extractor, "nb_max_samples", None) or getattr(
        feature_extractor, "n_samples", None
    )
