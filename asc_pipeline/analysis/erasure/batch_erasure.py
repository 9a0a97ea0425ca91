"""Erase recordings from a batch directory. The caller must hold its lease."""

import json
import re

from asc_pipeline.analysis.erasure.redaction import Redactor
from asc_pipeline.analysis.erasure.run_erasure import encode_json
from asc_pipeline.experiments.usage.batch_usage import list_part_recordings
from asc_pipeline.experiments.usage.recording_lookup import RecordingSet
from asc_pipeline.inference.batch import parts
from asc_pipeline.storage.checksummed_io import add_checksum, decode_record
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.inventory import ID_PATTERN

TEMPORARY_NAME_PATTERN = re.compile(rf"\.asc-{ID_PATTERN}\.tmp")


def erase_from_batch(directory: str, recordings: RecordingSet) -> None:
    """Remove the rows and the state of `recordings`, and the files of killed writes."""
    parts.recover_interrupted_merge(directory)

    def erase_from_part(part_url: str) -> None:
        if any(
            recording.content_hash in recordings.content_hashes
            for recording in list_part_recordings(part_url)
        ):
            rows = parts.read_part(part_url, ["source", "content"]).to_pylist()
            keys = {
                (row["source"], row["content"])
                for row in rows
                if row["content"] in recordings.content_hashes
            }
            parts.replace_rows(part_url, keys, [])

    part_urls = [file.url for file in parts.list_parts(directory)]
    objects.map_concurrently(erase_from_part, part_urls, storage_url=directory)
    redactor = Redactor(recordings.urls, recordings.content_hashes)
    for file in objects.find_files(directory):
        name = urls.get_name(file.url)
        if TEMPORARY_NAME_PATTERN.fullmatch(name):
            objects.remove_file(file.url)
        elif file.url == f"{directory}/{name}" and re.fullmatch(r"\..+\.json", name):
            redact_record_file(file.url, redactor)


def redact_record_file(url: str, redactor: Redactor) -> None:
    """Rewrite the record at `url` without the recordings, or remove it if it is corrupt."""
    envelope = objects.read_bytes(url) or b""
    if body := decode_record(envelope):
        state = json.loads(body)
        if (new_state := redactor.redact_json(state)) != state:
            objects.write_bytes(url, add_checksum(encode_json(new_state)), durable=True)
    elif envelope.startswith(b'{"checksum"'):
        objects.remove_file(url)
