"""Detection of listed files that are excerpts of another recording, confirmed by their audio."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate

from asc_pipeline.errors import FileChangedError, UnreadableAudioError
from asc_pipeline.execution.jobs import Executor, Job, JobContext
from asc_pipeline.extraction.stream import open_audio_file
from asc_pipeline.formatting import format_count
from asc_pipeline.inference.batch.entries import ENTIRE_FILE, get_time_range
from asc_pipeline.inference.batch.inspection import has_excerpt
from asc_pipeline.inference.batch.recordings import Recording
from asc_pipeline.inference.batch.recuts import (
    contains_recording,
    find_nested_recordings,
    find_numbered_pieces,
    get_interval,
)
from asc_pipeline.schemas.clips import FileInfo

Excerpt = tuple[str, float, float]  # A signature, a duration, and an offset in the longer file


def link_excerpts(
    recordings: Sequence[Recording], known_results: Mapping[str, bool], executor: Executor
) -> dict[str, bool]:
    """Set `excerpt_of` on each listed file whose audio a longer recording holds.

    Returns the results of the comparisons, to pass as `known_results` in the next call.
    """
    listed_recordings = [
        recording
        for recording in recordings
        if recording.content and ENTIRE_FILE in map(get_time_range, recording.clips)
    ]
    originals = [
        *listed_recordings,
        *(recording for recording in recordings if not recording.clips),
    ]
    pairs_by_key: dict[str, tuple[Recording, Recording]] = {}
    pending_excerpts: dict[FileInfo, dict[str, Excerpt]] = defaultdict(dict)
    for original_recording, excerpt_recording, offset_seconds in _find_candidates(
        originals, listed_recordings
    ):
        key = f"{original_recording.content}/{excerpt_recording.content}/{offset_seconds:.3f}"
        pairs_by_key[key] = original_recording, excerpt_recording
        if (
            key not in known_results
            and original_recording.clips
            and excerpt_recording.signature is not None
        ):
            pending_excerpts[original_recording.file][key] = (
                excerpt_recording.signature,
                excerpt_recording.seconds or 0,
                offset_seconds,
            )
    results = {key: known_results[key] for key in pairs_by_key if key in known_results}
    if jobs := [Job(partial(_compare_excerpts, *item)) for item in pending_excerpts.items()]:
        for job_results in executor.run(
            f"Comparing {format_count(len(jobs), 'file')}", jobs, "cores"
        ):
            results |= job_results
    for key, (original_recording, excerpt_recording) in pairs_by_key.items():
        if results.get(key):
            excerpt_recording.excerpt_of = excerpt_recording.excerpt_of or original_recording
    return results


def _find_candidates(
    originals: Sequence[Recording], files: Sequence[Recording]
) -> Iterator[tuple[Recording, Recording, float]]:
    """Yield an original, a file that may be its excerpt, and the offset of that in seconds."""
    for original_recording, pieces in find_numbered_pieces(originals, files):
        offsets = accumulate(
            (excerpt_recording.seconds or 0 for excerpt_recording in pieces), initial=0.0
        )
        for excerpt_recording, offset_seconds in zip(pieces, offsets, strict=False):
            yield original_recording, excerpt_recording, offset_seconds
    for original_recording, nested_recordings in find_nested_recordings(originals, files):
        for excerpt_recording in (
            other for other in nested_recordings if contains_recording(original_recording, other)
        ):
            yield (
                original_recording,
                excerpt_recording,
                get_interval(excerpt_recording)[0] - get_interval(original_recording)[0],
            )


def _compare_excerpts(
    file: FileInfo, excerpts: Mapping[str, Excerpt], context: JobContext
) -> dict[str, bool]:
    try:
        with open_audio_file(file) as audio_file:
            return {key: has_excerpt(audio_file, *excerpt) for key, excerpt in excerpts.items()}
    except UnreadableAudioError, FileChangedError:
        return {}
