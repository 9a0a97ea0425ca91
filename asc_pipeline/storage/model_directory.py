"""A model directory: a card and the blobs that it references, in a store or exported."""

import json

from asc_pipeline import plugins
from asc_pipeline.errors import InputError, NewerFormatError
from asc_pipeline.formatting import format_names
from asc_pipeline.schemas.records import FORMAT_VERSION, ModelCard, TrainingAudio
from asc_pipeline.storage import layout
from asc_pipeline.storage.checksummed_io import parse_record, read_blob, read_record_body

MODEL_CARD_FILENAME = layout.RESULT_FILENAMES[layout.MODEL_FILE]


def read_model_card(directory: str) -> ModelCard:
    """Read the card of the model in `directory`.

    Raises:
        InputError: `directory` has no card.
        NewerFormatError: The model's predictions depend on something unknown to this release.
    """
    url = f"{directory}/{MODEL_CARD_FILENAME}"
    body = read_record_body(url)
    if body is None:
        raise InputError(f"{directory} is not a model: it has no {MODEL_CARD_FILENAME}.")
    card = parse_record(body, ModelCard, url)
    if card.format > FORMAT_VERSION:
        raise NewerFormatError(
            f"A newer release wrote the model {directory} in format {card.format}, and this one "
            f"reads up to {FORMAT_VERSION}. Upgrade asc-pipeline."
        )
    if unsupported_settings := card.find_unsupported_settings(json.loads(body)):
        raise NewerFormatError(
            f"The model {card.run} in {directory} depends on settings that a newer release added: "
            f"{format_names(unsupported_settings)}. Upgrade asc-pipeline."
        )
    return card


def read_training_audio(directory: str, card: ModelCard) -> TrainingAudio:
    """Read the record of the audio that the model in `directory` was trained on."""
    blob = card.training_audio
    return parse_record(read_blob(directory, blob), TrainingAudio, f"{directory}/{blob.path}")


def register_trusted_code(card: ModelCard, trusted: bool, remedy: str) -> None:
    """Make the model's plugins loadable, or raise `InputError` with `remedy` unless `trusted`."""
    targets = {plugin.target for plugin in card.list_plugins()}
    if targets and not trusted:
        raise InputError(
            f"The model {card.run} runs its own code: {', '.join(sorted(targets))}. The source is "
            f"in its {MODEL_CARD_FILENAME}. If you trust it, {remedy}."
        )
    for source in card.code.values():
        plugins.register_source(source, f"<{card.run}>")
