"""The assignment of each file and each stored recording to the file that represents it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from typing import NamedTuple

from asc_pipeline.inference.batch.entries import ENTIRE_FILE, get_time_range
from asc_pipeline.inference.batch.identity import (
    LOSSLESS_SUFFIXES,
    AudioIndex,
    is_duplicate,
    is_successor,
)
from asc_pipeline.inference.batch.recordings import Recording
from asc_pipeline.inference.batch.recuts import match_recuts


class Matches(NamedTuple):
    """The result of `match_recordings`. A recording that is a key in neither stands for itself."""

    representatives: dict[Recording, Recording]
    recuts: dict[Recording, list[Recording]]  # The files that a recording was split or joined into


def match_recordings(
    recordings: Sequence[Recording], existing_urls: Set[str], audio_index: AudioIndex
) -> Matches:
    """Find duplicates, and the successors of missing files.

    A recording that is not listed counts as missing, unless its URL is in `existing_urls`.
    """
    ordered_recordings = sorted(
        (recording for recording in recordings if recording.content), key=_get_preference
    )
    missing_recordings = {
        recording: None
        for recording in ordered_recordings
        if not recording.clips and (recording.was_missing or recording.url not in existing_urls)
    }
    find_candidates = _index_candidates(ordered_recordings, audio_index)
    ranks = {recording: rank for rank, recording in enumerate(ordered_recordings)}
    representatives: dict[Recording, Recording] = {}

    def match_duplicate(recording: Recording) -> None:
        for candidate in find_candidates(recording):
            is_eligible = ranks[candidate] < ranks[recording] and candidate not in representatives
            if (
                is_eligible
                and recording.is_readable
                and candidate.is_readable
                and recording.url != candidate.url
                and _lists_all_ranges(candidate, recording)
                and (
                    is_duplicate(recording, candidate, audio_index)
                    or (
                        recording in missing_recordings
                        and recording.is_distinctive
                        and recording.content == candidate.content
                    )
                )
            ):
                representatives[recording] = candidate
                return

    for recording in ordered_recordings:
        if recording not in missing_recordings:
            match_duplicate(recording)
    for old_recording in missing_recordings:
        successors = [
            new_recording
            for new_recording in find_candidates(old_recording)
            if new_recording not in missing_recordings
            and is_successor(old_recording, new_recording, audio_index)
        ]
        if successors:
            new_recording = min(
                successors,
                key=lambda recording: (
                    recording.content != old_recording.content,
                    recording.stem != old_recording.stem,
                    recording.url != old_recording.url,
                    ranks[recording],
                ),
            )
            representatives[old_recording] = representatives.get(new_recording, new_recording)
    _release_other_channels(representatives, missing_recordings.keys())
    _match_renamed_directories(ordered_recordings, missing_recordings.keys(), representatives)
    for old_recording in missing_recordings:
        if old_recording not in representatives:
            match_duplicate(old_recording)  # Earlier releases may have counted it twice.
    _match_excerpts(
        [
            recording
            for recording in ordered_recordings
            if recording.excerpt_of not in missing_recordings
        ],
        representatives,
    )
    present_recordings = [
        recording
        for recording in recordings
        if recording.clips and recording not in representatives
    ]
    recuts = match_recuts(list(missing_recordings), present_recordings)
    # The rows of a missing file still cover its excerpts, unless those replace it.
    _match_excerpts(
        [recording for recording in ordered_recordings if recording.excerpt_of not in recuts],
        representatives,
    )
    return Matches(representatives, recuts)


def _get_preference(recording: Recording) -> tuple[object, ...]:
    """Return a sort key that is least for the preferred file, independent of earlier calls."""
    suffixes = (*LOSSLESS_SUFFIXES, recording.suffix)
    return (
        not recording.clips,
        ENTIRE_FILE not in map(get_time_range, recording.clips),
        recording.is_partial_upload,
        -round(recording.seconds or 0),
        suffixes.index(recording.suffix),
        len(recording.url),
        recording.url,
    )


def _lists_all_ranges(recording: Recording, duplicate: Recording) -> bool:
    time_ranges = set(map(get_time_range, recording.clips))
    return ENTIRE_FILE in time_ranges or time_ranges.issuperset(
        map(get_time_range, duplicate.clips)
    )


def _index_candidates(
    recordings: Sequence[Recording], audio_index: AudioIndex
) -> Callable[[Recording], list[Recording]]:
    """Return a function that lists the others that share a recording's audio or name."""

    def list_keys(recording: Recording) -> Iterator[Hashable]:
        yield recording.directory, recording.stem
        if recording.clock_time:
            yield recording.site, recording.clock_time, recording.stem
        if recording.is_distinctive:
            yield audio_index.get_id(recording)

    recordings_by_key = defaultdict(list)
    for recording in recordings:
        for key in list_keys(recording):
            recordings_by_key[key].append(recording)
    return lambda recording: [
        candidate
        for key in list_keys(recording)
        for candidate in recordings_by_key[key]
        if candidate is not recording
    ]


def _release_other_channels(
    representatives: dict[Recording, Recording], missing_recordings: Set[Recording]
) -> None:
    """Undo a match by signature alone, if the file succeeds a recording of its own name."""
    same_name_successors = {
        new_recording
        for old_recording, new_recording in representatives.items()
        if old_recording.stem == new_recording.stem
    }
    for old_recording, new_recording in list(representatives.items()):
        is_unrelated = (
            old_recording.stem not in new_recording.stem
            and new_recording.stem not in old_recording.stem
        )
        if (
            old_recording in missing_recordings
            and new_recording in same_name_successors
            and is_unrelated
            and old_recording.suffix != new_recording.suffix
        ):
            del representatives[old_recording]


def _match_renamed_directories(
    recordings: Sequence[Recording],
    missing_recordings: Set[Recording],
    representatives: dict[Recording, Recording],
) -> None:
    """Match the silent files of a renamed directory, which their audio cannot identify."""
    present_recordings = {
        (recording.directory, recording.stem): recording
        for recording in reversed(recordings)
        if recording not in missing_recordings
    }
    occupied_directories = {directory for directory, _ in present_recordings}
    destinations = {
        old_recording.directory: new_recording.directory
        for old_recording, new_recording in representatives.items()
        if old_recording.stem == new_recording.stem
        and old_recording.directory not in occupied_directories
    }
    for old_recording in missing_recordings:
        new_recording = present_recordings.get(
            (destinations.get(old_recording.directory, ""), old_recording.stem)
        )
        if (
            new_recording
            and old_recording not in representatives
            and not old_recording.is_distinctive
        ):
            is_converted = (
                old_recording.suffix != new_recording.suffix
                and old_recording.signature == new_recording.signature == ""
            )
            if old_recording.content == new_recording.content or is_converted:
                representatives[old_recording] = representatives.get(new_recording, new_recording)


def _match_excerpts(
    recordings: Sequence[Recording], representatives: dict[Recording, Recording]
) -> None:
    """Assign excerpts, and the recordings that they represent, to their original file."""
    for recording in recordings:
        original = recording.excerpt_of
        while original in representatives:
            original = representatives[original]
        if original and original is not recording:
            representatives.setdefault(recording, original)
    for recording, representative in representatives.items():
        while representative in representatives:
            representative = representatives[representative]
        representatives[recording] = representative
