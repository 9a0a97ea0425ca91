"""Finds the pretrained weights that a recipe names."""

import hashlib
import logging
import os
from pathlib import Path

from asc_pipeline.errors import AscError, InputError
from asc_pipeline.schemas.settings import load_settings

WEIGHTS_FILE_NAME = "model.safetensors"


def resolve_weight_files(kind: str, source: str, revision: str | None) -> list[Path]:
    """Return the files that a network of `kind` is made from, with its weights first.

    `source` is a hub name, a directory, or the absolute path of the weights file.
    """
    from asc_pipeline.models.backbones.checkpoints import list_external_data_names

    if Path(source).is_absolute() and Path(source).is_file():
        weights_path, source = Path(source), str(Path(source).parent)
    else:
        weights_path = resolve_weight_file(
            source, revision, "model.onnx" if kind == "onnx" else WEIGHTS_FILE_NAME
        )
    if kind == "onnx":
        data_names = list_external_data_names(weights_path)
        return [weights_path, *(resolve_weight_file(source, revision, name) for name in data_names)]
    if kind != "transformers":
        return [weights_path]
    try:
        feature_extractor_path = resolve_weight_file(source, revision, "preprocessor_config.json")
    except AscError as error:
        try:  # A saved processor nests its feature extractor's settings in this file.
            feature_extractor_path = resolve_weight_file(source, revision, "processor_config.json")
        except AscError:
            raise error from None
    return [
        weights_path,
        resolve_weight_file(source, revision, "config.json"),
        feature_extractor_path,
    ]


def resolve_weight_file(
    source: str, revision: str | None = None, name: str = WEIGHTS_FILE_NAME
) -> Path:
    """Return the file `name` from a directory, from `ASC_WEIGHTS/<hub name>/`, or from the hub.

    The hub is contacted only if its local cache lacks the file.
    """
    offline_directory = load_settings().weights
    if Path(source).is_absolute() or offline_directory:
        directory = (offline_directory or Path()) / source
        if not (directory / name).is_file():
            raise InputError(f"There is no {name} in {directory}.")
        return directory / name
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    # Behind some mirrors this timeout is set to decades, which overflows in the HTTP client.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        cached_path = try_to_load_from_cache(source, name, revision=revision)
        return Path(
            cached_path
            if isinstance(cached_path, str)
            else hf_hub_download(source, name, revision=revision)
        )
    except Exception as error:
        raise AscError(
            f"Cannot fetch {source} from the Hugging Face hub ({type(error).__name__}). To work "
            f"offline, put its {name} in DIR/{source}/ and set ASC_WEIGHTS=DIR."
        ) from error


def compute_sha256(*paths: Path) -> str:
    """Return the SHA-256 of the concatenated contents of `paths`."""
    hasher = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: hasher)
    return hasher.hexdigest()
