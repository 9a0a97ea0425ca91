"""The part of a batch directory that a call with `--since` or `--until` may change."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from asc_pipeline.datasets.loaders.period_selection import PeriodListing, is_in_period
from asc_pipeline.datasets.recording_metadata.header import decode_stamp, is_current_stamp
from asc_pipeline.datasets.recording_metadata.origins import Origins
from asc_pipeline.inference.batch.entries import Entry
from asc_pipeline.inference.batch.recordings import Recording
from asc_pipeline.inference.batch.scanning import get_recording_id
from asc_pipeline.schemas.batches import BatchState
from asc_pipeline.schemas.clips import Dataset, FileInfo
from asc_pipeline.storage.filesystem import urls


@dataclass(frozen=True)
class PeriodScope:
    """The listed clips in a period, and the stored entries to compare them with.

    The other entries never reach the planner, so none can be matched as deleted or moved.
    """

    listing: PeriodListing
    dataset: Dataset
    entries: Sequence[Entry]

    @classmethod
    def from_listing(
        cls, listing: PeriodListing, entries: Sequence[Entry], origins: Origins
    ) -> Self:
        """Select from `listing`, and from all of the directory's `entries`."""
        if not listing.period:
            return cls(listing, listing.dataset, entries)
        dataset = listing.select_clips(origins, _get_stored_stamps(listing.dataset, entries))
        # A new time option may have moved a file with rows into the period.
        selected_urls = _get_urls(dataset)
        selected_entries = [
            entry
            for entry in entries
            if entry.url in selected_urls or _is_entry_in_period(listing, entry)
        ]
        return cls(listing, dataset, selected_entries)

    def filter_recordings(self, recordings: Sequence[Recording]) -> list[Recording]:
        """Drop the recordings outside the period whose path a selected file has taken."""
        return [
            recording
            for recording in recordings
            if recording.clips
            or not self.listing.period
            or _is_entry_in_period(self.listing, recording.entries[0])
        ]

    def filter_missing(self, recordings: Sequence[Recording]) -> list[Recording]:
        """Drop the recordings that seem missing only because the period excluded their path."""
        excluded_urls = (
            _get_urls(self.listing.dataset) - _get_urls(self.dataset)
            if self.listing.period
            else set()
        )
        return [
            recording
            for recording in recordings
            if recording.was_missing
            or not (
                recording.url in excluded_urls
                or self.listing.directory_filter.is_in_rejected_directory(recording.url)
            )
        ]

    def merge_state(
        self, old_state: BatchState, new_state: BatchState, recordings: Sequence[Recording]
    ) -> BatchState:
        """Return `new_state`, of `recordings`, with what `old_state` stores about all others."""
        if not self.listing.period:
            return new_state
        selected_urls = _get_urls(self.dataset)
        other_inspections = {
            url: inspection
            for url, inspection in old_state.inspections.items()
            if url not in selected_urls
        }
        other_ids = set(old_state.missing).difference(map(get_recording_id, recordings))
        return new_state.model_copy(
            update={
                "inspections": other_inspections | new_state.inspections,
                "excerpts": old_state.excerpts | new_state.excerpts,
                "missing": sorted(other_ids.union(new_state.missing)),
            }
        )


def _is_entry_in_period(listing: PeriodListing, entry: Entry) -> bool:
    return bool(is_in_period(listing.period, entry.placement.start_time, entry.url))


def _get_urls(dataset: Dataset) -> set[str]:
    return {urls.redact_url(clip.file.url) for clip in dataset.clips}


def _get_stored_stamps(
    dataset: Dataset, entries: Sequence[Entry]
) -> dict[FileInfo, datetime | None]:
    """Return the header's time for each listed file that is unchanged since it was predicted."""
    stamps = {
        (entry.url, entry.fingerprint): entry.placement.stamp
        for entry in entries
        if entry.fingerprint and is_current_stamp(entry.placement.stamp)
    }
    return {
        clip.file: decode_stamp(stamp)
        for clip in dataset.clips
        if (stamp := stamps.get((urls.redact_url(clip.file.url), clip.file.stat_signature)))
    }
