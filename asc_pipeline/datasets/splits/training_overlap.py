"""Find the clips whose audio a model was trained on."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from asc_pipeline.datasets.corrections.audio_overlap import parse_clip_key
from asc_pipeline.datasets.splits.components import label_components
from asc_pipeline.datasets.splits.folds import Split
from asc_pipeline.formatting import format_names
from asc_pipeline.schemas.clips import FINAL_FOLD, Clip
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.records import TrainingAudio


class TrainingOverlapIndex:
    """The time ranges and groups that some models were trained on.

    Args:
        training_audio: Each model's training audio.
        fingerprints: The acoustic fingerprints of the files to be looked up, by content hash.
            They identify duplicates of training files in other formats.
    """

    def __init__(
        self, training_audio: Sequence[TrainingAudio], fingerprints: Mapping[str, str]
    ) -> None:
        training_fingerprints: dict[str, str] = {}
        for audio in training_audio:
            training_fingerprints |= audio.acoustic_fingerprints or {}
        self._recording_by_hash = (
            group_duplicate_recordings(training_fingerprints | dict(fingerprints))
            if training_fingerprints
            else {}
        )
        self._groups = {group for audio in training_audio for group in audio.groups}
        time_ranges = defaultdict(list)
        for key in (key for audio in training_audio for key in audio.keys):
            content_hash, start, end = parse_clip_key(key)
            time_ranges[self._get_recording(content_hash)].append((start or 0, end or math.inf))
        self._time_ranges = {recording: sorted(ranges) for recording, ranges in time_ranges.items()}
        # The running maximum of the ends lets one bisection answer an overlap query.
        self._max_ends = {
            recording: list(accumulate((end for _, end in ranges), max))
            for recording, ranges in self._time_ranges.items()
        }

    def __contains__(self, clip: Clip) -> bool:
        """Return whether `clip` overlaps a training clip, or a duplicate of one."""
        recording = self._get_recording(clip.content_hash)
        earlier_count = bisect_left(self._time_ranges.get(recording, []), (clip.end or math.inf,))
        return earlier_count > 0 and self._max_ends[recording][earlier_count - 1] > (
            clip.start or 0
        )

    def find_shared_groups(self, clips: Sequence[Clip]) -> list[str]:
        """Return the groups of `clips` that were trained on. A file counts as a group too."""
        return sorted(
            {
                clip.group or clip.path
                for clip in clips
                if clip.group in self._groups
                or self._get_recording(clip.content_hash) in self._time_ranges
            }
        )

    def exclude_from_testing(self, split: Split) -> Split:
        """Return `split` without the test clips that the models were trained on."""
        if not self._time_ranges:
            return split
        excluded_keys = {clip.key for fold in split.folds for clip in fold.test if clip in self}
        folds = [
            replace(fold, test=[clip for clip in fold.test if clip.key not in excluded_keys])
            for fold in split.folds
        ]
        notes = list(split.notes)
        if clip_count := len(excluded_keys):
            message = (
                f"An exported network trained on {clip_count:,} clips, so no score counts them."
            )
            notes.append(Diagnostic("exported-network-overlap", message, clip_count=clip_count))
        if groups := self.find_shared_groups([clip for fold in folds for clip in fold.test]):
            message = (
                "An exported network trained on other clips of these tested groups: "
                f"{format_names(groups, 20)}."
            )
            notes.append(Diagnostic("exported-network-groups", message, group_count=len(groups)))
        folds = [fold for fold in folds if fold.test or fold.name == FINAL_FOLD]
        return Split(folds, split.description, notes)

    def _get_recording(self, content_hash: str) -> str:
        return self._recording_by_hash.get(content_hash, content_hash)


def group_duplicate_recordings(fingerprints: Mapping[str, str]) -> dict[str, str]:
    """Map the content hash of each file that has a duplicate to the least hash among them.

    `fingerprints` holds acoustic fingerprints by content hash. Empty ones match nothing.
    """
    from asc_pipeline.audio.acoustic_fingerprint import find_duplicate_pairs

    hashes = sorted(content_hash for content_hash, value in fingerprints.items() if value)
    index_pairs = find_duplicate_pairs([fingerprints[content_hash] for content_hash in hashes])
    return label_components((hashes[first], hashes[second]) for first, second in index_pairs)
