"""Export of a model to a directory that needs no store and no network."""

import json
import re
from typing import Any

import yaml

from asc_pipeline.errors import InputError
from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.schemas.records import FORMAT_VERSION, Blob, ModelCard
from asc_pipeline.storage.checksummed_io import decode_record, encode_record, read_blob, write_blob
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.model_directory import MODEL_CARD_FILENAME, read_model_card

RECIPE_FILENAME = "extractor.yaml"
README_FILENAME = "README.md"
ONNX_FILENAME = "model.onnx"
# The names that an export may contain: hidden files, its fixed names, and blobs.
EXPORTED_NAME_PATTERN = re.compile(
    rf"\..*|{MODEL_CARD_FILENAME}|{RECIPE_FILENAME}|{README_FILENAME}|{ONNX_FILENAME}"
    r"|[0-9a-f]{32}\.(safetensors|json)"
)


def write_model_directory(model_directory: str, output_directory: urls.PathOrUrl) -> ModelCard:
    """Copy a model's card and blobs to `output_directory`, and return the new card.

    An earlier export there stays usable until the new one is complete: blobs are named by their
    digest, the card is replaced last, and only then are the old blobs removed.

    Raises:
        InputError: If `output_directory` holds anything but an unedited export.
    """
    output_url = urls.normalize_url(output_directory)
    card = read_model_card(model_directory)
    exported_card = card.model_copy(
        update={
            "format": FORMAT_VERSION,
            "parts": card.parts.with_blob_paths(_get_blob_filename),
            "training_audio": card.training_audio.model_copy(
                update={"path": _get_blob_filename(card.training_audio)}
            ),
        }
    )
    encoded_card = encode_record(exported_card)
    previous_blob_paths = _list_previous_blobs(output_url, encoded_card)
    written_blobs = [
        write_blob(output_url, _get_blob_filename(blob), read_blob(model_directory, blob))
        for blob in _list_blobs(card)
    ]
    objects.write_bytes(f"{output_url}/{RECIPE_FILENAME}", _encode_extractor_recipe(encoded_card))
    objects.write_bytes(f"{output_url}/{MODEL_CARD_FILENAME}", encoded_card)
    for path in previous_blob_paths - {blob.path for blob in written_blobs}:
        objects.remove_file(f"{output_url}/{path}")
    return exported_card


def _get_blob_filename(blob: Blob) -> str:
    return blob.digest + urls.get_suffix(blob.path)


def _list_blobs(card: ModelCard) -> list[Blob]:
    return [*card.parts.list_blobs(), card.training_audio]


def _list_previous_blobs(output_url: str, new_encoded_card: bytes) -> set[str]:
    """Return the paths of an earlier export's blobs in `output_url`.

    Raises:
        InputError: If the directory holds a file that the user wrote or edited.
    """
    existing_names = objects.list_names(output_url)
    old_encoded_card = objects.read_bytes(f"{output_url}/{MODEL_CARD_FILENAME}")
    if (
        objects.resolve_file(output_url)
        or not all(map(EXPORTED_NAME_PATTERN.fullmatch, existing_names))
        or (old_encoded_card and not decode_record(old_encoded_card))
    ):
        raise InputError(
            f"{urls.redact_url(output_url)} holds other files. Choose a new or empty directory."
        )
    # An interrupted export may already have written the new recipe beside the old card.
    generated_recipes = [
        _encode_extractor_recipe(card) for card in (old_encoded_card, new_encoded_card) if card
    ]
    existing_recipe = objects.read_bytes(f"{output_url}/{RECIPE_FILENAME}")
    if existing_recipe is not None and existing_recipe not in generated_recipes:
        raise InputError(
            f"{urls.redact_url(output_url)}/{RECIPE_FILENAME} has been edited, and an export would "
            "replace it. Move it, or choose another directory."
        )
    if not old_encoded_card:
        return set()
    old_blobs = _list_blobs(read_model_card(output_url))
    return {blob.path for blob in old_blobs if blob.path in existing_names}


def _encode_extractor_recipe(encoded_card: bytes) -> bytes:
    recipe = build_extractor_recipe(encoded_card)
    return yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True).encode()


def build_extractor_recipe(encoded_card: bytes) -> dict[str, Any]:
    """Return a recipe that uses a model's networks, frozen.

    It reads the card's stored JSON and not a `ModelCard`, so that the card of an export in any
    format reproduces the recipe that was written with it. The order of the keys matters too.
    """
    card = json.loads(decode_record(encoded_card) or b"")
    parts = card["decider"]
    branches = {
        member_name.replace("-", "_"): {
            "spectrogram": member["spectrogram"],
            "network": {
                "kind": "exported",
                "model": ".",
                "network": member_name,
                "digest": member["network"]["digest"],
            },
            "frozen": True,
        }
        for member_name, member in parts["members"].items()
    }
    recipe = {
        "description": f"The networks of {card['run']}, frozen, with PCA and an SVM fitted anew.",
        "audio": card["audio"],
        "spectrograms": card["spectrograms"],
        "branches": branches,
        "pooling": parts["pooling"],
        "svm": {"c": 10 if parts["pooling"]["standardise"] else 1, "balanced": True},
    }
    if card.get("svm"):
        recipe |= {"pca": card["pca"], "svm": card["svm"]}
    if card.get("robustness"):
        recipe["robustness"] = card["robustness"]
    if get_problem_type(parts.get("task")).is_multi_label:
        recipe |= {"task": parts["task"], "stress_test": 0}
    return recipe
