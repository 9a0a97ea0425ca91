"""Find the files that now hold the bytes that a run's clips were read from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate

from asc_pipeline.datasets.loaders.listing import has_audio_suffix, list_files
from asc_pipeline.errors import StorageError
from asc_pipeline.execution.jobs import Executor
from asc_pipeline.experiments.lineage.recording_locations import list_known_urls
from asc_pipeline.experiments.usage.run_usage import RunPathResolver
from asc_pipeline.extraction.file_metadata_cache import load_file_metadata
from asc_pipeline.extraction.hashing import hash_files
from asc_pipeline.schemas.clips import Clip, FileInfo
from asc_pipeline.schemas.records import RunRecord
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.store import Store

# Limits the unknown files that are hashed in case they are renamed clips. A data set's directory
# may also hold an archive.
MAX_SEARCH_BYTES = 2e9


class FileSearch:
    """Searches for the files of `run`'s clips. A file matches only if its content hash does.

    Args:
        store: The store of `run`, whose cached hashes avoid reading unchanged files.
        run: The run that the clips belong to.
        executor: Hashes the other files.
        audio_root: A further directory to search, if the audio has moved.
    """

    def __init__(
        self, store: Store, run: RunRecord, executor: Executor, audio_root: str | None
    ) -> None:
        self._store, self._run, self._executor, self._audio_root = store, run, executor, audio_root
        self._files_by_url: dict[str, FileInfo] = {}
        self._hashes: dict[FileInfo, str] = {}
        self._files_by_hash: dict[str, FileInfo] = {}

    def find_files(self, clips: Sequence[Clip]) -> list[FileInfo | None]:
        """Return a file with each clip's content hash, or None if none is found."""
        for candidate_files in self._iterate_candidates(clips):
            self._hash_files(candidate_files)
            if not self._list_missing_clips(clips):
                break
        return list(map(self._select_file, clips))

    def has_file_at(self, clip: Clip) -> bool:
        """Return whether `find_files` met any file at the recorded location of `clip`."""
        return any(url in self._files_by_url for url in self._list_expected_urls(clip))

    def _iterate_candidates(self, clips: Sequence[Clip]) -> Iterator[Iterable[FileInfo]]:
        """Yield sets of files that may hold the clips that are still missing, cheapest first."""
        # A failure here is an error: storage that is unreachable does not mean that clips are gone.
        yield objects.stat_files(self._list_expected_urls(clip)[0] for clip in clips).values()
        roots = [*filter(None, [self._audio_root]), *RunPathResolver(self._store, self._run).roots]
        yield _stat_reachable_files(
            url
            for clip in self._list_missing_clips(clips)
            for url in (clip.file.url, *(urls.join_url(root, clip.path) for root in roots))
        )
        missing_hashes = {clip.content_hash for clip in self._list_missing_clips(clips)}
        yield _stat_reachable_files(list_known_urls(self._store, missing_hashes))

        listed_files: list[FileInfo] = []
        for root in roots:
            with suppress(StorageError):
                listed_files += [f for p, f in list_files(root).items() if has_audio_suffix(p)]
        missing_names = {urls.get_name(clip.path) for clip in self._list_missing_clips(clips)}
        cached_hashes = load_file_metadata(listed_files, self._store).hashes
        yield (
            file
            for file in listed_files
            if cached_hashes.get(file) in missing_hashes or urls.get_name(file.url) in missing_names
        )
        unknown_files = [
            f for f in listed_files if f not in cached_hashes and f not in self._hashes
        ]
        unknown_files.sort(key=lambda file: file.size)
        total_sizes = accumulate(file.size for file in unknown_files)
        yield (
            file
            for file, total_size in zip(unknown_files, total_sizes, strict=True)
            if total_size <= MAX_SEARCH_BYTES
        )

    def _list_expected_urls(self, clip: Clip) -> list[str]:
        if not self._audio_root:
            return [clip.file.url]
        return [urls.join_url(self._audio_root, clip.path), clip.file.url]

    def _list_missing_clips(self, clips: Sequence[Clip]) -> list[Clip]:
        return [clip for clip in clips if clip.content_hash not in self._files_by_hash]

    def _select_file(self, clip: Clip) -> FileInfo | None:
        """Return the file at the clip's own location if it matches, and else any that does."""
        for url in self._list_expected_urls(clip):
            file = self._files_by_url.get(url)
            if file and self._hashes.get(file) == clip.content_hash:
                return file
        return self._files_by_hash.get(clip.content_hash)

    def _hash_files(self, files: Iterable[FileInfo]) -> None:
        new_files = [file for file in files if file not in self._hashes]
        if not new_files:
            return
        hashes = load_file_metadata(new_files, self._store).hashes
        uncached_files = (file for file in new_files if file not in hashes)
        self._hashes |= hashes | hash_files(uncached_files, None, self._executor).hashes
        for file in new_files:
            self._files_by_url[file.url] = file
            if content_hash := self._hashes.get(file):
                self._files_by_hash.setdefault(content_hash, file)


def _stat_reachable_files(file_urls: Iterable[str]) -> list[FileInfo]:
    """Return the files that exist, ignoring any bucket or disk that cannot be accessed."""
    urls_by_location = defaultdict(list)
    for url in file_urls:
        urls_by_location[tuple(url.split("/")[:3])].append(url)
    files: list[FileInfo] = []
    for location_urls in urls_by_location.values():
        with suppress(StorageError):
            files += objects.stat_files(location_urls).values()
    return files
