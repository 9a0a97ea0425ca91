"""Finds the file that holds each reviewed recording now: moved, copied or converted."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple

from asc_pipeline.datasets.corrections.decisions import Decision
from asc_pipeline.datasets.loaders.listing import AUDIO_SUFFIXES
from asc_pipeline.datasets.recording_identity import Identity, IdentityCache
from asc_pipeline.datasets.splits.training_overlap import group_duplicate_recordings
from asc_pipeline.errors import StorageError
from asc_pipeline.schemas.clips import Clip, FileInfo
from asc_pipeline.storage.filesystem import objects, urls

MISSING = "there is no such file"
REPLACED = "the file no longer holds the audio that was reviewed"
MAX_SIBLING_DIRECTORIES = 200  # Tried as the new name of a renamed directory


class Resolution(NamedTuple):
    """The files that hold a row's recording."""

    files: tuple[FileInfo, ...] = ()  # The data set's duplicates of it, or else one other file
    named_file: FileInfo | None = None  # The one that the row's path leads to
    problem: str = ""  # Why there are no files
    is_unverified: bool = False  # The file was found by its name alone.


def resolve_files(
    rows: Sequence[Decision], clips: Sequence[Clip], identity_cache: IdentityCache
) -> list[Resolution]:
    """Return a resolution for each of `rows`. A row's content hash overrides its path."""
    dataset_identities = identity_cache.identify_files(clip.file for clip in clips)
    named_files = _find_named_files(rows, clips)
    identities = dataset_identities | identity_cache.identify_files(filter(None, named_files))
    present_hashes = {identity.content for identity in identities.values()} - {""}
    unresolved_rows = {
        index: row
        for index, (row, file) in enumerate(zip(rows, named_files, strict=True))
        if row.content not in present_hashes and (row.content or not file)
    }
    candidates = _CandidateFinder(clips, identity_cache).find_candidates(unresolved_rows)
    identities |= identity_cache.identify_files(
        file for files in candidates.values() for file in files
    )
    fingerprints = {row.content: row.fingerprint for row in rows if row.content and row.fingerprint}
    canonical_hashes = group_duplicate_recordings(fingerprints | dict(identities.values()))

    def get_recording(file: FileInfo) -> str:
        content = identities[file].content
        return canonical_hashes.get(content, content) or file.url

    dataset_files, other_files = defaultdict(list), dict[str, FileInfo]()
    for file in identities:
        if file in dataset_identities:
            dataset_files[get_recording(file)].append(file)
        else:
            other_files.setdefault(get_recording(file), file)

    def resolve_row(index: int, row: Decision, named_file: FileInfo | None) -> Resolution:
        is_unverified = not row.content and not named_file
        if is_unverified and len(set(map(get_recording, candidates[index]))) == 1:
            named_file = candidates[index][0]
        recording = canonical_hashes.get(row.content, row.content) or (
            get_recording(named_file) if named_file else ""
        )
        if recording in dataset_files:
            return Resolution(tuple(dataset_files[recording]), named_file, "", is_unverified)
        if recording in other_files:
            return Resolution((other_files[recording],), named_file, "", is_unverified)
        return Resolution(problem=REPLACED if named_file else MISSING)

    return list(map(resolve_row, range(len(rows)), rows, named_files, strict=True))


def _find_named_files(rows: Sequence[Decision], clips: Sequence[Clip]) -> list[FileInfo | None]:
    """Look each path up in the data set, then beside its table, then in the working directory."""
    dataset_files = {clip.path: clip.file for clip in clips}
    files = [dataset_files.get(row.path) for row in rows]
    for directories in (
        [urls.get_parent(row.table_url) for row in rows],
        [urls.normalize_url(".")] * len(rows),
    ):
        row_urls = {
            index: urls.join_url(directories[index], row.path)
            for index, row in enumerate(rows)
            if not files[index]
        }
        existing_files = objects.stat_files(row_urls.values())
        for index, url in row_urls.items():
            files[index] = existing_files.get(url)
    files_by_signature = {clip.file.stat_signature: clip.file for clip in clips}

    def resolve_link(file: FileInfo | None) -> FileInfo | None:
        listed_file = files_by_signature.get(file.stat_signature) if file else None
        return (
            listed_file
            if file and listed_file and urls.is_same_location(listed_file.url, file.url)
            else file
        )

    return list(map(resolve_link, files))


class _CandidateFinder:
    """A finder of the files that a row's recording may have become. It reads no audio."""

    def __init__(self, clips: Sequence[Clip], identity_cache: IdentityCache) -> None:
        self._history, self._files_by_stem = identity_cache.history, defaultdict(list)
        for clip in clips:
            self._files_by_stem[_remove_suffix(clip.path.lstrip("./"))].append(clip.file)
        self._list_names: Callable[[str], dict[str, list[str]]] = cache(_list_names_by_stem)

    def find_candidates(self, rows: dict[int, Decision]) -> dict[int, list[FileInfo]]:
        """Return the candidates for each row. Only a row with a content hash gets unlikely ones."""
        identities = {
            Identity(row.content, row.fingerprint) for row in rows.values() if row.content
        }
        known_urls = self._history.find_urls(identities) if identities else {}
        list_urls = cache(lambda *key: list(self._list_urls(*key)))
        candidate_urls = {
            index: [
                *list_urls(row.path, row.table_url, bool(row.content)),
                *known_urls.get(Identity(row.content, row.fingerprint), ()),
            ]
            for index, row in rows.items()
        }
        files = objects.stat_files(url for row_urls in candidate_urls.values() for url in row_urls)
        return {
            index: self._find_in_dataset(row)
            or [files[url] for url in candidate_urls[index] if url in files]
            for index, row in rows.items()
        }

    def _find_in_dataset(self, row: Decision) -> list[FileInfo]:
        """Return the clips whose path, in any format, is the longest tail of the row's."""
        parts = _remove_suffix(row.path).split("/")
        first_indices = range(0 if row.content else len(parts) if row.is_dataset_clip else 1)
        tails = ("/".join(parts[first:]) for first in first_indices)
        return next((self._files_by_stem[t] for t in tails if t in self._files_by_stem), [])

    def _list_urls(self, path: str, table_url: str, is_verifiable: bool) -> Iterator[str]:
        table_directory = urls.get_parent(table_url)
        old_url = urls.join_url(table_directory, path)
        *parts, name = old_url.rpartition("://")[2].strip("/").split("/")
        roots = [table_directory]
        if is_verifiable:
            roots += self._list_roots(old_url, table_directory)
        # Recorders repeat their file names, so an unverified match must share a directory name.
        tails = ["/".join(parts[first:]) for first in range(len(parts) + is_verifiable)]
        directories = [f"{root}/{tail}".rstrip("/") for root in roots for tail in tails]
        for directory in dict.fromkeys([urls.get_parent(old_url), *directories]):
            for candidate in self._list_names(directory).get(_remove_suffix(name), ()):
                yield f"{directory}/{candidate}"

    def _list_roots(self, old_url: str, table_directory: str) -> list[str]:
        """Return the local directories that a moved or renamed directory is likely to be in."""
        ancestors = map(str, PurePosixPath(old_url).parents) if urls.is_local(old_url) else ()
        nearest = next(filter(self._list_names, ancestors), table_directory)
        roots = []
        for parent in filter(urls.is_local, {table_directory, urls.normalize_url("."), nearest}):
            directories = self._list_names(parent).get("", [])[:MAX_SIBLING_DIRECTORIES]
            roots += [parent, *(urls.join_url(parent, name) for name in directories)]
        return sorted(roots)


def _list_names_by_stem(directory: str) -> dict[str, list[str]]:
    """Return the audio files in `directory` by stem, and its other entries under the empty stem."""
    names = defaultdict(list)
    with suppress(StorageError):  # The directory is a guess, and may be unreadable.
        for name in objects.list_names(directory):
            names[_remove_suffix(name) if urls.get_suffix(name) in AUDIO_SUFFIXES else ""].append(
                name
            )
    return names


def _remove_suffix(path: str) -> str:
    return path[: len(path) - len(urls.get_suffix(path))]
