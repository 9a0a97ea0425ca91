"""Erase recordings from a run's record and files, while its model stays usable."""

import json
from collections.abc import Mapping
from typing import Any

from asc_pipeline.analysis.erasure.redaction import Redactor
from asc_pipeline.experiments.usage.recording_lookup import RecordingSet
from asc_pipeline.experiments.usage.run_usage import (
    RunPathResolver,
    get_content_hash,
    iterate_run_clips,
)
from asc_pipeline.schemas.keys import compute_digest, digest_bytes
from asc_pipeline.schemas.records import RunRecord
from asc_pipeline.storage import layout
from asc_pipeline.storage.checksummed_io import (
    add_checksum,
    decode_record,
    read_blob,
    read_record_body,
    write_blob,
)
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.manifests import decode_parquet, encode_parquet
from asc_pipeline.storage.store import Store

# The fields of a stored `Result` that may name a file. The others hold class names and numbers.
RESULT_TEXT_FIELDS = ("skipped", "notes", "diagnostics", "grouping")


class RunEraser:
    """The redacted record and files of one run. Creating it writes nothing.

    Attributes:
        redactor: For the names under which this run lists the recordings.
        is_affected: Whether the run mentions any of the recordings.
    """

    def __init__(self, store: Store, run: RunRecord, recordings: RecordingSet) -> None:
        self.store, self.run = store, run
        self.redactor = Redactor(_list_names(store, run, recordings), recordings.content_hashes)
        self._record_url = store.runs.get_record_url(run.name, run.number)
        # Editing the JSON preserves the fields that a newer release added.
        stored_fields = json.loads(read_record_body(self._record_url) or b"{}")
        self._fields = _redact_record(stored_fields, self.redactor)
        old_contents = {key: read_blob(store.url, blob) for key, blob in run.files.items()}
        self._contents = _redact_files(old_contents, self.redactor)
        self.is_affected = self._fields != stored_fields or self._contents != old_contents

    def rewrite_run(self, directory: str) -> None:
        """Store the redacted run in `directory`, which is relative to the store.

        Users keep a model's directory, so the run must end there. It first moves to a staging
        directory, so that its record always references valid files, even after a kill.
        """
        if get_run_directory(self.run) == directory:
            self._commit_files(get_staging_directory(directory))
        self._commit_files(directory)

    def _commit_files(self, directory: str) -> None:
        """Write the files and the record's backup to `directory`, and then the record."""
        files = {}
        for key, content in self._contents.items():
            path = f"{directory}/{urls.get_name(self.run.files[key].path)}"
            files[key] = write_blob(self.store.url, path, content).model_dump()
        fields = self._fields | {"files": files, "signature": ""}  # No later run is identical.
        if model_blob := self.run.files.get(layout.MODEL_FILE):
            digests = {*self.run.former_model_digests, model_blob.digest}
            fields["former_model_digests"] = sorted(digests)
        envelope = add_checksum(encode_json(fields))
        if files:
            backup_url = f"{self.store.url}/{directory}/{layout.RUN_BACKUP_FILENAME}"
            objects.write_bytes(backup_url, envelope, durable=True)
        objects.write_bytes(self._record_url, envelope, durable=True)


def get_run_directory(run: RunRecord) -> str:
    """Return the directory of the files of `run`, relative to the store; empty if it has none."""
    return next((urls.get_parent(blob.path) for blob in run.files.values()), "")


def get_staging_directory(directory: str) -> str:
    """Return where a run is stored while its files in `directory` are being replaced."""
    return f"{layout.RESULTS_DIRECTORY}/{compute_digest(['purge', directory])}"


def encode_json(value: object) -> bytes:
    """Encode `value` as compact UTF-8 JSON, as pydantic does."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def _list_names(store: Store, run: RunRecord, recordings: RecordingSet) -> set[str]:
    """Return the URLs of `recordings`, and the relative paths that denote them in `run`."""
    resolver, names = RunPathResolver(store, run), set(recordings.urls)
    clips = set(iterate_run_clips(store, run))
    names |= {path for path, content_hash in clips if content_hash in recordings.content_hashes}
    skipped_paths = {skipped.path for skipped in run.result.skipped}
    names |= {path for path in skipped_paths if resolver.resolve_path(path) in recordings.urls}
    # A note may name a file that is neither a clip nor skipped.
    names |= {url.removeprefix(f"{root}/") for root in resolver.roots for url in recordings.urls}
    return names - {
        path for path, content_hash in clips if content_hash not in recordings.content_hashes
    }


def _redact_record(fields: Mapping[str, Any], redactor: Redactor) -> dict[str, Any]:
    """Return the JSON of a `RunRecord` without the recordings. Its scores are unchanged."""
    result = dict(fields["result"])
    result |= {
        name: redactor.redact_json(result[name]) for name in RESULT_TEXT_FIELDS if name in result
    }
    if (scores := result.get("scores")) and scores.get("by"):
        result["scores"] = scores | {"by": redactor.redact_json(scores["by"])}
    return {**fields, "result": result, "data": redactor.redact_text(fields["data"])}


def _redact_files(contents: Mapping[str, bytes], redactor: Redactor) -> dict[str, bytes]:
    """Return a run's files, by key, without the recordings. Unaffected ones keep their bytes."""
    new_contents = dict(contents)
    erased_groups: set[str] = set()
    for key in (layout.PREDICTIONS_FILE, layout.MANIFEST_FILE):  # The latter has every group.
        if key in contents:
            new_contents[key], erased_groups = _redact_table(contents[key], redactor)
    if layout.REPORT_FILE in contents:
        report = contents[layout.REPORT_FILE].decode()
        new_contents[layout.REPORT_FILE] = redactor.redact_html(report).encode()
    for key in contents.keys() & {layout.LABEL_ISSUES_FILE, layout.TRAINING_AUDIO_FILE}:
        document = json.loads(contents[key])
        new_document = redactor.redact_json(document)
        for audio in (new_document, new_document.get("held_out") or {}):
            if "groups" in audio:
                audio["groups"] = [group for group in audio["groups"] if group not in erased_groups]
        if new_document != document:
            new_contents[key] = encode_json(new_document)
    training_audio = new_contents.get(layout.TRAINING_AUDIO_FILE, b"")
    is_card_stale = training_audio != contents.get(layout.TRAINING_AUDIO_FILE, b"")
    if is_card_stale and layout.MODEL_FILE in contents:
        card = json.loads(decode_record(contents[layout.MODEL_FILE]) or b"")
        card["seen"] |= {"digest": digest_bytes(training_audio), "size": len(training_audio)}
        new_contents[layout.MODEL_FILE] = add_checksum(encode_json(card))
    return new_contents


def _redact_table(content: bytes, redactor: Redactor) -> tuple[bytes, set[str]]:
    """Return a Parquet table without the recordings' rows, and the groups that only those had."""
    import pyarrow

    table = decode_parquet(content)
    is_retained = [
        get_content_hash(key) not in redactor.content_hashes for key in table["key"].to_pylist()
    ]
    if all(is_retained):
        return content, set()
    retained_table = table.filter(is_retained)
    groups = retained_table["group"].to_pylist()
    # An inferred group may be named after one of its files.
    new_groups = {group: group and redactor.redact_text(group) for group in set(groups)}
    retained_table = retained_table.set_column(
        table.column_names.index("group"),
        table.field("group"),
        pyarrow.array([new_groups[group] for group in groups], table["group"].type),
    )
    return encode_parquet(retained_table), set(table["group"].to_pylist()) - set(groups)
