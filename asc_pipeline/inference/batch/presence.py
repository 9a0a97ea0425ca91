"""Checks of which stored recordings' files still exist, with as few requests as possible."""

from collections.abc import Sequence

from asc_pipeline.inference.batch.identity import AudioIndex
from asc_pipeline.inference.batch.matching import Matches, match_recordings
from asc_pipeline.inference.batch.recordings import Recording
from asc_pipeline.storage.filesystem import objects, urls


def find_missing_recordings(recordings: Sequence[Recording]) -> list[Recording]:
    """Return the unlisted recordings without a reliable time that have left their URL.

    Another file that appears there later is then known to be another recording. A remote file
    counts only if it was in a directory that this call lists.
    """
    listed_urls = {recording.url for recording in recordings if recording.clips}

    def is_missing(recording: Recording) -> bool:
        if recording.was_missing or recording.url in listed_urls:
            return True
        if urls.is_local(recording.url):
            return objects.stat_file(recording.url) is None
        return recording.is_in_input_directory

    return [
        recording
        for recording in recordings
        if not recording.clips and not recording.has_reliable_time and is_missing(recording)
    ]


def match_with_lookups(recordings: Sequence[Recording], audio_index: AudioIndex) -> Matches:
    """Match `recordings`, and look up only the unlisted files whose rows that would change."""
    checked_urls = {recording.url for recording in recordings if recording.clips}
    existing_urls: set[str] = set()
    while True:
        matches = match_recordings(recordings, existing_urls, audio_index)
        new_urls = {
            recording.url for recording in (*matches.representatives, *matches.recuts)
        } - checked_urls
        checked_urls |= new_urls
        linked_urls = {  # A symbolic link may lead from the old path to the new.
            old_recording.url
            for old_recording, new_recording in matches.representatives.items()
            if old_recording.url in new_urls
            and urls.is_same_location(old_recording.url, new_recording.url)
        }
        if not (present_urls := objects.stat_files(new_urls - linked_urls).keys()):
            return matches
        existing_urls |= present_urls
