"""Matching of a recording to the files that it was split or joined into, by name and duration."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import datetime

from asc_pipeline.inference.batch.recordings import Recording, group_recordings

CUT_TOLERANCE_SECONDS = 1  # Names give times in whole seconds.
MIN_RECUT_FRACTION = 0.5  # Of a recording that other files must hold to replace its rows

Interval = tuple[float, float]


def get_interval(recording: Recording) -> Interval:
    """Return the start and end by the recorder's clock, in seconds."""
    start = ((recording.clock_time or datetime.min) - datetime.min).total_seconds()
    return start, start + (recording.seconds or 0)


def match_recuts(
    missing_recordings: Sequence[Recording], present_recordings: Sequence[Recording]
) -> dict[Recording, list[Recording]]:
    """Return each missing recording whose audio is now in present files, with those files."""
    recuts = dict(find_numbered_pieces(missing_recordings, present_recordings))
    for old_recording, files in find_nested_recordings(missing_recordings, present_recordings):
        if sum(new_recording.seconds or 0 for new_recording in files) >= MIN_RECUT_FRACTION * (
            old_recording.seconds or math.inf
        ):
            recuts[old_recording] = files
    return recuts


def find_numbered_pieces(
    originals: Sequence[Recording], files: Sequence[Recording]
) -> Iterator[tuple[Recording, list[Recording]]]:
    """Yield each original whose duration files such as `NAME_part1` and `NAME_part2` add up to."""
    pieces_by_original = group_recordings(
        files, lambda recording: (recording.directory, recording.unnumbered_stem)
    )
    for original_recording in originals:
        pieces = pieces_by_original.get((original_recording.directory, original_recording.stem), [])
        total_seconds = sum(piece.seconds or math.inf for piece in pieces)
        if (
            len(pieces) > 1
            and abs(total_seconds - (original_recording.seconds or 0)) < CUT_TOLERANCE_SECONDS / 2
        ):
            yield (
                original_recording,
                sorted(pieces, key=lambda piece: (len(piece.stem), piece.stem)),
            )


def find_nested_recordings(
    recordings: Sequence[Recording], files: Sequence[Recording]
) -> Iterator[tuple[Recording, list[Recording]]]:
    """Yield each recording with the same recorder's files that it contains, or that contain it."""
    timed_recordings = sorted(
        (recording for recording in files if recording.has_reliable_time and recording.seconds),
        key=get_interval,
    )
    recordings_by_series = group_recordings(timed_recordings, lambda recording: recording.series)
    for recording in (
        recording for recording in recordings if recording.has_reliable_time and recording.seconds
    ):
        series, interval = recordings_by_series.get(recording.series, []), get_interval(recording)
        start_index, stop_index = (
            bisect_left(series, (time, 0.0), key=get_interval) for time in interval
        )
        if nested_recordings := [
            other
            for other in series[max(0, start_index - 1) : stop_index]
            if other.site == recording.site
            and (contains_recording(recording, other) or contains_recording(other, recording))
        ]:
            yield recording, nested_recordings


def contains_recording(outer: Recording, inner: Recording) -> bool:
    """Return whether `outer` is longer than `inner`, and spans all its time."""
    (start, end), (inner_start, inner_end) = get_interval(outer), get_interval(inner)
    # Equal durations at different times are two recorders, and not two cuts.
    is_longer = end - start > inner_end - inner_start + CUT_TOLERANCE_SECONDS / 2
    return is_longer and start <= inner_start < end and inner_end < end + CUT_TOLERANCE_SECONDS
