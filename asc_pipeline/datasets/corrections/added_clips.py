"""Creation of the clips that a label table adds, in groups and folds that leak no test audio."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from asc_pipeline.audio.fingerprint_search import get_duration
from asc_pipeline.datasets.corrections.audio_overlap import AudioRange, OverlapIndex
from asc_pipeline.datasets.corrections.decisions import Decision
from asc_pipeline.datasets.groups import format_group_match
from asc_pipeline.datasets.label_kinds import get_label_kind
from asc_pipeline.datasets.labels import find_column, normalize_spelling
from asc_pipeline.datasets.recording_identity import IdentityCache
from asc_pipeline.schemas.base import Seconds
from asc_pipeline.schemas.clips import Clip, Dataset, FileInfo
from asc_pipeline.storage.filesystem import urls


class RowRejectedError(Exception):
    """A row cannot be applied. The message completes "in TABLE, "."""


class ClipFactory:
    """A factory of clips for `dataset`, which was grouped by `group_by` or `group_pattern`."""

    def __init__(
        self,
        dataset: Dataset,
        group_by: str | None,
        group_pattern: str | None,
        identity_cache: IdentityCache,
    ) -> None:
        self._dataset, self._group_by, self._group_pattern = dataset, group_by, group_pattern
        self._identity_cache = identity_cache
        self._identities = identity_cache.identify_files(clip.file for clip in dataset.clips)
        test_clips_first = sorted(dataset.clips, key=lambda clip: not clip.test_only)
        self._group_members = {
            normalize_spelling(clip.group): clip for clip in test_clips_first if clip.group
        }
        self._labelled_clips: dict[AudioRange, list[Clip]] = defaultdict(list)
        for clip in dataset.clips:
            if clip.label or get_label_kind(dataset.task).is_multi_label:
                content_hash = self._identities[clip.file].content or clip.file.url
                self._labelled_clips[AudioRange(content_hash, clip.start, clip.end)].append(clip)
        self._index = OverlapIndex(self._labelled_clips, dict(self._identities.values()))
        self._added_files: list[FileInfo] = []

    def expect_files(self, files: Sequence[FileInfo]) -> None:
        """Register the files that clips may be added from, so that one search covers them all."""
        self._added_files = [file for file in files if file not in self._identities]

    def create_clip(
        self,
        file: FileInfo,
        time_range: tuple[Seconds | None, Seconds | None],
        row: Decision,
        siblings: Sequence[Clip],
    ) -> Clip:
        """Return an unlabelled clip. `siblings` are the file's other clips.

        Raises:
            RowRejectedError: If it shares audio with a test clip, or with several folds.
        """
        start, end = time_range
        overlapping_clips = self._find_overlapping_clips(file, start, end)
        if test_clip := next((clip for clip in overlapping_clips if clip.test_only), None):
            raise RowRejectedError(f"its audio overlaps the test clip {test_clip.path}")
        if not _share_folds(overlapping_clips, file):
            raise RowRejectedError(
                f"its audio overlaps {overlapping_clips[0].path}, which it could be trained on and "
                "scored against. Label that clip instead"
            )
        path = siblings[0].path if siblings else urls.redact_url(file.url)
        if related_clips := overlapping_clips or siblings:
            template_clip = min(
                related_clips, key=lambda clip: abs((clip.start or 0) - (start or 0))
            )
            group, extra_columns = template_clip.group, template_clip.extra_columns
        else:
            group = self._choose_group(path, row)
            template_clip = self._group_members.get(
                normalize_spelling(group or ""), Clip(path, file)
            )
            group = template_clip.group or group
            extra_columns = {
                name: row.get_cell(name)
                for clip in self._dataset.clips[:1]
                for name in clip.extra_columns
            }
        return Clip(
            path,
            file,
            group=group,
            start=start,
            end=end,
            extra_columns=extra_columns,
            tested_in=template_clip.tested_in,
            trained_in=template_clip.trained_in,
            test_only=template_clip.test_only,
        )

    def _choose_group(self, path: str, row: Decision) -> str | None:
        """Apply the data set's own grouping rule, or else take the row's group."""
        match = re.search(self._group_pattern, urls.get_name(path)) if self._group_pattern else None
        column = find_column(self._dataset.clips, self._group_by) if self._group_by else None
        site = row.get_cell("site")
        candidate_groups = [
            match and format_group_match(match),
            column and row.get_cell(column),
            self._group_by != "file" and row.group,
            normalize_spelling(site) in self._group_members and site,
            self._group_by == "folder" and urls.get_parent(path),
            "group" in self._dataset.columns and path,  # Such a column may have no empty cell.
        ]
        return next((group for group in candidate_groups if isinstance(group, str) and group), None)

    def _find_overlapping_clips(
        self, file: FileInfo, start: Seconds | None, end: Seconds | None
    ) -> list[Clip]:
        identity = self._identity_cache.identify_files([file])[file]
        ranges = self._index.find_in_recording(identity, start, end)
        if file not in self._identities:
            ranges += self._index.find_excerpts(file, start, end)
            ranges += self._containing_test_ranges.get(identity.content, ())
        return [
            clip
            for audio_range in dict.fromkeys(ranges)
            for clip in self._labelled_clips[audio_range]
        ]

    @cached_property
    def _containing_test_ranges(self) -> dict[str, list[AudioRange]]:
        """Return the test clips that each added file was cut from, by its content hash."""
        fingerprints = dict(self._identity_cache.identify_files(self._added_files).values())
        min_duration = min(map(get_duration, filter(None, fingerprints.values())), default=math.inf)
        index = OverlapIndex(
            [AudioRange(content_hash, None, None) for content_hash in fingerprints], fingerprints
        )
        ranges_by_hash = defaultdict(list)
        for audio_range, clips in self._labelled_clips.items():
            fingerprint = self._identities[clips[0].file].fingerprint
            is_longer = fingerprint and get_duration(fingerprint) > min_duration
            if is_longer and any(clip.test_only for clip in clips):
                for excerpt in index.find_excerpts(
                    clips[0].file, audio_range.start, audio_range.end
                ):
                    ranges_by_hash[excerpt.content].append(audio_range)
        return ranges_by_hash


def _share_folds(clips: Sequence[Clip], file: FileInfo) -> bool:
    """Return whether a clip of `file` can always be in the same fold as all of `clips`."""
    if len({(clip.tested_in, clip.trained_in) for clip in clips}) > 1:
        return False
    groups = {clip.group for clip in clips}
    return (len(groups) == 1 and None not in groups) or all(
        clip.tested_in or clip.file == file for clip in clips
    )
