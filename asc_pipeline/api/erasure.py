"""Erase what was derived from recordings."""

from collections.abc import Iterable

from asc_pipeline.analysis.erasure.purge import purge_recordings
from asc_pipeline.errors import InputError
from asc_pipeline.execution.progress import Progress
from asc_pipeline.schemas.purges import PurgeResult
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.filesystem.urls import PathOrUrl
from asc_pipeline.storage.store import Store


def purge_audio(
    audio: PathOrUrl | Iterable[PathOrUrl],
    *,
    yes: bool = False,
    batch: PathOrUrl | Iterable[PathOrUrl] = (),
    store: PathOrUrl | Store | None = None,
    progress: bool = True,
) -> PurgeResult:
    """Erase recordings from a store, its batch directories and the local cache.

    Their duplicates and converted copies are erased too. The audio files and the weights of models
    are never modified. It waits for running jobs; after a kill, the same call finishes the purge.

    Args:
        audio: Paths or URLs of recordings or of their directories, which need not exist any more.
        yes: Erase. By default, only report what would be erased.
        batch: Batch directories to purge besides those that the store has a record of.
        store: By default `ASC_STORE`, or else `./asc-store`.
        progress: Show progress on stderr.

    Raises:
        InputError: An item of `audio` has no audio and nothing lists it, or an item of `batch` is
            not a batch directory. Nothing has then been erased.
    """
    if not (locations := urls.to_url_list(audio)):
        raise InputError("Expected at least one recording in audio, got none.")
    return purge_recordings(
        locations,
        Store(store).require_existing(),
        list(map(urls.normalize_url, urls.to_url_list(batch))),
        Progress(show=progress),
        dry_run=not yes,
    )
