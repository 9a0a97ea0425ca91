"""The scan of the files that planning needs. An unchanged recording costs no request."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from asc_pipeline.datasets.recording_metadata.header import (
    encode_stamp,
    is_current_stamp,
    is_decoding_outdated,
    read_start_time,
)
from asc_pipeline.datasets.recording_metadata.origins import Origins
from asc_pipeline.errors import InputError
from asc_pipeline.execution.jobs import Executor
from asc_pipeline.extraction.file_metadata_cache import load_file_metadata
from asc_pipeline.extraction.hashing import hash_files
from asc_pipeline.inference.batch.candidates import select_for_hashing, select_for_inspection
from asc_pipeline.inference.batch.entries import Entry
from asc_pipeline.inference.batch.inspection import inspect_recordings
from asc_pipeline.inference.batch.placement import Placement, select_stamp
from asc_pipeline.inference.batch.recordings import Recording
from asc_pipeline.inference.timelines import group_by_file
from asc_pipeline.schemas.batches import BatchState, Inspection
from asc_pipeline.schemas.clips import Clip, FileInfo
from asc_pipeline.schemas.keys import digest_bytes
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.store import Store


def scan_recordings(
    inputs: Sequence[str],
    clips: Sequence[Clip],
    entries: Sequence[Entry],
    state: BatchState,
    origins: Origins,
    store: Store | None,
    executor: Executor,
) -> tuple[list[Recording], dict[str, Inspection]]:
    """Return a recording for each listed file and each other file that has rows.

    `clips` are those that `inputs` list. Also returns the inspections to store, by URL, so that the
    next call repeats none.
    """
    stored_entries: dict[str, dict[str, list[Entry]]] = defaultdict(dict)  # By URL, then by content
    for entry in entries:
        stored_entries[entry.url].setdefault(entry.content, []).append(entry)
    clips_by_file = group_by_file(clips)
    file_urls = {file: urls.redact_url(file.url) for file in clips_by_file}
    inspections = {
        url: inspection
        for file, url in file_urls.items()
        if (inspection := state.inspections.get(url))
        and inspection.fingerprint == file.stat_signature != ""
    }
    content_hashes = {
        file: inspections[url].content for file, url in file_urls.items() if url in inspections
    }
    stamps = {file: inspections[url].stamp for file, url in file_urls.items() if url in inspections}
    for file, url in file_urls.items():
        for entry in (
            entry for entry_group in stored_entries[url].values() for entry in entry_group
        ):
            if entry.fingerprint == file.stat_signature != "":
                content_hashes[file] = entry.content
                if is_current_stamp(entry.placement.stamp):
                    stamps[file] = entry.placement.stamp
    changed_files = [
        file
        for file, url in file_urls.items()
        if file not in content_hashes and stored_entries[url]
    ]
    content_hashes |= _hash_files(changed_files, store, executor)
    for file in changed_files:  # A file that cannot be hashed now keeps its rows.
        content_hashes.setdefault(file, next(iter(stored_entries[file_urls[file]])))
    stamps |= _read_stamps([file for file in clips_by_file if file not in stamps])

    recordings = []
    for file, url in file_urls.items():
        content_hash, file_clips = content_hashes.get(file, ""), clips_by_file[file]
        file_entries = stored_entries[url].pop(content_hash, [])
        stamp = select_stamp([stamps[file], *(entry.placement.stamp for entry in file_entries)])
        placement = Placement.from_clip(file_clips[0], stamp, origins)
        recordings.append(_build_recording(file, content_hash, placement, file_clips, file_entries))
    missing_ids = set(state.missing)
    input_prefixes = tuple(f"{urls.redact_url(urls.normalize_url(url))}/" for url in inputs)
    for entry_group in (
        entry_group
        for items_by_content in stored_entries.values()
        for entry_group in items_by_content.values()
    ):
        recordings.append(recording := _build_unlisted_recording(entry_group, origins))
        recording.was_missing = get_recording_id(recording) in missing_ids
        recording.is_in_input_directory = recording.url.startswith(input_prefixes)

    _update_audio_properties(recordings, inspections)
    # A duration from the first pass can show that further files are pieces of a longer one.
    for is_first_pass in (True, False):
        unhashed_recordings = select_for_hashing(recordings)
        content_hashes = _hash_files(
            [recording.file for recording in unhashed_recordings], store, executor
        )
        for recording in unhashed_recordings:
            recording.content = content_hashes.get(recording.file, "")
        if is_first_pass:
            _mark_stale_rows(recordings, entries)
        _update_audio_properties(recordings, inspections)
        selected_recordings = select_for_inspection(recordings).items()
        results = inspect_recordings(
            {
                recording: earlier_versions
                for recording, earlier_versions in selected_recordings
                if recording.content and recording.is_readable
            },
            executor,
        )
        if not results:
            break
        for recording, result in results.items():
            recording.is_readable = result is not None
            if result:
                inspections[recording.url] = result.model_copy(update={"stamp": recording.stamp})
        _update_audio_properties(recordings, inspections)
    return recordings, inspections


def get_recording_id(recording: Recording) -> str:
    """Return a short digest of the recording's URL and content."""
    return digest_bytes(f"{recording.url}\0{recording.content}".encode())[:16]


def _hash_files(
    files: Sequence[FileInfo], store: Store | None, executor: Executor
) -> dict[FileInfo, str]:
    cached_hashes = load_file_metadata(files, store).hashes if files else {}
    return (
        cached_hashes
        | hash_files((file for file in files if file not in cached_hashes), store, executor).hashes
    )


def _read_stamps(files: Sequence[FileInfo]) -> dict[FileInfo, str]:
    stamps = (
        objects.map_concurrently(read_start_time, files, storage_url=files[0].url) if files else []
    )
    return dict(zip(files, map(encode_stamp, stamps), strict=True))


def _mark_stale_rows(recordings: Sequence[Recording], entries: Sequence[Entry]) -> None:
    """Check the header of each listed file whose rows an earlier release wrote."""
    old_contents = {
        entry.content for entry in entries if not is_current_stamp(entry.placement.stamp)
    }
    unchecked_recordings = [
        recording
        for recording in recordings
        if recording.clips and recording.content in old_contents
    ]
    files = [recording.file for recording in unchecked_recordings]
    results = (
        objects.map_concurrently(is_decoding_outdated, files, storage_url=files[0].url)
        if files
        else []
    )
    for recording, is_outdated in zip(unchecked_recordings, results, strict=True):
        recording.has_stale_rows = is_outdated


def _build_unlisted_recording(entries: list[Entry], origins: Origins) -> Recording:
    """Build a recording from its rows, with `origins`, so that it compares with listed files."""
    clip, placement = entries[0].to_clip(), entries[0].placement
    with suppress(InputError):
        current_placement = Placement.from_clip(clip, placement.stamp, origins)
        placement = current_placement._replace(
            start_time=current_placement.start_time or placement.start_time
        )
    return _build_recording(clip.file, entries[0].content, placement, [], entries)


def _build_recording(
    file: FileInfo, content_hash: str, placement: Placement, clips: list[Clip], entries: list[Entry]
) -> Recording:
    start_time: datetime | None = placement.start_time
    return Recording(
        url=urls.redact_url(file.url),
        file=file,
        site=placement.site or "",
        clock_time=start_time and start_time.replace(tzinfo=None),
        stamp=placement.stamp,
        clips=clips,
        entries=entries,
        content=content_hash,
    )


def _update_audio_properties(
    recordings: Sequence[Recording], inspections: Mapping[str, Inspection]
) -> None:
    """Set each recording's duration, signature and silence from any rows or inspections."""
    entries = [
        entry
        for recording in recordings
        if not recording.has_stale_rows
        for entry in recording.entries
    ]
    durations = {entry.content: entry.file_seconds for entry in entries if entry.file_seconds}
    signatures = {
        entry.content: entry.signature for entry in entries if entry.signature is not None
    }
    audible_contents = {entry.content for entry in entries if not entry.is_silent}
    items_by_content = {inspection.content: inspection for inspection in inspections.values()}
    for recording in recordings:
        content_hash = recording.content
        recording.seconds, recording.signature = (
            durations.get(content_hash),
            signatures.get(content_hash),
        )
        if inspection := items_by_content.get(content_hash):
            recording.seconds, recording.signature = inspection.seconds, inspection.signature
            recording.is_silent = inspection.is_silent
            recording.edited_from = frozenset(inspection.edited_from)
        elif recording.signature and content_hash in audible_contents:
            recording.is_silent = False
