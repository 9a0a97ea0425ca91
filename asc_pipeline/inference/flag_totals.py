"""Totals of flagged audio, and the diagnostics that report them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Self

from asc_pipeline.formatting import format_count, format_duration
from asc_pipeline.models.postprocessing.timeline import Timeline
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.predictions import FLAGS

# A clip beyond either limit is long, and probably needs a label for each segment.
MIN_LONG_CLIP_SECONDS = 55
MAX_SHORT_CLIP_SEGMENT_COUNT = 5


class FlagTotals:
    """The duration of predicted audio with each flag, and the number of long clips.

    Attributes:
        seconds_by_flag: The total duration by flag. The key None holds the audio without a flag.
    """

    def __init__(self, timelines: Iterable[Timeline] = ()) -> None:
        self.seconds_by_flag: dict[str | None, float] = defaultdict(float)
        self.long_clip_count = 0
        for timeline in timelines:
            clip_seconds_by_flag = timeline.sum_seconds_by_flag()
            for flag, seconds in clip_seconds_by_flag.items():
                self.seconds_by_flag[flag] += seconds
            if (
                len(timeline.times) > MAX_SHORT_CLIP_SEGMENT_COUNT
                or sum(clip_seconds_by_flag.values()) >= MIN_LONG_CLIP_SECONDS
            ):
                self.long_clip_count += 1

    @classmethod
    def merge_totals(cls, partial_totals: Iterable[Self]) -> Self:
        """Return the sum of `partial_totals`."""
        merged_totals = cls()
        for totals in partial_totals:
            merged_totals.long_clip_count += totals.long_clip_count
            for flag, seconds in totals.seconds_by_flag.items():
                merged_totals.seconds_by_flag[flag] += seconds
        return merged_totals

    def diagnose_flags(self, *, has_times: bool) -> list[Diagnostic]:
        """Report flagged audio, and long clips unless the predictions have start and end times."""
        diagnostics = []
        total_seconds = sum(self.seconds_by_flag.values())
        flagged_seconds = {
            flag: float(seconds)
            for flag in FLAGS[1:]
            if (seconds := self.seconds_by_flag.get(flag))
        }
        if flagged_seconds:
            flag_summary = " and ".join(
                f"{format_duration(seconds)} ({seconds / total_seconds:.1%}) as {flag}"
                for flag, seconds in flagged_seconds.items()
            )
            diagnostics.append(
                Diagnostic(
                    "flagged-audio",
                    f"Of {format_duration(total_seconds)} of audio, flagged {flag_summary}. "
                    "Flagged audio has no label.",
                    total_seconds=float(total_seconds),
                    flagged_seconds=flagged_seconds,
                )
            )
        if self.long_clip_count and not has_times:
            diagnostics.append(
                Diagnostic(
                    "long-recordings",
                    f"Labelled {format_count(self.long_clip_count, 'long recording')} with one "
                    "prediction each. Pass --timeline to label each segment.",
                    clip_count=self.long_clip_count,
                )
            )
        return diagnostics
