"""Reference outputs of the hand-written encoders, from `transformers` on seeded weights.

`python -m tests.reference_encoders` rewrites the JSON file. Only that requires transformers.
"""

import json
import re
import zlib
from pathlib import Path

import numpy as np
import torch

REFERENCE_PATH = Path(__file__).with_suffix(".json")
INPUT_SHAPES = {"convnext": (1, 3, 64, 96), "whisper": (1, 1, 80, 3000), "resnet": (1, 3, 64, 96)}
FEATURE_STRIDE = 16


def generate_tensor(name, shape):
    """Return values that depend only on a tensor's published name and shape."""
    values = np.random.default_rng(zlib.crc32(name.encode())).normal(size=shape)
    if len(shape) > 1:
        return torch.tensor(values / np.sqrt(np.prod(shape[1:]))).float()
    is_gain = name.endswith(("weight", "running_var"))
    return torch.tensor(1 + 0.1 * np.tanh(values) if is_gain else 0.3 * values).float()


def generate_patches(kind):
    """Return the input of the encoder `kind`, with unit variance."""
    return generate_tensor(kind, INPUT_SHAPES[kind]) * np.sqrt(np.prod(INPUT_SHAPES[kind][1:]))


def compute_references():
    """Yield each encoder's kind, with its features and its published tensors' shapes."""
    import transformers

    timm_convnext = {
        "embeddings.patch_embeddings": "stem.0",
        "embeddings.layernorm": "stem.1",
        "encoder.": "",
        "downsampling_layer": "downsample",
        ".layers.": ".blocks.",
        "dwconv": "conv_dw",
        "layernorm": "norm",
        "pwconv": "mlp.fc",
        "layer_scale_parameter": "gamma",
    }
    timm_resnet = {
        r"embedder.embedder.convolution": "conv1",
        r"embedder.embedder.normalization": "bn1",
        r"encoder.stages.(\d).layers": lambda match: f"layer{int(match[1]) + 1}",
        r"\.layer\.(\d).convolution": lambda match: f".conv{int(match[1]) + 1}",
        r"\.layer\.(\d).normalization": lambda match: f".bn{int(match[1]) + 1}",
        r"shortcut.convolution": "downsample.0",
        r"shortcut.normalization": "downsample.1",
    }
    whisper = transformers.WhisperConfig(
        d_model=384, encoder_layers=2, encoder_attention_heads=6, encoder_ffn_dim=1536
    )
    models = {
        "convnext": (transformers.ConvNextModel(transformers.ConvNextConfig()), timm_convnext),
        "resnet": (transformers.ResNetModel(transformers.ResNetConfig()), timm_resnet),
        "whisper": (transformers.WhisperModel(whisper).encoder, {"^": "model.encoder."}),
    }
    for kind, (model, renames) in models.items():
        published_names, state, pooled_features = {}, model.state_dict(), []
        for name in state:
            published_names[name] = name
            for pattern, replacement in renames.items():
                published_names[name] = re.sub(pattern, replacement, published_names[name])
        model.load_state_dict(
            {
                name: generate_tensor(published_names[name], value.shape)
                for name, value in state.items()
            }
        )

        def record_features(module, inputs, output, pooled_features=pooled_features):
            x = output[0] if isinstance(output, tuple) else output
            pooled_features.append(x.mean((2, 3)) if x.ndim == 4 else x.mean(1))

        for layer in model.layers if kind == "whisper" else model.encoder.stages:
            layer.register_forward_hook(record_features)
        with torch.no_grad():
            model.eval()(
                generate_patches(kind)[:, 0] if kind == "whisper" else generate_patches(kind)
            )
        features = [
            float(f"{value:.6g}") for value in torch.cat(pooled_features, 1)[0, ::FEATURE_STRIDE]
        ]
        shapes = {published_names[name]: list(value.shape) for name, value in state.items()}
        yield kind, {"features": features, "shapes": shapes}


if __name__ == "__main__":
    REFERENCE_PATH.write_text(json.dumps(dict(compute_references()), separators=(",", ":")) + "\n")
