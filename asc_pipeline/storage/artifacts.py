"""Artifacts, which are the results of steps, and the checkpoints of unfinished training."""

import json
import re
import threading
import time
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from asc_pipeline.errors import StorageError
from asc_pipeline.schemas.keys import digest_bytes
from asc_pipeline.schemas.records import Artifact, Blob
from asc_pipeline.storage import layout
from asc_pipeline.storage.checksummed_io import (
    encode_record,
    read_blob,
    read_record_if_valid,
    write_blob,
)
from asc_pipeline.storage.filesystem import objects, urls

MAX_COMMIT_ATTEMPTS = 5

Arrays = dict[str, NDArray[Any]]


def encode_arrays(arrays: Mapping[str, NDArray[Any]], metadata: Mapping[str, Any]) -> bytes:
    """Encode `arrays` as safetensors, with `metadata` in the header so the digest covers it."""
    contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    return safetensors.numpy.save(
        contiguous, {layout.ARTIFACT_METADATA_KEY: json.dumps(metadata, sort_keys=True)}
    )


def load_arrays(root: str, blob: Blob) -> Arrays:
    """Read and verify the safetensors file `blob`."""
    return safetensors.numpy.load(read_blob(root, blob))


def get_record_path(stage: str, key: str) -> str:
    """Return the path of an artifact's record, relative to the store."""
    return f"{layout.ARTIFACTS_DIRECTORY}/{stage}/{key}.json"


class ArtifactRepository:
    """The artifacts of the store at `root`."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._artifacts_by_key: dict[str, Artifact] = {}
        self._file_sizes: dict[str, int] | None = None
        self._listing_lock = threading.Lock()

    def refresh(self) -> None:
        """Discard the cached listing and records."""
        self._file_sizes, self._artifacts_by_key = None, {}

    def find_listed(self, stage: str, key: str) -> Artifact | None:
        """Return the artifact if its record is valid and its blob is in the cached listing."""
        with self._listing_lock:  # One listing saves a request per absent record and per blob.
            if self._file_sizes is None:
                files = objects.find_files(f"{self.root}/{layout.ARTIFACTS_DIRECTORY}")
                self._file_sizes = {file.url: file.size for file in files}
            file_sizes = self._file_sizes
        record_url = self._get_record_url(stage, key)
        if key not in self._artifacts_by_key and record_url in file_sizes:
            artifact = read_record_if_valid(record_url, Artifact)
            if artifact and file_sizes.get(self._get_blob_url(artifact)) == artifact.blob.size:
                self._artifacts_by_key[key] = artifact
        return self._artifacts_by_key.get(key)

    def fetch_current(self, stage: str, key: str) -> Artifact | None:
        """Return the artifact as `find_listed` would, but bypassing the cached listing."""
        artifact = read_record_if_valid(self._get_record_url(stage, key), Artifact)
        if not artifact:
            return None
        blob_file = objects.stat_file(self._get_blob_url(artifact))
        return artifact if blob_file and blob_file.size == artifact.blob.size else None

    def add_to_listing(self, artifact: Artifact) -> None:
        """Make `find_listed` return an artifact that was committed after the listing."""
        self._artifacts_by_key[artifact.key] = artifact

    def commit(self, stage: str, key: str, arrays: Arrays, metadata: dict[str, Any]) -> Artifact:
        """Store a step's result and return it, or return another run's if that committed first."""
        blob_path = f"{layout.ARTIFACTS_DIRECTORY}/{stage}/{key}.{uuid.uuid4().hex}.safetensors"
        blob = write_blob(self.root, blob_path, encode_arrays(arrays, metadata))
        envelope = encode_record(Artifact(stage=stage, key=key, blob=blob, metadata=metadata))
        record_url = self._get_record_url(stage, key)
        for _ in range(MAX_COMMIT_ATTEMPTS):
            was_created = objects.create_if_absent(record_url, envelope)
            if committed := self.fetch_current(stage, key):
                if not was_created and committed.blob != blob:
                    objects.remove_file(f"{self.root}/{blob_path}")
                return committed
            objects.remove_file(record_url)  # It is corrupt, or its blob is missing.
        raise StorageError(f"Cannot commit {record_url}: it does not read back.")

    def _get_record_url(self, stage: str, key: str) -> str:
        return f"{self.root}/{get_record_path(stage, key)}"

    def _get_blob_url(self, artifact: Artifact) -> str:
        return f"{self.root}/{artifact.blob.path}"


class CheckpointRepository:
    """The checkpoints of one training step. A file's name holds its timestamp and its digest."""

    FILENAME_PATTERN = re.compile(r"\d+\.([0-9a-f]{32})\.safetensors")

    def __init__(self, root: str, key: str) -> None:
        self.url = f"{root}/{layout.CHECKPOINTS_DIRECTORY}/{key}"

    def save(self, arrays: Arrays, progress_json: str) -> None:
        """Write a checkpoint, and then remove the older ones."""
        progress_bytes = np.frombuffer(progress_json.encode(), np.uint8)
        content = encode_arrays(arrays | {layout.CHECKPOINT_PROGRESS_TENSOR: progress_bytes}, {})
        older_urls = self._list_urls()
        filename = f"{time.time_ns()}.{digest_bytes(content)}.safetensors"
        objects.write_bytes(f"{self.url}/{filename}", content)
        for url in older_urls:
            objects.remove_file(url)

    def load(self) -> tuple[Arrays, str] | None:
        """Return the arrays and progress of the newest valid checkpoint, or None."""
        for url in reversed(self._list_urls()):
            content = objects.read_bytes(url)
            if content and self.is_valid(url, content):
                arrays = safetensors.numpy.load(content)
                return arrays, arrays.pop(layout.CHECKPOINT_PROGRESS_TENSOR).tobytes().decode()
        return None

    def clear(self) -> None:
        """Remove all checkpoints."""
        for url in self._list_urls():
            objects.remove_file(url)

    @staticmethod
    def is_valid(url: str, content: bytes) -> bool:
        """Return whether `content` has the digest in the file name of `url`."""
        return digest_bytes(content) in urls.get_name(url)

    def _list_urls(self) -> list[str]:
        file_urls = (file.url for file in objects.find_files(self.url))
        return [url for url in file_urls if self.FILENAME_PATTERN.fullmatch(urls.get_name(url))]
