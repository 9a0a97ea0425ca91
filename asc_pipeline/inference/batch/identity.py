"""Rules for whether two files are one recording, from their audio, site and time."""

from collections.abc import Sequence
from typing import Self

from asc_pipeline.inference.batch.recordings import Recording, group_recordings
from asc_pipeline.storage.filesystem import urls

DURATION_TOLERANCE_SECONDS = 0.3  # Lossy encoders pad the audio.
LOSSLESS_SUFFIXES = (".wav", ".wave", ".bwf", ".rf64", ".w64", ".aif", ".aiff", ".flac", ".wv")


class AudioIndex(dict[str, str]):
    """A map from a content hash to an ID that all encodings of the same audio share."""

    @classmethod
    def from_recordings(cls, recordings: Sequence[Recording]) -> Self:
        """Compare the signatures of those `recordings` that can be conversions of another."""
        if len({recording.suffix for recording in recordings}) < 2:
            groups = group_recordings(
                recordings, lambda recording: (recording.site, recording.stem)
            ).values()
            recordings = [recording for group in groups if len(group) > 1 for recording in group]
        signatures = {
            recording.content: recording.signature
            for recording in recordings
            if recording.signature
        }
        if len(signatures) < 2:
            return cls()
        from scipy.cluster.hierarchy import DisjointSet

        from asc_pipeline.audio.acoustic_fingerprint import find_duplicate_pairs

        content_hashes = list(signatures)
        groups_by_content = DisjointSet(content_hashes)
        for first, second in find_duplicate_pairs(list(signatures.values())):
            groups_by_content.merge(content_hashes[first], content_hashes[second])
        return cls(
            {content_hash: groups_by_content[content_hash] for content_hash in content_hashes}
        )

    def get_id(self, recording: Recording) -> str:
        """Return the ID of the recording's audio."""
        return self.get(recording.content, recording.content)

    def is_same_audio(self, first: Recording, second: Recording) -> bool:
        """Return whether the files have the same bytes, or matching signatures."""
        return self.get_id(first) == self.get_id(second)

    def is_other_audio(self, first: Recording, second: Recording) -> bool:
        """Return whether both signatures are known, and show different audio."""
        if first.signature is None or second.signature is None:
            return False
        return bool(first.signature or second.signature) and not self.is_same_audio(first, second)


def is_duplicate(first: Recording, second: Recording, audio_index: AudioIndex) -> bool:
    """Return whether two files that exist side by side hold one recording."""
    if first.site != second.site or _has_different_times(first, second):
        return False
    if first.is_distinctive and audio_index.is_same_audio(first, second):
        # Two channels of one recorder can have matching signatures, but have unrelated names.
        return _has_equal_samples(first, second) or _has_related_names(first, second)
    if first.stem != second.stem:
        return False
    is_simultaneous = first.has_reliable_time and second.has_reliable_time
    if first.directory == second.directory and (
        is_simultaneous or first.is_partial_upload or second.is_partial_upload
    ):
        return True
    is_conversion = (
        first.suffix != second.suffix
        and _has_equal_durations(first, second)
        and not audio_index.is_other_audio(first, second)
    )
    if is_simultaneous:
        return is_conversion or first.content == second.content
    return is_conversion and first.directory == second.directory


def is_successor(
    old_recording: Recording, new_recording: Recording, audio_index: AudioIndex
) -> bool:
    """Return whether `new_recording` replaces `old_recording`, whose file is missing."""
    if old_recording.is_distinctive and old_recording.content == new_recording.content:
        return True
    is_same_audio = old_recording.is_distinctive and audio_index.is_same_audio(
        old_recording, new_recording
    )
    if old_recording.url == new_recording.url:
        return is_same_audio or _is_overwritten(old_recording, new_recording, audio_index)
    if not new_recording.is_readable:
        return False
    if (
        is_duplicate(old_recording, new_recording, audio_index)
        or old_recording.content in new_recording.edited_from
    ):
        return True
    if old_recording.suffix == new_recording.suffix:
        return False
    if is_same_audio and old_recording.stem == new_recording.stem:
        return new_recording.is_new or not _has_different_times(old_recording, new_recording)
    if is_same_audio:
        may_be_other_channel = (
            old_recording.has_reliable_time
            and old_recording.clock_time == new_recording.clock_time
            and not _has_related_names(old_recording, new_recording)
        )
        return _has_equal_samples(old_recording, new_recording) or (
            new_recording.is_new and not may_be_other_channel
        )
    # A low bit rate can change a signature beyond recognition.
    return (
        (old_recording.directory, old_recording.stem)
        == (new_recording.directory, new_recording.stem)
        and new_recording.suffix not in LOSSLESS_SUFFIXES
        and new_recording.is_new
        and _has_equal_durations(old_recording, new_recording)
        and not (
            _has_different_times(old_recording, new_recording)
            or old_recording.was_missing
            or old_recording.has_counter_name
        )
    )


def _is_overwritten(
    old_recording: Recording, new_recording: Recording, audio_index: AudioIndex
) -> bool:
    """Return whether `new_recording` is an edit, and not another recording at the same path."""
    if old_recording.content in new_recording.edited_from:
        return True
    if _has_different_times(old_recording, new_recording):
        return False
    if old_recording.has_reliable_time and new_recording.has_reliable_time:
        return new_recording.is_readable or not old_recording.was_missing
    if (
        old_recording.was_missing
        or old_recording.has_counter_name
        or old_recording.clock_time
        or not new_recording.is_new
    ):
        return False
    # A local fingerprint ends with the inode, which writing to the same file does not change.
    old_inode, new_inode = (
        recording.file.stat_signature.rpartition("-")[2]
        for recording in (old_recording, new_recording)
    )
    is_other_file = urls.is_local(new_recording.url) and old_inode != new_inode
    return not (
        is_other_file
        and (
            audio_index.is_other_audio(old_recording, new_recording)
            or not new_recording.is_readable
        )
    )


def _has_different_times(first: Recording, second: Recording) -> bool:
    return bool(first.clock_time and second.clock_time and first.clock_time != second.clock_time)


def _has_equal_durations(first: Recording, second: Recording) -> bool:
    """Return whether the durations agree, or one is unknown."""
    if first.seconds is None or second.seconds is None:
        return True
    return abs(first.seconds - second.seconds) < DURATION_TOLERANCE_SECONDS


def _has_equal_samples(first: Recording, second: Recording) -> bool:
    """Return whether they are lossless copies. A signature includes a hash of its samples."""
    return first.content == second.content or bool(
        first.signature and first.signature == second.signature
    )


def _has_related_names(first: Recording, second: Recording) -> bool:
    return first.stem in second.stem or second.stem in first.stem
