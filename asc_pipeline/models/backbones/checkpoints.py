"""Reads the checkpoint files of `transformers` and ONNX encoders."""

import json
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any

from asc_pipeline.errors import InputError
from asc_pipeline.formatting import format_names

# Inference never reads these parameters, so a checkpoint may omit them.
UNUSED_PARAMETER_PREFIXES = ("masked_spec_embed", "pooler.")
MAX_ONNX_BYTES = 2**31 - 1  # The size limit of one Protocol Buffers message.


def import_transformers() -> Any:
    """Import the optional `transformers` library, with its progress output disabled."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        library = import_module("transformers")
    except ImportError:
        raise InputError("network.kind=transformers requires: pip install transformers") from None
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    return library


def get_audio_encoder(model: Any) -> Any:
    """Return the part of `model` that encodes audio: not CLAP's text side or Whisper's decoder."""
    if model.config.is_encoder_decoder:
        return model.get_encoder()
    return getattr(model, "audio_model", model)


def load_audio_encoder(weights_path: Path, config_path: Path) -> Any:
    """Load a `transformers` checkpoint, and return its audio encoder.

    A prefix that a training wrapper added to the tensor names, such as `module.`, is removed.

    Raises:
        InputError: The checkpoint lacks a tensor, which `transformers` would initialise at random.
    """
    from safetensors.torch import load_file, save_file

    encoder, missing_names = _load_pretrained(weights_path.parent)
    tensors = load_file(weights_path) if missing_names else {}
    if prefix := _find_name_prefix(list(tensors), missing_names):
        with tempfile.TemporaryDirectory(prefix="asc-", ignore_cleanup_errors=True) as directory:
            renamed = {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}
            save_file(renamed, Path(directory, weights_path.name), {"format": "pt"})
            shutil.copy(config_path, directory)
            encoder, missing_names = _load_pretrained(Path(directory))
    if missing_names:
        raise InputError(
            f"{weights_path} lacks {len(missing_names):,} tensors of the model in "
            f"{config_path.name}: {format_names(missing_names, 3)}."
        )
    return encoder


def read_feature_extractor_config(path: Path) -> bytes:
    """Return the feature extractor's JSON, from its own file or from a processor's."""
    if path.name != "processor_config.json":
        return path.read_bytes()
    processor = json.loads(path.read_bytes())
    config = processor.get("feature_extractor") or processor.get("audio_processor")
    if not config:
        raise InputError(f"{path} has no `feature_extractor` or `audio_processor` entry.")
    return json.dumps(config).encode()


def list_external_data_names(graph_path: Path) -> list[str]:
    """Return the relative paths of the files that hold an ONNX graph's external tensors."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        graph = onnx.load(graph_path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InputError(f"{graph_path} is not an ONNX file: {error}") from error
    names = sorted(set(_iterate_external_locations(graph)))
    for name in names:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise InputError(f"{graph_path} refers to data outside its directory: {name!r}.")
    return names


def read_onnx_graph(paths: Sequence[Path]) -> bytes:
    """Return the ONNX graph `paths[0]` as one message, with its external data files inlined."""
    import onnx

    graph_path, *data_paths = paths
    if not data_paths:
        return graph_path.read_bytes()
    if (byte_count := sum(path.stat().st_size for path in paths)) > MAX_ONNX_BYTES:
        raise InputError(f"{graph_path} has {byte_count:,} bytes with its data. The limit is 2 GB.")
    # ONNX refuses symbolic links to external data, which the hub's cache consists of.
    with tempfile.TemporaryDirectory(prefix="asc-") as directory:
        for name, path in zip(list_external_data_names(graph_path), data_paths, strict=True):
            Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, Path(directory, name))
        graph = onnx.load(graph_path, format="protobuf", load_external_data=False)
        onnx.load_external_data_for_model(graph, directory)
    return graph.SerializeToString()


def _iterate_external_locations(message: Any) -> Iterator[str]:
    """Yield the external file of each tensor in an ONNX message, including subgraphs."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from _iterate_external_locations(child)


def _load_pretrained(directory: Path) -> tuple[Any, list[str]]:
    """Return the audio encoder in `directory`, and the names of the tensors that it lacks."""
    import torch

    library = import_transformers()
    try:
        config = library.AutoConfig.from_pretrained(directory, trust_remote_code=False)
        is_audio_only_clap = config.model_type == "clap_audio_model"  # AutoModel omits it.
        model_class = library.ClapAudioModel if is_audio_only_clap else library.AutoModel
        model, loading_info = model_class.from_pretrained(
            directory,
            trust_remote_code=False,
            use_safetensors=True,
            dtype=torch.float32,
            output_loading_info=True,
        )
    except (ValueError, OSError, RuntimeError) as error:
        first_line = str(error).partition("\n")[0]
        raise InputError(f"transformers cannot load {directory}: {first_line}") from error
    encoder, missing_names = get_audio_encoder(model), []
    encoder_path = next(path for path, module in model.named_modules() if module is encoder)
    for name, tensor in encoder.state_dict().items():
        if (full_name := f"{encoder_path}.{name}".lstrip(".")) not in loading_info["missing_keys"]:
            continue
        if name.startswith(UNUSED_PARAMETER_PREFIXES):
            tensor.zero_()  # Random values would give the same checkpoint another digest each time.
        else:
            missing_names.append(full_name)
    return encoder, missing_names


def _find_name_prefix(stored_names: Sequence[str], missing_names: Sequence[str]) -> str:
    """Return the prefix whose removal turns the most `stored_names` into `missing_names`."""
    prefix_counts = Counter(
        stored_name.removesuffix(missing_name)
        for stored_name in stored_names
        for missing_name in missing_names
        if stored_name.endswith(f".{missing_name}")
    )
    return max(prefix_counts, key=prefix_counts.__getitem__, default="")
