"""The deep features of a batch's recordings, kept in the model's store for the next model."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from asc_pipeline.execution.jobs import Executor
from asc_pipeline.extraction.materialization import (
    find_pending_clips,
    materialize_tables,
    resolve_dataset,
)
from asc_pipeline.extraction.session import open_session
from asc_pipeline.extraction.sketch import Sketch
from asc_pipeline.inference.model import Model
from asc_pipeline.inference.timelines import ClipSource, find_stored_features
from asc_pipeline.schemas.clips import Clip, Dataset
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.records import BatchRecord
from asc_pipeline.storage.checksummed_io import encode_record, read_record_if_valid
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.store import Store


class EmbeddingCache:
    """A model's stored deep features. It stores nothing if `store` is None or read-only."""

    def __init__(self, model: Model, store: Store | None, executor: Executor) -> None:
        self.model, self.store, self.executor = model, store, executor
        self.diagnostics: list[Diagnostic] = []

    def get_sources(self, clips: Sequence[Clip]) -> list[ClipSource]:
        """Return each clip with its stored deep features, and compute those that are missing.

        A clip that already has a content hash is only looked up: its file may be gone.
        """
        listed_sources = iter(self._embed_clips([clip for clip in clips if not clip.content_hash]))
        return [
            self.find_source(clip) if clip.content_hash else next(listed_sources) for clip in clips
        ]

    def find_source(self, clip: Clip) -> ClipSource:
        """Return the clip with the deep features of its content hash, if the store has them all."""
        if self.store and self.store.exists:
            table_locations = [
                self.store.get_table(key).locations for key in self.model.stream.outputs
            ]
            for is_repaired in (True, False):
                key = clip.with_content_hash(clip.content_hash, is_repaired).key
                if all(key in table for table in table_locations):
                    return ClipSource(clip, tuple(table[key] for table in table_locations))
        return ClipSource(clip)

    def register_directory(self, directory: str, runs_by_content: Mapping[str, str]) -> None:
        """Record which deep features and models `gc` must keep for `directory`."""
        if not self.store or not self.store.writable:
            return
        host = platform.node() if urls.is_local(directory) else ""
        record_url = (
            f"{self.store.url}/batches/{compute_digest([urls.redact_url(directory), host])}.json"
        )
        sketch = Sketch.from_embedders(self.model.embedders.values())
        record = BatchRecord(
            directory=urls.redact_url(directory),
            host=host,
            runs=sorted({self.model.run, *runs_by_content.values()}),
            tables=[*self.model.stream.outputs, sketch.key],
            content_hashes=sorted(runs_by_content),
        )
        if record != read_record_if_valid(record_url, BatchRecord):
            objects.write_bytes(record_url, encode_record(record), durable=True)

    def _embed_clips(self, clips: Sequence[Clip]) -> list[ClipSource]:
        if not self.store or not clips:
            return [ClipSource(clip) for clip in clips]
        resolved = resolve_dataset(Dataset("", clips), self.store, self.executor)
        table_definitions = list(self.model.stream.outputs.values())
        if self.store.writable and (
            pending_clips := find_pending_clips(resolved, table_definitions, self.store)
        ):
            # Acoustic fingerprints are computed only for files that must be decoded anyway.
            pending_keys = {clip.key for clip, _ in pending_clips}
            pending_subset = resolved.select_clips(pending_keys)._replace(needs_fingerprints=True)
            computed_subset = materialize_tables(
                pending_subset, table_definitions, self.store, self.executor, "Deep features"
            )[0]
            cached_clips = [clip for clip in resolved.dataset.clips if clip.key not in pending_keys]
            dataset = resolved.dataset.with_clips([*cached_clips, *computed_subset.dataset.clips])
            resolved = resolved._replace(
                dataset=dataset, audio_metadata=computed_subset.audio_metadata
            )
        return find_stored_features(self.model, clips, resolved, self.store)


@contextmanager
def open_embedding_cache(model: Model, executor: Executor) -> Iterator[EmbeddingCache]:
    """Open the model's store for writing if possible, and hold a lease that excludes `gc`."""
    if not model.store:
        yield EmbeddingCache(model, None, executor)
        return
    with open_session(model.store, executor, mode="auto") as session:
        cache = EmbeddingCache(model, session.store, executor)
        if session.read_only:
            cache.diagnostics.append(
                Diagnostic(
                    "read-only-store",
                    f"{session.store.url} cannot be written, so deep features are not kept. After "
                    "a retrain, --relabel will have to decode these recordings again.",
                    store=session.store.url,
                )
            )
        yield cache
