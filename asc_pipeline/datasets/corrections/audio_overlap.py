"""Search for the indexed clips that share audio with a time range of a file."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from asc_pipeline.audio.fingerprint_search import FingerprintSearch, Occurrence, get_duration
from asc_pipeline.datasets.recording_identity import Identity
from asc_pipeline.errors import FileChangedError, UnreadableAudioError
from asc_pipeline.schemas.base import Seconds
from asc_pipeline.schemas.clips import FileInfo
from asc_pipeline.storage.filesystem.cache import open_local_copy

BLOCK_SECONDS = 10  # The unit in which audio is searched and the results are cached
TOLERANCE_SECONDS = 0.01  # Ranges of one recording that overlap by less are adjacent.
ALIGNMENT_TOLERANCE_SECONDS = 0.06  # The same for a located excerpt, whose codec may delay it


class AudioRange(NamedTuple):
    """A time range of the recording whose content hash is `content`."""

    content: str
    start: Seconds | None
    end: Seconds | None


class OverlapIndex:
    """An index of `ranges` by their audio.

    Args:
        ranges: The known clips.
        fingerprints: Their files' acoustic fingerprints, by content hash.
        margin_seconds: A range that is this near counts as overlapping.
    """

    def __init__(
        self,
        ranges: Iterable[AudioRange],
        fingerprints: Mapping[str, str],
        margin_seconds: Seconds = 0,
    ) -> None:
        self._margin_seconds = margin_seconds
        self._ranges: dict[str, list[AudioRange]] = defaultdict(list)
        for audio_range in ranges:
            self._ranges[audio_range.content].append(audio_range)
        self._content_hashes = [
            content_hash for content_hash in self._ranges if fingerprints.get(content_hash)
        ]
        self._durations = {
            content_hash: get_duration(fingerprints[content_hash])
            for content_hash in self._content_hashes
        }
        self._search = FingerprintSearch(
            [fingerprints[content_hash] for content_hash in self._content_hashes]
        )
        self._duplicates: dict[str, list[str]] = {"": []}
        self._occurrences: dict[tuple[FileInfo, int], list[Occurrence]] = {}

    def find_in_recording(
        self, identity: Identity, start: Seconds | None, end: Seconds | None
    ) -> list[AudioRange]:
        """Return the overlapping ranges of this recording and its duplicates, reading no file."""
        if identity.fingerprint not in self._duplicates:
            indices = self._search.find_duplicates(identity.fingerprint)
            self._duplicates[identity.fingerprint] = [
                self._content_hashes[index] for index in indices
            ]
        return [
            audio_range
            for content_hash in dict.fromkeys(
                [identity.content, *self._duplicates[identity.fingerprint]]
            )
            for audio_range in self._select_ranges(
                content_hash, start or 0, end or math.inf, TOLERANCE_SECONDS
            )
        ]

    def find_excerpts(
        self, file: FileInfo, start: Seconds | None, end: Seconds | None
    ) -> list[AudioRange]:
        """Return the overlapping ranges of the recordings that were cut from `file`.

        It decodes the time range, and as much around it as an indexed recording could span.
        """
        start, end = start or 0, end or math.inf
        return [
            audio_range
            for index, offset in self._search_file(file, start, end)
            for audio_range in self._select_ranges(
                self._content_hashes[index],
                start - offset,
                end - offset,
                ALIGNMENT_TOLERANCE_SECONDS,
            )
        ]

    def _select_ranges(
        self, content_hash: str, start: Seconds, end: Seconds, tolerance: Seconds
    ) -> list[AudioRange]:
        duration, padding_seconds = (
            self._durations.get(content_hash, math.inf),
            self._margin_seconds - tolerance,
        )
        return [
            audio_range
            for audio_range in self._ranges.get(content_hash, ())
            if (audio_range.start or 0) < end + padding_seconds
            and (audio_range.end or duration) > start - padding_seconds
        ]

    def _search_file(self, file: FileInfo, start: Seconds, end: Seconds) -> list[Occurrence]:
        from asc_pipeline.audio.decoding.decoder import open_recording

        search_start = max(0, start - self._margin_seconds - self._search.max_tail_seconds)
        search_end = end + self._margin_seconds + self._search.max_lead_seconds
        occurrences: list[Occurrence] = []
        if not self._search.max_tail_seconds:
            return occurrences
        # The command that uses the file reports that it is unreadable.
        with (
            suppress(UnreadableAudioError, FileChangedError),
            open_local_copy(file) as path,
            open_recording(path) as recording,
        ):
            stop_index = math.ceil(min(search_end, recording.seconds) / BLOCK_SECONDS)
            for block_index in range(int(search_start // BLOCK_SECONDS), stop_index):
                if (file, block_index) not in self._occurrences:
                    self._occurrences[file, block_index] = self._search.find_occurrences(
                        recording, block_index * BLOCK_SECONDS, (block_index + 1) * BLOCK_SECONDS
                    )
                occurrences += self._occurrences[file, block_index]
        return occurrences


def parse_clip_key(key: str) -> AudioRange:
    """Return the content hash and the time range that `Clip.key` encodes."""
    content_hash, start, end, *_ = *key.split("/"), "0", "None"
    return AudioRange(content_hash, float(start), None if end == "None" else float(end))
