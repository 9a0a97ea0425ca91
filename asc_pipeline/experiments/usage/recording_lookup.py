"""Identify recordings by path, even if their files are gone, with all their duplicates."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from itertools import batched
from pathlib import PurePosixPath
from typing import NamedTuple

from asc_pipeline.audio.fingerprint_search import FingerprintSearch, is_fingerprint
from asc_pipeline.datasets.loaders.listing import filter_audio_files, list_files
from asc_pipeline.datasets.recording_identity import compute_identity
from asc_pipeline.errors import CorruptDataError, InputError
from asc_pipeline.experiments.store_history import StoreHistory
from asc_pipeline.experiments.usage.batch_usage import iterate_batch_recordings
from asc_pipeline.experiments.usage.run_usage import (
    RunPathResolver,
    get_content_hash,
    iterate_run_clips,
    read_run_training_audio,
    strip_parent_components,
)
from asc_pipeline.extraction.hashing import hash_file
from asc_pipeline.formatting import format_names
from asc_pipeline.schemas.clips import FileInfo
from asc_pipeline.storage import layout
from asc_pipeline.storage.compaction import read_coordinate_files
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.shard_metadata import read_patch_coordinates
from asc_pipeline.storage.store import Store

FINGERPRINTS_PER_SEARCH = 50_000  # Bounds the memory of a search at about 64 MB.
MAX_DECODED_FILE_COUNT = 1_000


class RecordingSet(NamedTuple):
    """Some recordings, with their duplicates in any format.

    Attributes:
        content_hashes: Of every version of the files, and of their duplicates.
        urls: Where any of them is or was listed, without credentials.
        uncompared_count: The number of other files that have no acoustic fingerprint, and that
            may therefore be unrecognised converted copies.
        similar_urls: Other files whose name differs from one of theirs only in its suffix.
    """

    content_hashes: frozenset[str]
    urls: frozenset[str]
    uncompared_count: int = 0
    similar_urls: tuple[str, ...] = ()


NO_RECORDINGS = RecordingSet(frozenset(), frozenset())


def find_recordings(
    audio: Sequence[str],
    store: Store,
    batch_directories: Sequence[str] = (),
    *,
    known: RecordingSet = NO_RECORDINGS,
    earlier_versions: bool = True,
) -> RecordingSet:
    """Return the recordings that are or were at `audio`, and their duplicates. Writes nothing.

    Args:
        audio: Paths or URLs of files or directories, which need not exist any more.
        store: The store whose manifests, shards and acoustic fingerprints are searched.
        batch_directories: Batch directories that are searched too.
        known: The result of an earlier call, which the new result includes.
        earlier_versions: Whether a file that exists also denotes what its path held before.

    Raises:
        InputError: An item of `audio` has no audio, and nothing lists it.
    """
    catalog = _Catalog(store, batch_directories)
    content_hashes, recording_urls = set(known.content_hashes), set(known.urls)
    for location in audio:
        if not location.strip():
            raise InputError("Expected the path of a recording, got an empty string.")
        hashes_by_url = catalog.match_location(urls.normalize_url(location), earlier_versions)
        if not hashes_by_url and not _select_urls(urls.normalize_url(location), known.urls):
            raise InputError(catalog.describe_unknown_location(location))
        recording_urls.update(hashes_by_url)
        content_hashes.update(*hashes_by_url.values())
    uncompared_count = catalog.compute_missing_fingerprints(content_hashes, recording_urls)
    content_hashes |= _find_converted_copies(content_hashes, catalog.fingerprints)
    recording_urls |= {
        url for url, hashes in catalog.hashes_by_url.items() if hashes & content_hashes
    }
    names = set(map(urls.get_name, recording_urls))
    stems = {name.rpartition(".")[0] for name in names} - {""}
    similar_urls = sorted(
        url
        for url in catalog.hashes_by_url
        if (name := url.rpartition("/")[2]) not in names and name.rpartition(".")[0] in stems
    )
    return RecordingSet(
        frozenset(content_hashes), frozenset(recording_urls), uncompared_count, tuple(similar_urls)
    )


def resolve_links(url: str) -> str:
    """Return a local path without symbolic links, or a remote URL unchanged."""
    return urls.normalize_url(os.path.realpath(url)) if urls.is_local(url) else url


class _Catalog:
    """The content hashes at each URL, and the acoustic fingerprints, that have been recorded."""

    def __init__(self, store: Store, batch_directories: Sequence[str]) -> None:
        self.hashes_by_url: dict[str, set[str]] = defaultdict(set)
        self.fingerprints = dict(StoreHistory(store).fingerprints)  # By content hash
        self._resolvers: dict[tuple[str, ...], RunPathResolver] = {}  # By their roots
        self._add_runs(store)
        for directory in batch_directories:
            for recording in iterate_batch_recordings(directory):
                self.hashes_by_url[recording.url] |= {recording.content_hash} - {""}
                if recording.acoustic_fingerprint:
                    self.fingerprints[recording.content_hash] = recording.acoustic_fingerprint
        self._unlisted_hashes_by_path: dict[str, set[str]] = defaultdict(set)
        self._unlisted_hashes_by_url: dict[str, set[str]] = defaultdict(set)
        listed_hashes = set[str]().union(*self.hashes_by_url.values())
        for path, content_hash in _iterate_unlisted_rows(store, listed_hashes):
            self._unlisted_hashes_by_path[strip_parent_components(path)].add(content_hash)
            for resolver in self._resolvers.values():
                self._unlisted_hashes_by_url[resolver.resolve_path(path)].add(content_hash)

    def match_location(self, location_url: str, earlier_versions: bool) -> dict[str, set[str]]:
        """Return the past and present content hashes of each URL at or below `location_url`."""
        matches = {
            url: set(self.hashes_by_url[url])
            for url in _select_urls(location_url, self.hashes_by_url.keys())
        }
        for url in _select_urls(location_url, self._unlisted_hashes_by_url.keys()):
            matches.setdefault(url, set()).update(self._unlisted_hashes_by_url[url])
        file = objects.resolve_file(location_url)
        files = [file] if file else filter_audio_files(list_files(location_url))[0].values()
        file_hashes = objects.map_concurrently(self._identify_file, files, storage_url=location_url)
        current_hashes = {
            urls.redact_url(listed_file.url): {content_hash}
            for listed_file, content_hash in zip(files, file_hashes, strict=True)
        }
        for url, content_hashes in current_hashes.items():
            matches.setdefault(url, set()).update(content_hashes)
        # No remaining run may have the root of a shard's path, so each suffix is compared too.
        for url in {urls.redact_url(location_url), *matches}:
            components = url.split("/")
            for start in range(len(components)):
                if hashes := self._unlisted_hashes_by_path.get("/".join(components[start:])):
                    matches.setdefault(url, set()).update(hashes)
        return matches if earlier_versions else matches | current_hashes

    def compute_missing_fingerprints(self, content_hashes: Set[str], known_urls: Set[str]) -> int:
        """Decode the listed files that have no fingerprint, and return how many were omitted.

        Above `MAX_DECODED_FILE_COUNT`, only those with a hash in `content_hashes` or with the
        stem of one of `known_urls` are decoded.
        """
        pending_urls = [
            url
            for url, hashes in self.hashes_by_url.items()
            if any(content_hash not in self.fingerprints for content_hash in hashes)
        ]
        stems = {PurePosixPath(url).stem for url in known_urls}
        selected_urls = [
            url
            for url in pending_urls
            if len(pending_urls) <= MAX_DECODED_FILE_COUNT
            or PurePosixPath(url).stem in stems
            or self.hashes_by_url[url] & content_hashes
        ]
        files = list(objects.stat_files(selected_urls).values())
        storage_url = files[0].url if files else ""
        for identity in objects.map_concurrently(compute_identity, files, storage_url=storage_url):
            self.fingerprints.setdefault(identity.content, identity.fingerprint)
        return len(pending_urls) - len(selected_urls)

    def describe_unknown_location(self, location: str) -> str:
        """Return the error message for `location`, with the listed URLs of the same file name."""
        name = urls.get_name(location)
        similar_urls = sorted(url for url in self.hashes_by_url if url.endswith(f"/{name}"))
        hint = f" Listed with that name: {format_names(similar_urls)}." if similar_urls else ""
        return (
            f"There is no audio at {urls.redact_url(urls.normalize_url(location))}, and no run or "
            f"batch directory lists it. It was never used, or is already purged.{hint}"
        )

    def _add_runs(self, store: Store) -> None:
        for run in store.runs.list_runs():
            resolver = RunPathResolver(store, run)
            self._resolvers[*resolver.roots] = resolver
            for path, content_hash in set(iterate_run_clips(store, run)):
                self.hashes_by_url[resolver.resolve_path(path)].add(content_hash)
            for skipped in run.result.skipped:
                if skipped.path:
                    self.hashes_by_url.setdefault(resolver.resolve_path(skipped.path), set())
            if training_audio := read_run_training_audio(store, run):
                self.fingerprints |= training_audio.acoustic_fingerprints or {}

    def _identify_file(self, file: FileInfo) -> str:
        """Return the content hash of `file`, and add its acoustic fingerprint."""
        scan_result = hash_file(file)
        if problem := scan_result.changed.get(file):
            raise InputError(f"Cannot read {urls.redact_url(file.url)}: {problem}.")
        content_hash = scan_result.hashes[file]
        if content_hash not in self.fingerprints:
            self.fingerprints[content_hash] = compute_identity(file, content_hash).fingerprint
        return content_hash


def _select_urls(location_url: str, candidate_urls: Set[str]) -> list[str]:
    """Return those of `candidate_urls` that are at or below `location_url`, or its link target."""
    roots = {urls.redact_url(url) for url in (location_url, resolve_links(location_url))}
    prefixes = tuple(f"{root}/" for root in roots)
    return [url for url in candidate_urls if url in roots or url.startswith(prefixes)]


def _iterate_unlisted_rows(store: Store, listed_hashes: Set[str]) -> Iterator[tuple[str, str]]:
    """Yield the path and content hash of each shard row whose hash is not in `listed_hashes`.

    Killed runs leave such rows, and so does `gc` in a shard that other clips still need.
    """
    reader_store = Store(store.url)  # A store that is not open for writing writes no index.
    for table_key in objects.list_names(f"{store.url}/{layout.TABLES_DIRECTORY}"):
        table = reader_store.get_table(table_key)
        for name, record in table.list_shards().items():
            if all(get_content_hash(key) in listed_hashes for key in record.keys):
                continue
            with suppress(CorruptDataError):
                if files := read_coordinate_files(table.get_shard(name, record.shape), record):
                    paths = read_patch_coordinates(files)["path"]
                    for key, offset in zip(record.keys, record.offsets, strict=True):
                        if paths[offset] and get_content_hash(key) not in listed_hashes:
                            yield paths[offset], get_content_hash(key)


def _find_converted_copies(content_hashes: Set[str], fingerprints: Mapping[str, str]) -> set[str]:
    """Return the hashes that a chain of matching fingerprints connects to `content_hashes`."""
    candidates = [item for item in fingerprints.items() if is_fingerprint(item[1])]
    found_hashes, new_hashes = set[str](), set(content_hashes)
    while queries := {fingerprint for key, fingerprint in candidates if key in new_hashes}:
        found_hashes |= new_hashes
        new_hashes = set()
        for batch in batched(candidates, FINGERPRINTS_PER_SEARCH, strict=False):
            search = FingerprintSearch([fingerprint for _, fingerprint in batch])
            new_hashes |= {batch[i][0] for query in queries for i in search.find_duplicates(query)}
        new_hashes -= found_hashes
    return found_hashes
