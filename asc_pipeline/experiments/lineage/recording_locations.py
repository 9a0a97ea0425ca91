"""Look up the URLs at which a store's runs and batch directories have listed some audio."""

from collections.abc import Set
from contextlib import suppress

from asc_pipeline.errors import AscError
from asc_pipeline.experiments.usage.batch_usage import iterate_batch_recordings, read_batch_records
from asc_pipeline.experiments.usage.run_usage import RunPathResolver, iterate_run_clips
from asc_pipeline.storage.store import Store


def list_known_urls(store: Store, content_hashes: Set[str]) -> list[str]:
    """Return candidate URLs for files with `content_hashes`. Unreadable records are skipped."""
    known_urls: list[str] = []
    for run in reversed(store.runs.list_runs(lambda message: None)):
        with suppress(AscError):
            if paths := [
                path for path, key in iterate_run_clips(store, run) if key in content_hashes
            ]:
                known_urls += map(RunPathResolver(store, run).resolve_path, paths)
    with suppress(AscError):
        for record in read_batch_records(store).values():
            if not content_hashes.isdisjoint(record.content_hashes):
                with suppress(AscError):
                    known_urls += [
                        recording.url
                        for recording in iterate_batch_recordings(record.directory)
                        if recording.content_hash in content_hashes
                    ]
    return list(dict.fromkeys(known_urls))
