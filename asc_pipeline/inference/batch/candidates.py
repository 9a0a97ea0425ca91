"""The files to read before planning: those that may duplicate another recording.

Every other new file is read once, when it is predicted.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from asc_pipeline.inference.batch.recordings import Recording, group_recordings
from asc_pipeline.inference.batch.recuts import CUT_TOLERANCE_SECONDS, get_interval

MIN_SIZE_RATIO = 1.5  # A file this much larger than the next in its series may contain it.


def select_for_hashing(recordings: Sequence[Recording]) -> list[Recording]:
    """Return the listed files without a known hash whose bytes may equal another's."""
    unlisted_sizes = {recording.file.size for recording in recordings if not recording.clips}
    size_counts = Counter((recording.site, recording.file.size) for recording in recordings)
    timed_counts = Counter(
        (recording.site, recording.file.size, recording.clock_time) for recording in recordings
    )

    def is_possible_duplicate(recording: Recording) -> bool:
        key = recording.site, recording.file.size
        if not recording.clock_time:
            return size_counts[key] > 1
        return timed_counts[*key, recording.clock_time] + timed_counts[*key, None] > 1

    unhashed_recordings = [recording for recording in recordings if not recording.content]
    inspected_recordings = {*select_for_inspection(recordings)}
    return [
        recording
        for recording in unhashed_recordings
        if recording in inspected_recordings
        or recording.file.size in unlisted_sizes
        or is_possible_duplicate(recording)
    ]


def select_for_inspection(recordings: Sequence[Recording]) -> dict[Recording, list[Recording]]:
    """Return the listed files whose audio must be compared, each with its earlier versions."""
    recordings_by_name = group_recordings(
        recordings, lambda recording: (recording.directory, recording.stem)
    )
    content_counts = Counter(recording.content for recording in recordings if recording.content)
    name_counts = Counter(
        (recording.site, recording.clock_time, recording.stem) for recording in recordings
    )
    suffixes_by_site_and_time = {
        site_and_time: {recording.suffix for recording in group}
        for site_and_time, group in group_recordings(
            recordings, lambda recording: (recording.site, recording.clock_time)
        ).items()
    }
    unlisted_recordings = [recording for recording in recordings if not recording.clips]
    unlisted_names = {
        (recording.site, recording.clock_time, recording.stem) for recording in unlisted_recordings
    }
    unlisted_suffixes = {
        recording.suffix for recording in unlisted_recordings if recording.signature
    }
    unlisted_contents = {recording.content for recording in unlisted_recordings}
    recut_candidates = set(_find_recut_candidates(recordings))
    # One file for each content is enough, and a new one spares a finished one a request.
    listed_recordings = sorted(
        (recording for recording in recordings if recording.clips),
        key=lambda recording: recording.is_new,
    )
    sample_by_content = {recording.content: recording for recording in listed_recordings}

    def needs_inspection(recording: Recording) -> bool:
        if recording.is_silent is None and content_counts[recording.content] > 1:
            return recording is sample_by_content[recording.content] and (
                recording.is_new
                or recording.signature is None
                or recording.content in unlisted_contents
            )
        if recording.signature is not None:
            return False
        clock_time = recording.clock_time
        name, site_and_time = (
            (recording.site, clock_time, recording.stem),
            (recording.site, clock_time),
        )
        has_other_format = len(suffixes_by_site_and_time[site_and_time]) > 1
        if len(recordings_by_name[recording.directory, recording.stem]) > 1:
            return True
        if clock_time and name_counts[name] > 1:
            return True
        return recording.is_new and bool(
            has_other_format
            or name in unlisted_names
            or unlisted_suffixes - {recording.suffix}
            or recording in recut_candidates
        )

    return {
        recording: [
            version
            for version in recordings_by_name[recording.directory, recording.stem]
            if not version.clips
        ]
        for recording in recordings
        if recording.clips and needs_inspection(recording)
    }


def _find_recut_candidates(recordings: Sequence[Recording]) -> Iterator[Recording]:
    """Yield the recordings that may be pieces of another, or may hold others."""
    recordings_by_name = group_recordings(
        recordings, lambda recording: (recording.directory, recording.stem)
    )
    for recording in recordings:
        if originals := recordings_by_name.get(
            (recording.directory, recording.unnumbered_stem or "")
        ):
            yield from (recording, *originals)
    timed_recordings = sorted(
        (recording for recording in recordings if recording.has_reliable_time), key=get_interval
    )
    for series in group_recordings(timed_recordings, lambda recording: recording.series).values():
        latest_end = 0.0
        for recording, next_recording in zip(series, [*series[1:], None], strict=True):
            start, end = get_interval(recording)
            is_nested = start < latest_end - CUT_TOLERANCE_SECONDS / 2
            # Until a file is decoded, only its size suggests that it spans the next one.
            is_large = (
                next_recording and recording.file.size > MIN_SIZE_RATIO * next_recording.file.size
            )
            if is_nested or is_large or (next_recording and not next_recording.clips):
                yield recording
            latest_end = max(latest_end, end)
