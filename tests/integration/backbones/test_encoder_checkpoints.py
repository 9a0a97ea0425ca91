"""Checkpoints of `transformers` and ONNX encoders, as other tools save them."""

import json

import numpy as np
import onnx
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from asc_pipeline import InputError
from asc_pipeline.experiments.recipes.weight_files import compute_sha256, resolve_weight_files
from asc_pipeline.models.backbones.onnx_runtime import create_onnx_session
from asc_pipeline.models.backbones.waveform_encoders import WaveformExtractor, load_encoder_arrays
from asc_pipeline.schemas.networks import OnnxConfig, TransformersConfig

SAMPLE_RATE = 16_000
NOISE = np.random.default_rng(0).normal(0, 0.1, (1, 2 * SAMPLE_RATE)).astype(np.float32)


@pytest.fixture
def ast_directory(tmp_path):
    """Save a tiny AST whose feature extractor takes at most one second."""
    torch.manual_seed(0)
    config = transformers.ASTConfig(
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        max_length=100,
        num_mel_bins=32,
    )
    transformers.ASTModel(config).save_pretrained(tmp_path)
    transformers.ASTFeatureExtractor(num_mel_bins=32, max_length=100).save_pretrained(tmp_path)
    return tmp_path


def encode(directory, windows):
    settings = TransformersConfig(seconds=windows.shape[1] / SAMPLE_RATE, level=None)
    arrays = load_encoder_arrays(
        settings, resolve_weight_files("transformers", str(directory), None)
    )
    return WaveformExtractor(settings, arrays, "cpu")(windows).astype(np.float32)


def rename_tensors(directory, rename):
    tensors = load_file(directory / "model.safetensors")
    renamed = {rename(name): tensor.clone() for name, tensor in tensors.items()}
    save_file(renamed, directory / "model.safetensors", {"format": "pt"})


def write_linear_graph(path, weights, **save_options):
    describe_tensor, float32 = onnx.helper.make_tensor_value_info, onnx.TensorProto.FLOAT
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("MatMul", ["audio", "weights"], ["features"])],
        "linear",
        [describe_tensor("audio", float32, [1, len(weights)])],
        [describe_tensor("features", float32, [1, weights.shape[1]])],
        [onnx.numpy_helper.from_array(weights, "weights")],
    )
    opsets = [onnx.helper.make_opsetid("", 18)]
    onnx.save(onnx.helper.make_model_gen_version(graph, opset_imports=opsets), path, **save_options)
    return str(path)


@pytest.mark.parametrize("prefix", ["module.", "model.backbone."])
def test_checkpoint_with_prefixed_names_gives_same_features(ast_directory, prefix):
    expected = encode(ast_directory, NOISE[:, :SAMPLE_RATE])
    rename_tensors(ast_directory, lambda name: prefix + name)
    np.testing.assert_array_equal(encode(ast_directory, NOISE[:, :SAMPLE_RATE]), expected)


def test_checkpoint_with_missing_tensor_is_refused(ast_directory):
    rename_tensors(ast_directory, lambda name: name.replace("cls_token", "other"))
    with pytest.raises(InputError, match="cls_token"):
        encode(ast_directory, NOISE)


def test_window_above_input_limit_is_mean_of_its_chunks(ast_directory):
    expected = encode(ast_directory, NOISE.reshape(2, SAMPLE_RATE)).mean(0, keepdims=True)
    np.testing.assert_allclose(encode(ast_directory, NOISE), expected, atol=2e-3)


def test_unfused_clap_covers_long_window_deterministically(tmp_path):
    torch.manual_seed(0)
    config = transformers.ClapAudioConfig(
        depths=[1, 1], num_attention_heads=[1, 1], patch_embeds_hidden_size=4, hidden_size=8
    )
    transformers.ClapAudioModel(config).save_pretrained(tmp_path)
    transformers.ClapFeatureExtractor(
        sampling_rate=SAMPLE_RATE, frequency_max=7000, max_length_s=1, truncation="rand_trunc"
    ).save_pretrained(tmp_path)
    expected = encode(tmp_path, NOISE.reshape(2, SAMPLE_RATE)).mean(0, keepdims=True)
    np.testing.assert_allclose(encode(tmp_path, NOISE), expected, atol=2e-3)


def test_processor_config_replaces_preprocessor_config(ast_directory):
    expected = encode(ast_directory, NOISE)
    path = ast_directory / "preprocessor_config.json"
    processor = {"feature_extractor": json.loads(path.read_text())}
    (ast_directory / "processor_config.json").write_text(json.dumps(processor))
    path.unlink()
    np.testing.assert_array_equal(encode(ast_directory, NOISE), expected)


def test_onnx_external_data_is_loaded(tmp_path):
    weights = np.random.default_rng(1).normal(0, 0.1, (NOISE.shape[1], 2)).astype(np.float32)
    path = write_linear_graph(tmp_path / "encoder.onnx", weights, save_as_external_data=True)
    settings = OnnxConfig(sample_rate=SAMPLE_RATE, seconds=2, level=None)
    arrays = load_encoder_arrays(settings, resolve_weight_files("onnx", path, None))
    features = WaveformExtractor(settings, arrays, "cpu")(NOISE)
    np.testing.assert_allclose(features, NOISE @ weights, rtol=2e-3)


def test_onnx_digest_covers_external_data(tmp_path):
    options = {"save_as_external_data": True, "location": "weights.bin"}
    path = write_linear_graph(tmp_path / "encoder.onnx", np.ones((512, 2), np.float32), **options)
    original_digest = compute_sha256(*resolve_weight_files("onnx", path, None))
    (tmp_path / "weights.bin").write_bytes(bytes(4096))
    assert compute_sha256(*resolve_weight_files("onnx", path, None)) != original_digest


def test_onnx_session_disables_kleidiai(tmp_path):
    write_linear_graph(tmp_path / "encoder.onnx", np.ones((4, 2), np.float32))
    options = create_onnx_session((tmp_path / "encoder.onnx").read_bytes()).get_session_options()
    assert options.get_session_config_entry("mlas.disable_kleidiai") == "1"
