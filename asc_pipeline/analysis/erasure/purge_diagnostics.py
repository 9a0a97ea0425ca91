"""Notes on what a purge cannot erase."""

from asc_pipeline.experiments.usage.recording_lookup import RecordingSet
from asc_pipeline.formatting import format_count, format_names
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.purges import PurgeResult


def diagnose_purge(
    result: PurgeResult, recordings: RecordingSet, resumed_count: int
) -> list[Diagnostic]:
    """Return the notes of `result`.

    Args:
        result: What the purge found.
        recordings: What it erases.
        resumed_count: The number of files in the journal of a killed purge.
    """
    notes = []
    if resumed_count:
        message = f"This includes an interrupted purge of {format_count(resumed_count, 'file')}."
        notes.append(Diagnostic("resumed-purge", message, file_count=resumed_count))
    if runs := [model.run for model in result.trained_models]:
        message = (
            f"The weights of {format_names(runs)} were fitted to this audio, and are unchanged. "
            "They may hold a feature vector of each of its segments, as a reference for flagging "
            "unfamiliar audio, and a trained network may have memorised parts of it. To remove "
            "that, train again without the audio, promote the new run, and run `asc gc --keep 1`."
        )
        notes.append(Diagnostic("trained-on-purged-audio", message, runs=runs))
    if files := result.remaining_files:
        message = (
            f"The audio still exists at {format_names(files)}. A purge never modifies audio, and "
            "the next run or nightly job that lists it will store it again. Delete or move it."
        )
        notes.append(Diagnostic("audio-still-exists", message, files=files))
    if directories := result.unreachable_directories:
        message = (
            f"Batch directories that had its rows were not found: {format_names(directories)}. "
            "If one was moved or is on another host, run `asc purge` with --batch=DIR for it."
        )
        notes.append(Diagnostic("unreachable-batch", message, directories=directories))
    if files := list(recordings.similar_urls):
        message = (
            "These files have its name with another suffix, but do not match its acoustic "
            f"fingerprint: {format_names(files)}. If one is a converted copy, give its path too."
        )
        notes.append(Diagnostic("similar-file-names", message, files=files))
    if uncompared_count := recordings.uncompared_count:
        message = (
            f"{format_count(uncompared_count, 'other file')} had no acoustic fingerprint, and "
            "were compared by bytes only. If one is a converted copy, give its path too."
        )
        notes.append(Diagnostic("uncompared-files", message, file_count=uncompared_count))
    return notes
