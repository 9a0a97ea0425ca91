"""Runs with encoders that take a waveform and have their own front end."""

import numpy as np
import onnx
import pytest
import torch

from asc_pipeline import InputError, load_model
from asc_pipeline.inference.onnx_export.graph_builder import FLOAT, GraphBuilder, GraphTensor
from tests.scenes import BASE_RECIPE, SAMPLE_RATE, write_recipe

TRANSFORMER_SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}
CLAP_AUDIO_SIZES = {
    "patch_embeds_hidden_size": 8,
    "hidden_size": 64,
    "depths": [1] * 4,
    "num_attention_heads": [1] * 4,
}


def write_transformers_encoder(architecture, directory):
    """Save a small encoder with random weights in the hub's layout, and return its settings."""
    import transformers

    torch.manual_seed(0)
    if architecture == "wav2vec2":
        config = transformers.Wav2Vec2Config(
            **TRANSFORMER_SIZES, conv_dim=[8] * 7, num_conv_pos_embeddings=16
        )
        model = transformers.Wav2Vec2Model(config)
        extractor = transformers.Wav2Vec2FeatureExtractor()
    elif architecture == "ast":
        model = transformers.ASTModel(transformers.ASTConfig(**TRANSFORMER_SIZES, max_length=100))
        extractor = transformers.ASTFeatureExtractor(max_length=100)
    else:
        config = transformers.ClapConfig(
            text_config=TRANSFORMER_SIZES | {"vocab_size": 9}, audio_config=CLAP_AUDIO_SIZES
        )
        model = transformers.ClapModel(config)
        extractor = transformers.ClapFeatureExtractor(truncation="rand_trunc")
    model.save_pretrained(directory)
    extractor.save_pretrained(directory)
    return {"kind": "transformers", "seconds": 1, "sample_rate": extractor.sampling_rate}


def write_onnx_encoder(directory):
    """Save an encoder that computes a cosine transform's magnitude, and return its settings."""
    graph = GraphBuilder()
    cosine_basis = np.cos(np.outer(np.arange(80), np.arange(40)) * np.pi / 40)
    spectra = (GraphTensor(graph, "x").reshape(1, -1, 80) @ cosine_basis).apply_op("Abs")
    input_info = onnx.helper.make_tensor_value_info("x", FLOAT, [1, SAMPLE_RATE])
    directory.mkdir()
    (directory / "model.onnx").write_bytes(
        graph.serialize_model([input_info], {"y": (spectra, FLOAT, [1, 100, 40])}, {})
    )
    return {"kind": "onnx", "seconds": 1, "sample_rate": SAMPLE_RATE}


@pytest.mark.parametrize("architecture", ["wav2vec2", "ast", "clap", "onnx"])
def test_run_with_waveform_encoder_learns_and_checks_sample_rate(
    run, data_directory, tmp_path, architecture
):
    if architecture == "onnx":
        network = write_onnx_encoder(tmp_path / "encoder")
    else:
        network = write_transformers_encoder(architecture, tmp_path / "encoder")
    recipe_settings = {
        "branches": {"own": {"network": network, "weights": {"source": "encoder"}, "frozen": True}},
        "pooling": {"method": "mean", "standardise": True},
        "stress_test": 0,
        "flags": None,
    }
    recipe = write_recipe(tmp_path / "recipe.yaml", BASE_RECIPE | recipe_settings)

    result = run(data_directory, recipe=recipe)

    assert result.accuracy > 0.8
    audio_bytes = (data_directory / "high/0-0.wav").read_bytes()
    assert load_model(result.model).predict(audio_bytes)[0].label == "high"
    with pytest.raises(InputError, match="sample_rate"):
        run(data_directory, recipe=recipe, overrides={"branches.own.network.sample_rate": 4_000})
