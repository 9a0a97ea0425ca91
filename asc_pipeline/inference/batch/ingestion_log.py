"""The record of a batch directory's unreadable files and upload times, which rows cannot hold."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from asc_pipeline.datasets.recording_metadata.clocks import is_implausible
from asc_pipeline.extraction.sketch import Sketch
from asc_pipeline.inference.batch.planning import PendingClip
from asc_pipeline.inference.batch.recordings import Recording
from asc_pipeline.inference.model import Model
from asc_pipeline.schemas.clips import Skipped
from asc_pipeline.schemas.health import FeatureSource, IngestionLog, SiteUploads, UnreadableFile
from asc_pipeline.schemas.keys import digest_bytes
from asc_pipeline.storage.checksummed_io import encode_record, read_record_if_valid
from asc_pipeline.storage.filesystem import objects, urls

INGESTION_LOG_FILENAME = ".ingestion.json"
MAX_UPDATE_TIME_COUNT = 15  # For each site
MIN_REWRITE_INTERVAL = timedelta(hours=1)  # An immediate repeat of an update writes nothing.


def read_ingestion_log(directory: str) -> IngestionLog:
    """Return the log of `directory`, or an empty one if it is absent or corrupt."""
    log = read_record_if_valid(f"{directory}/{INGESTION_LOG_FILENAME}", IngestionLog)
    return log or IngestionLog()


def write_ingestion_log(directory: str, log: IngestionLog) -> None:
    """Replace the log of `directory` atomically."""
    objects.write_bytes(f"{directory}/{INGESTION_LOG_FILENAME}", encode_record(log), durable=True)


def update_ingestion_log(
    directory: str,
    model: Model,
    recordings: Sequence[Recording],
    pending_clips: Sequence[PendingClip],
    failures: Sequence[Skipped],
    *,
    is_backfill: bool = False,
) -> None:
    """Record one update of `directory`. The caller holds its lease.

    An unreadable file stays in the log after it is deleted, as rows do, and leaves the log when
    an update lists it and can read it.

    Args:
        recordings: The result of `scan_recordings`.
        pending_clips: The clips that the update tried to predict.
        failures: Those that it could not predict.
        is_backfill: Whether the update excluded the newest recordings. It then shows nothing
            about missing uploads, and does not advance `updated_at`.
    """
    old_log, update_time = read_ingestion_log(directory), datetime.now(UTC)
    listed_recordings = [recording for recording in recordings if recording.clips]
    unreadable_files = dict(old_log.unreadable_files)
    if unreadable_files:
        for recording in listed_recordings:
            unreadable_files.pop(_hash_url(recording.url), None)
    log = IngestionLog(
        updated_at=old_log.updated_at,
        unreadable_files=unreadable_files | _describe_failures(pending_clips, failures),
        uploads=_merge_uploads(old_log.uploads, listed_recordings, update_time),
        features=_locate_features(model) or old_log.features,
    )
    is_outdated = not log.updated_at or update_time - log.updated_at > MIN_REWRITE_INTERVAL
    if not is_backfill and (is_outdated or log != old_log):
        log = log.model_copy(update={"updated_at": update_time})
    if log != old_log:
        write_ingestion_log(directory, log)


def _hash_url(url: str) -> str:
    return digest_bytes(urls.redact_url(url).encode(errors="replace"))[:16]


def _describe_failures(
    pending_clips: Iterable[PendingClip], failures: Iterable[Skipped]
) -> dict[str, UnreadableFile]:
    """Return the site, time and reason of each failed file, by the digest of its URL."""
    reasons = {(failure.path, failure.start): failure.reason for failure in failures}
    unreadable_files = {}
    for pending_clip in pending_clips:
        clip, placement = pending_clip.clip, pending_clip.placement
        if (reason := reasons.get((clip.path, clip.start))) is None:
            continue
        time_columns = placement.get_columns(0)
        for name in (urls.redact_url(clip.file.url), clip.path, urls.get_name(clip.path)):
            reason = reason.replace(name, "the file")
        unreadable_files[_hash_url(clip.file.url)] = UnreadableFile(
            site=placement.site or "",
            time=time_columns["time"],
            utc_offset=time_columns["utc_offset"],
            modified_at=clip.file.changed_at,
            reason=reason,
        )
    return unreadable_files


def _merge_uploads(
    old_uploads: Mapping[str, SiteUploads], recordings: Iterable[Recording], update_time: datetime
) -> dict[str, SiteUploads]:
    """Return `old_uploads`, with `update_time` added for each site that has a newer recording."""
    newest_times: dict[str, datetime] = {}
    for recording in recordings:
        site, start_time = recording.site, recording.clock_time
        if start_time and not is_implausible(start_time):
            newest_times[site] = max(start_time, newest_times.get(site, start_time))
    uploads = dict(old_uploads)
    for site, newest_time in newest_times.items():
        previous = uploads.get(site)
        if not previous or newest_time > previous.newest_recording:
            update_times = [*(previous.update_times if previous else ()), update_time]
            uploads[site] = SiteUploads(
                newest_recording=newest_time, update_times=update_times[-MAX_UPDATE_TIME_COUNT:]
            )
    return uploads


def _locate_features(model: Model) -> FeatureSource | None:
    if not model.store:
        return None
    sketch = Sketch.from_embedders(model.embedders.values())
    return FeatureSource(
        store=urls.redact_url(model.store.url),
        table=sketch.tables[0],
        step_count=sketch.step_counts[0],
        statistics_table=sketch.statistics_table,
    )
