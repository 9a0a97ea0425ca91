"""The job that predicts clips and writes their rows to one part."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from asc_pipeline.execution.jobs import JobContext
from asc_pipeline.extraction.hashing import hash_file
from asc_pipeline.inference.batch import parts
from asc_pipeline.inference.batch.decision import Decision
from asc_pipeline.inference.batch.entries import CURRENT_VERSION, format_source
from asc_pipeline.inference.batch.parts import EntryKey
from asc_pipeline.inference.batch.planning import PendingClip
from asc_pipeline.inference.batch.rows import build_rows
from asc_pipeline.inference.flag_totals import FlagTotals
from asc_pipeline.inference.model import Model
from asc_pipeline.inference.timelines import ClipFailure, ClipSource, predict_clips
from asc_pipeline.schemas.clips import AudioMetadata, Skipped
from asc_pipeline.storage.filesystem import urls


class PartResult(NamedTuple):
    """The result of one `PartWriter`."""

    skipped: list[Skipped]
    metadata_by_path: dict[str, AudioMetadata]
    flag_totals: FlagTotals


@dataclass(frozen=True)
class PartWriter:
    """The job for `pending_clips`, whose stored deep features, if any, are in `sources`."""

    model: Model
    decision: Decision
    timeline: bool
    part_url: str
    pending_clips: Sequence[PendingClip]
    sources: Sequence[ClipSource]

    def __call__(self, context: JobContext) -> PartResult:
        """Predict the clips, and replace their rows in the part with one atomic write."""
        unhashed_files = {
            source.clip.file for source in self.sources if not source.clip.content_hash
        }
        scan_results = {file: hash_file(file) for file in unhashed_files}
        results = predict_clips(self.model, self.sources, True, context)
        shared_columns = {
            "run": self.decision.run,
            "model": self.decision.model_id,
            "task": self.model.task,
            "predicted_at": datetime.now(UTC),
            "timeline": self.timeline,
            "version": CURRENT_VERSION,
            "min_confidence": self.decision.min_confidence,
        }
        skipped, timelines, rows, removed_keys = [], {}, [], set[EntryKey]()
        for pending_clip, (clip, *_), result in zip(
            self.pending_clips, self.sources, results, strict=True
        ):
            scan_result = scan_results.get(clip.file)
            if scan_result and scan_result.changed:
                result = ClipFailure(scan_result.changed[clip.file], is_file_changed=True)
            content_hash = scan_result.hashes.get(clip.file) if scan_result else clip.content_hash
            if isinstance(result, ClipFailure):
                skipped.append(Skipped.from_clip(clip, result.reason))
                if not result.is_file_changed:  # Only the rows of overwritten audio are invalid.
                    url, entries = urls.redact_url(clip.file.url), pending_clip.replaced_entries
                    removed_keys |= {
                        entry.key
                        for entry in entries
                        if entry.url == url and entry.content != content_hash
                    }
                continue
            timelines[clip.path, clip.start] = result
            removed_keys |= {entry.key for entry in pending_clip.replaced_entries}
            # Dask repeats a job whose worker is lost, even if the job has written the part.
            removed_keys.add((format_source(clip), content_hash or ""))
            acoustic_fingerprint = (
                result.audio_metadata.acoustic_fingerprint if result.audio_metadata else None
            )
            clip_columns = shared_columns | {
                "source": format_source(clip),
                "fingerprint": clip.file.stat_signature,
                "content": content_hash,
                "signature": pending_clip.signature
                if acoustic_fingerprint is None
                else acoustic_fingerprint,
            }
            new_rows = build_rows(
                clip, pending_clip.placement, result, self.decision, timeline=self.timeline
            )
            rows += [row | clip_columns for row in new_rows]
        if rows or removed_keys:
            parts.replace_rows(self.part_url, removed_keys, rows)
        metadata_by_path = {
            path: scores.audio_metadata
            for (path, _), scores in timelines.items()
            if scores.audio_metadata
        }
        return PartResult(skipped, metadata_by_path, FlagTotals(timelines.values()))
