"""Import of an exported model into a store, as a run that has a model and nothing else."""

import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Self

from asc_pipeline.errors import CorruptDataError, InputError
from asc_pipeline.inference.model_export import build_extractor_recipe
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.schemas.records import FORMAT_VERSION, Blob, ModelCard, RunRecord
from asc_pipeline.schemas.results import Result
from asc_pipeline.storage import layout
from asc_pipeline.storage.checksummed_io import encode_record, read_blob, write_blob
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.model_directory import read_model_card, read_training_audio
from asc_pipeline.storage.runs import MAX_NAME_BYTES, check_name
from asc_pipeline.storage.store import Store

# The prefix keeps an import from changing what the name of one of the store's own runs denotes.
IMPORTED_NAME_PREFIX = "imported-"
IMPORTED_BLOB_DIRECTORY = f"{layout.ARTIFACTS_DIRECTORY}/imported"


@dataclass(frozen=True)
class ExportedModel:
    """A model directory whose card has been read and whose blobs have been verified."""

    directory: str
    card: ModelCard

    @classmethod
    def from_directory(cls, directory: str) -> Self:
        """Read and verify the model in `directory`, without running any of its code.

        Raises:
            InputError: If `directory` holds no model, or an incomplete or corrupt one.
        """
        try:
            card = read_model_card(directory)
            for blob in (*card.parts.list_blobs(), card.training_audio):
                read_blob(directory, blob)
        except CorruptDataError as error:
            raise InputError(str(error)) from error
        return cls(directory, card)

    @property
    def name(self) -> str:
        """Return the name under which a store records the model, such as `imported-city`."""
        original_name = self.card.run.partition("@")[0].removeprefix(IMPORTED_NAME_PREFIX)
        name_bytes = (IMPORTED_NAME_PREFIX + original_name).encode()[:MAX_NAME_BYTES]
        return check_name(name_bytes.decode(errors="ignore").rstrip("."))

    @property
    def reference(self) -> str:
        """Return a name for messages. The card's `NAME@N` may denote another run in a store."""
        return urls.redact_url(self.directory)

    @property
    def signature(self) -> str:
        """Return a digest of the card, which has the digest of every blob."""
        return compute_digest(self.card.model_dump(mode="json"))


def find_imported_run(store: Store, export: ExportedModel) -> RunRecord | None:
    """Return an earlier import of `export`, if `store` has one whose blobs are all valid."""
    for run in store.runs.iterate_recent(export.name, skip_corrupt=True):
        if run.signature == export.signature:
            try:
                verify_model_blobs(store, run)
            except CorruptDataError:
                continue
            return run
    return None


def verify_model_blobs(store: Store, run: RunRecord) -> None:
    """Raise `CorruptDataError` if a file of the model of `run` is missing or modified."""
    model_files = run.files[layout.MODEL_FILE], run.files[layout.TRAINING_AUDIO_FILE]
    for blob in (*run.model_parts, *model_files):
        read_blob(store.url, blob)


def import_model(store: Store, export: ExportedModel) -> RunRecord:
    """Copy `export` into `store`, and return its run. The caller holds a lease against `gc`.

    The record is written last, so an interrupted import leaves only files that `gc` removes.
    """
    if earlier_run := find_imported_run(store, export):
        return earlier_run
    card = export.card
    if store.runs.get_last_promotion_number(export.name):
        raise InputError(
            f"{card.run} would be imported as {export.name!r}, which is an alias in {store.url}."
        )
    model_parts = [
        write_blob(store.url, _get_blob_path(blob), read_blob(export.directory, blob))
        for blob in card.parts.list_blobs()
    ]
    clip_count = len(read_training_audio(export.directory, card).keys)
    while True:
        run_number = store.runs.get_last_number(export.name) + 1
        reference = f"{export.name}@{run_number}"
        directory = f"{layout.RESULTS_DIRECTORY}/{uuid.uuid4().hex}"
        run = RunRecord(
            name=export.name,
            number=run_number,
            created=datetime.now(UTC),
            scope="all",
            data=export.reference,
            recipe=_build_recipe(export),
            signature=export.signature,
            versions={"asc-pipeline": version("asc-pipeline")},
            tables={},
            artifacts=[blob.path for blob in model_parts],
            files=_write_model_files(store, export, directory, reference),
            model_parts=model_parts,
            result=Result(
                name=export.name,
                run=reference,
                clips=clip_count,
                task=card.parts.task,
                classes=list(card.parts.classes),
                skipped=[],
                work={},
                model=f"{store.url}/{directory}",
                notes=[describe_import(export, reference)],
            ),
        )
        if store.runs.add_run(run):
            return run
        if concurrent_run := find_imported_run(store, export):
            return concurrent_run


def describe_import(export: ExportedModel, reference: str) -> Diagnostic:
    """Return the note that links the run `reference` to the run that was exported."""
    return Diagnostic(
        "imported-model",
        f"{reference} is a copy of the model {export.card.run} in {export.reference}.",
        run=reference,
        original_run=export.card.run,
    )


def _get_blob_path(blob: Blob) -> str:
    """Return a store path by content, so that imports share a frozen network's weights."""
    return f"{IMPORTED_BLOB_DIRECTORY}/{blob.digest}.{blob.digest}.safetensors"


def _build_recipe(export: ExportedModel) -> Recipe:
    """Return the recipe that uses the export's networks. An export omits its training recipe."""
    fields = build_extractor_recipe(encode_record(export.card))
    for branch in fields["branches"].values():
        branch["network"]["model"] = export.reference
    return Recipe.model_validate(fields)


def _write_model_files(
    store: Store, export: ExportedModel, directory: str, reference: str
) -> dict[str, Blob]:
    """Write the card and the training audio to `directory`, and return `RunRecord.files`."""

    def write_file(file_key: str, content: bytes) -> Blob:
        return write_blob(store.url, f"{directory}/{layout.RESULT_FILENAMES[file_key]}", content)

    card = export.card
    training_blob = write_file(
        layout.TRAINING_AUDIO_FILE, read_blob(export.directory, card.training_audio)
    )
    stored_card = card.model_copy(
        update={
            "format": FORMAT_VERSION,
            "run": reference,
            "parts": card.parts.with_blob_paths(lambda blob: f"../../{_get_blob_path(blob)}"),
            "training_audio": training_blob.model_copy(
                update={"path": urls.get_name(training_blob.path)}
            ),
        }
    )
    return {
        layout.TRAINING_AUDIO_FILE: training_blob,
        layout.MODEL_FILE: write_file(layout.MODEL_FILE, encode_record(stored_card)),
    }
