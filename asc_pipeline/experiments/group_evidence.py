"""Supply group inference with the durations, timestamps and background spectra in the store."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from asc_pipeline.datasets.recording_metadata.header import read_start_time
from asc_pipeline.datasets.splits.group_inference import GroupEvidence
from asc_pipeline.experiments.run_inputs import RunInputs
from asc_pipeline.extraction.background import BackgroundEmbedder, read_background_spectra
from asc_pipeline.extraction.embedders import SignalStatisticsEmbedder
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.records import MetadataCacheRecord
from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.record_log import RecordLog
from asc_pipeline.storage.store import Store

TIMESTAMP_VERSION = 1  # Increment it when `read_start_time` gives another result for the same file.


def get_background_embedder(inputs: RunInputs) -> BackgroundEmbedder | None:
    """Return the embedder of background spectra, if the run makes folds that can use them."""
    if not inputs.infers_groups or any(clip.tested_in for clip in inputs.dataset.clips):
        return None
    return BackgroundEmbedder.from_audio_config(inputs.recipe.audio)


def load_group_evidence(store: Store, inputs: RunInputs, clips: Sequence[Clip]) -> GroupEvidence:
    """Return the evidence for hashed `clips`. In a plan, clips without rows have only names."""
    statistics_key = SignalStatisticsEmbedder.from_audio_config(inputs.recipe.audio).key
    clip_locations = store.get_table(statistics_key).locations
    clip_seconds = {
        clip.key: clip_locations[clip.key].segments[-1].end
        for clip in clips
        if clip.key in clip_locations
    }
    embedder = get_background_embedder(inputs)
    return GroupEvidence(
        clip_seconds,
        partial(_read_timestamps, store, {}),
        lambda clip_keys: (
            read_background_spectra(store.get_table(embedder.key), clip_keys) if embedder else {}
        ),
    )


def _read_timestamps(
    store: Store, cache: dict[str, str], clips: Sequence[Clip]
) -> dict[str, datetime | None]:
    """Return the timestamp in each file's metadata, by content hash.

    `cache` is loaded from the store on first use, and new entries are added to both. Its values
    are in ISO 8601 format, or empty for a file that has no timestamp.
    """
    record_log = RecordLog(f"{store.url}/memos/recordings", MetadataCacheRecord)
    if clips and not cache and store.exists:
        for record in record_log.read_records(merge=store.writable).values():
            cache |= record.entries
    cache_keys = {
        clip.content_hash: f"{clip.content_hash}@timestamp{TIMESTAMP_VERSION}" for clip in clips
    }
    uncached_files = {
        cache_keys[clip.content_hash]: clip.file
        for clip in clips
        if cache_keys[clip.content_hash] not in cache
    }
    if uncached_files:
        timestamps = objects.map_concurrently(
            read_start_time, list(uncached_files.values()), storage_url=clips[0].file.url
        )
        new_entries = {
            cache_key: timestamp.isoformat() if timestamp else ""
            for cache_key, timestamp in zip(uncached_files, timestamps, strict=True)
        }
        cache |= new_entries
        if store.writable:
            record_log.add_record(MetadataCacheRecord.model_construct(entries=new_entries))
    return {
        content_hash: datetime.fromisoformat(cache[cache_key]) if cache[cache_key] else None
        for content_hash, cache_key in cache_keys.items()
    }
