"""Identifies recordings by their bytes and their audio, wherever their files are stored."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import xxhash

from asc_pipeline.datasets.corrections.decisions import Decision
from asc_pipeline.errors import FileChangedError, UnreadableAudioError
from asc_pipeline.schemas.clips import FileInfo
from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.filesystem.cache import open_local_copy


class Identity(NamedTuple):
    """Both fields are empty if the file cannot be read."""

    content: str = ""  # The hash of the file's bytes
    fingerprint: str = ""  # The acoustic signature; empty for silence


class RecordingHistory:
    """What earlier runs recorded about files. This base class, which has no store, is empty."""

    def load_identities(self, files: Sequence[FileInfo]) -> Mapping[FileInfo, Identity]:
        """Return the cached identities of those of `files` that have one."""
        return {}

    def migrate_decisions(self, decisions: Sequence[Decision]) -> Sequence[Decision]:
        """Return `decisions`, with the identity and group that release 0.2.0 did not write."""
        return decisions

    def find_urls(self, identities: Iterable[Identity]) -> Mapping[Identity, Sequence[str]]:
        """Return the URLs at which each of `identities` has been listed."""
        return {}


class IdentityCache:
    """Computes each file's identity at most once, and only if `history` lacks it."""

    def __init__(self, history: RecordingHistory) -> None:
        self.history, self._identities = history, dict[FileInfo, Identity]()

    def identify_files(self, files: Iterable[FileInfo]) -> dict[FileInfo, Identity]:
        """Return the identity of each of `files`."""
        unique_files = list(dict.fromkeys(files))
        if new_files := [file for file in unique_files if file not in self._identities]:
            self._identities |= self.history.load_identities(new_files)
        if new_files := [file for file in new_files if file not in self._identities]:
            identities = objects.map_concurrently(
                compute_identity, new_files, storage_url=new_files[0].url
            )
            self._identities.update(zip(new_files, identities, strict=True))
        return {file: self._identities[file] for file in unique_files}


def compute_identity(file: FileInfo, content: str = "") -> Identity:
    """Decode an excerpt of `file`, and hash it unless its hash is given as `content`."""
    from asc_pipeline.audio.decoding.decoder import open_recording
    from asc_pipeline.audio.metadata import extract_audio_metadata

    try:
        with (
            open_local_copy(file) as path,
            open_recording(path) as sound,
            path.open("rb") as stream,
        ):
            content = content or hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()
            return Identity(content, extract_audio_metadata(sound).acoustic_fingerprint or "")
    except UnreadableAudioError, FileChangedError, OSError:
        return Identity(content)
