"""The plan of what an update changes in a batch directory. Planning does no I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from asc_pipeline.datasets.recording_metadata.origins import Origin, Origins
from asc_pipeline.inference.batch.decision import Decision
from asc_pipeline.inference.batch.entries import (
    CURRENT_VERSION,
    ENTIRE_FILE,
    MIGRATED_VERSION,
    Entry,
    TimeRange,
    format_source,
    get_time_range,
)
from asc_pipeline.inference.batch.identity import AudioIndex
from asc_pipeline.inference.batch.matching import Matches
from asc_pipeline.inference.batch.placement import Placement, select_stamp
from asc_pipeline.inference.batch.recordings import Recording
from asc_pipeline.inference.batch.unlisted_placement import get_unlisted_placement
from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.schemas.clips import Clip


class PendingClip(NamedTuple):
    """A clip to predict. Its rows replace those of `replaced_entries` in one atomic write."""

    clip: Clip
    placement: Placement
    replaced_entries: tuple[Entry, ...] = ()  # All in one part
    signature: str | None = None


@dataclass
class BatchPlan:
    """The changes to a directory, and the counts to report."""

    updates: list[tuple[Entry, Entry]] = field(default_factory=list)  # Old and new; no inference
    deletions: list[Entry] = field(default_factory=list)
    pending_clips: list[PendingClip] = field(default_factory=list)
    unlisted_clips: list[PendingClip] = field(default_factory=list)  # Need stored deep features
    outdated_entries: list[Entry] = field(default_factory=list)  # Keep another model's labels
    listed_outdated_count: int = 0
    moved_count: int = 0
    listed_origins: list[Origin] = field(default_factory=list)
    duplicate_paths: list[str] = field(default_factory=list)
    reused_paths: list[str] = field(default_factory=list)  # Now hold another recording
    narrowed_paths: list[str] = field(default_factory=list)  # Time ranges replace an entire file.


def plan_batch_update(
    recordings: Sequence[Recording],
    matches: Matches,
    audio_index: AudioIndex,
    decision: Decision,
    origins: Origins,
    *,
    relabel: bool,
) -> BatchPlan:
    """Return the changes after which each of `recordings` has current rows exactly once.

    With `relabel`, the rows of other models are replaced too.
    """
    planner = _Planner(audio_index, decision, origins, relabel)
    merged_by_representative: dict[Recording, list[Recording]] = defaultdict(list)
    for recording, representative in matches.representatives.items():
        merged_by_representative[representative].append(recording)
        planner.plan.duplicate_paths += [clip.path for clip in recording.clips[:1]]
    recut_entries: dict[Recording, list[Entry]] = defaultdict(list)
    for recording, new_recordings in matches.recuts.items():
        for new_recording in new_recordings:
            recut_entries[new_recording] += recording.entries
    displaced_urls = set()
    for recording in recordings:
        if recording in matches.representatives or recording in matches.recuts:
            planner.obsolete_entries += recording.entries if recording in matches.recuts else []
            continue
        merged_recordings = [
            other for other in merged_by_representative[recording] if other not in matches.recuts
        ]
        if recording.clips:
            planner.plan_listed(recording, merged_recordings, recut_entries[recording])
        else:
            entries = (
                entry for member in (recording, *merged_recordings) for entry in member.entries
            )
            planner.plan_unlisted(entries, use_options=recording.is_in_input_directory)
            displaced_urls.add(recording.url)
    plan = planner.plan
    plan.reused_paths = [
        member.clips[0].path
        for member in recordings
        if member.is_new and member.url in displaced_urls
    ]
    replaced_keys = {
        entry.key for pending_clip in plan.pending_clips for entry in pending_clip.replaced_entries
    }
    plan.deletions = [entry for entry in planner.obsolete_entries if entry.key not in replaced_keys]
    return plan


@dataclass
class _Planner:
    """The inputs of `plan_batch_update`, and the plan so far."""

    audio_index: AudioIndex
    decision: Decision
    origins: Origins
    relabel: bool
    plan: BatchPlan = field(default_factory=BatchPlan)
    obsolete_entries: list[Entry] = field(default_factory=list)

    def plan_listed(
        self,
        recording: Recording,
        merged_recordings: Sequence[Recording],
        recut_entries: Sequence[Entry],
    ) -> None:
        """Plan a listed file, which inherits `recut_entries` and the merged recordings' rows."""
        clips = {get_time_range(clip): clip for clip in recording.clips}
        if ENTIRE_FILE in clips:  # Its time ranges would be counted twice.
            clips = {ENTIRE_FILE: clips[ENTIRE_FILE]}
        reusable_entries: dict[TimeRange, Entry] = {}
        obsolete_entries, unlisted_entries = [*recut_entries], []
        for owner in (recording, *merged_recordings):
            # A signature covers one excerpt, so it cannot show that an edit changed nothing.
            is_edited = owner is not recording and owner.url == recording.url
            is_valid = self.audio_index.is_same_audio(owner, recording) and not (
                is_edited or recording.has_stale_rows
            )
            for entry in owner.entries:
                time_range = entry.time_range
                if (
                    is_valid
                    and entry.content == recording.content
                    and time_range in clips
                    and time_range not in reusable_entries
                ):
                    reusable_entries[time_range] = entry
                elif is_valid and not any(_has_overlap(time_range, other) for other in clips):
                    unlisted_entries.append(entry)
                else:
                    obsolete_entries.append(entry)
        if ENTIRE_FILE not in clips and any(
            entry.time_range == ENTIRE_FILE for entry in obsolete_entries
        ):
            self.plan.narrowed_paths.append(recording.clips[0].path)
        self.obsolete_entries += obsolete_entries
        self.plan_unlisted(unlisted_entries, use_options=False)
        stamp = select_stamp(
            member.stamp
            for member in (recording, *merged_recordings)
            if self.audio_index.is_same_audio(member, recording)
            or (member.url != recording.url and member.stem == recording.stem)
        )
        replaced_entries = tuple(
            entry for entry in obsolete_entries if entry.part_url == obsolete_entries[0].part_url
        )
        for time_range, clip in clips.items():
            placement = Placement.from_clip(clip, stamp, self.origins)
            self.plan.listed_origins.append(placement.origin)
            pending_clip = PendingClip(clip, placement, replaced_entries, recording.signature)
            if time_range in reusable_entries:
                self._plan_reuse(reusable_entries[time_range], pending_clip)
            else:
                self.plan.pending_clips.append(pending_clip)

    def plan_unlisted(self, entries: Iterable[Entry], *, use_options: bool) -> None:
        """Plan one recording's entries that are not listed. Only repeated ones are removed.

        With `use_options`, this call's options for sites and times apply to them.
        """
        retained_ranges: set[TimeRange] = set()
        for entry in sorted(entries, key=lambda entry: entry.time_range != ENTIRE_FILE):
            if retained_ranges & {ENTIRE_FILE, entry.time_range}:
                self.obsolete_entries.append(entry)
                continue
            retained_ranges.add(entry.time_range)
            placement = get_unlisted_placement(entry, self.origins, use_options=use_options)
            updated_entry = entry._replace(
                placement=placement, version=entry.version or MIGRATED_VERSION
            )
            updated_entry = self._plan_update(entry, updated_entry)
            if self._needs_inference(updated_entry):
                self.plan.unlisted_clips.append(
                    PendingClip(
                        entry.to_clip(),
                        updated_entry.placement,
                        (updated_entry,),
                        entry.signature,
                    )
                )

    def _plan_reuse(self, entry: Entry, pending_clip: PendingClip) -> None:
        clip, source = pending_clip.clip, format_source(pending_clip.clip)
        is_same_placement = entry.placement.digest == pending_clip.placement.digest
        updated_entry = entry._replace(
            source=source,
            path=entry.path if source == entry.source else clip.path,
            fingerprint=clip.file.stat_signature,
            signature=pending_clip.signature,
            version=entry.version or MIGRATED_VERSION,
            placement=entry.placement if is_same_placement else pending_clip.placement,
        )
        updated_entry = self._plan_update(entry, updated_entry)
        if self._needs_inference(updated_entry):
            self.plan.pending_clips.append(pending_clip._replace(replaced_entries=(updated_entry,)))
        else:
            self.plan.moved_count += source != entry.source
            self.plan.listed_outdated_count += self._is_outdated(entry)

    def _plan_update(self, entry: Entry, updated_entry: Entry) -> Entry:
        """Add the thresholds that stored probabilities can take, and record any change."""
        decision = self.decision
        problem_type = get_problem_type(entry.task)
        if not problem_type.is_multi_label:
            updated_entry = updated_entry._replace(min_confidence=decision.min_confidence)
        elif (
            not problem_type.is_timed
            and decision.is_same_model(entry)
            and decision.applies_to_old_rows
        ):
            updated_entry = updated_entry._replace(
                min_confidence=decision.min_confidence, model=decision.model_id
            )
        if updated_entry != entry:
            self.plan.updates.append((entry, updated_entry))
        if not self.relabel and self._is_outdated(entry):
            self.plan.outdated_entries.append(entry)
        return updated_entry

    def _needs_inference(self, entry: Entry) -> bool:
        if not self.decision.is_same_model(entry):
            return self.relabel
        # Earlier releases flagged calls between digital silence as unfamiliar.
        if self.relabel and entry.has_unfamiliar_audio and entry.version != CURRENT_VERSION:
            return True
        has_other_thresholds = entry.model != self.decision.model_id
        return has_other_thresholds and (self.decision.applies_to_old_rows or self.relabel)

    def _is_outdated(self, entry: Entry) -> bool:
        """Return whether another model predicted `entry`. Release 0.1.0 stored only the run."""
        return (
            not self.decision.is_same_model(entry)
            if entry.model
            else entry.run != self.decision.run
        )


def _has_overlap(first_range: TimeRange, second_range: TimeRange) -> bool:
    return first_range[0] < second_range[1] and second_range[0] < first_range[1]
