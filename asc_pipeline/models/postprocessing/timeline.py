"""A clip's probabilities over time, which every problem type decodes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.models.heads.rejection import ClipDecision, FlagCodes
from asc_pipeline.models.heads.windows import compute_window_spans
from asc_pipeline.schemas.clips import AudioMetadata, Clip, Segment
from asc_pipeline.schemas.predictions import FLAGS, Prediction

TimeRange = Sequence[float | None]  # Start and end in seconds; None is the file's boundary.


class Timeline(NamedTuple):
    """A model's output, with a row for each segment of a clip or, for events, for each window.

    Attributes:
        times: Start and end in seconds from the start of the file, shape (row, 2).
        probabilities: Shape (row, class).
        flag_codes: Indices into `FLAGS`, shape (row,); 0 means not flagged.
        audio_metadata: The metadata of the clip's file, if it was read.
    """

    times: NDArray[np.float64]
    probabilities: NDArray[np.floating]
    flag_codes: FlagCodes
    audio_metadata: AudioMetadata | None = None

    @classmethod
    def from_segments(
        cls,
        clip: Clip,
        segments: Sequence[Segment],
        probabilities: NDArray[np.floating],
        flag_codes: FlagCodes,
        step_seconds: float | None,
    ) -> Timeline:
        """Create the timeline of a clip.

        Args:
            clip: The clip, whose start is added to the segments' times.
            segments: Its segments.
            probabilities: Shape (row, class).
            flag_codes: Shape (segment,). A segment's code is repeated for each of its windows.
            step_seconds: The length of a window, or None for one row for each segment.
        """
        segment_times = [
            compute_window_spans(segment, step_seconds) if step_seconds else np.array([segment[:2]])
            for segment in segments
        ]
        file_times = (np.concatenate(segment_times) + (clip.start or 0)).round(6)
        return cls(file_times, probabilities, flag_codes.repeat(list(map(len, segment_times))))

    def iterate_rows(self) -> Iterator[tuple[TimeRange, ClipDecision]]:
        """Yield each row's time range, with its probabilities and flag code."""
        decisions = map(ClipDecision, self.probabilities, self.flag_codes.tolist(), strict=True)
        return zip(self.times.tolist(), decisions, strict=True)

    def sum_seconds_by_flag(self) -> dict[str | None, float]:
        """Return the total duration of the rows with each flag; None is the unflagged audio."""
        durations = np.bincount(self.flag_codes, np.diff(self.times)[:, 0], len(FLAGS))
        return dict(zip(FLAGS, durations.tolist(), strict=True))


def split_timelines(
    clips: Sequence[Clip],
    segments: Sequence[Sequence[Segment]],
    probabilities: NDArray[np.floating],
    flag_codes: FlagCodes,
    step_seconds: float | None,
) -> list[Timeline]:
    """Split arrays that concatenate several clips into a timeline for each clip.

    `segments` has a sequence for each clip. See `Timeline.from_segments` for the other arguments.
    """
    timelines = []
    row_offset = segment_offset = 0
    for clip, clip_segments in zip(clips, segments, strict=True):
        clip_codes = flag_codes[segment_offset : segment_offset + len(clip_segments)]
        timeline = Timeline.from_segments(
            clip, clip_segments, probabilities, clip_codes, step_seconds
        )
        row_count = len(timeline.times)
        clip_probabilities = probabilities[row_offset : row_offset + row_count]
        timelines.append(timeline._replace(probabilities=clip_probabilities))
        row_offset += row_count
        segment_offset += len(clip_segments)
    return timelines


def create_prediction(
    clip: Clip,
    time_range: TimeRange,
    classes: Sequence[str],
    probabilities: NDArray[np.floating],
    *,
    flag_code: int = 0,
    class_index: int | None = None,
) -> Prediction:
    """Create a prediction from `probabilities`, shape (class,). A flagged one has no label.

    The label is the class at `class_index`, by default the most probable. It is listed first among
    the probabilities, followed by the other classes in descending order.
    """
    ranked_indices = np.argsort(-probabilities, kind="stable").tolist()
    if class_index is not None:
        ranked_indices.insert(0, class_index)
    values = probabilities.tolist()
    ranked_probabilities = {classes[index]: values[index] for index in ranked_indices}
    label, confidence = next(iter(ranked_probabilities.items()))
    # `model_construct` skips validation, which these values do not need.
    return Prediction.model_construct(
        path=clip.path,
        label=None if flag_code else label,
        labels=None,
        flag=FLAGS[flag_code],
        confidence=confidence,
        start=time_range[0],
        end=time_range[1],
        probabilities=ranked_probabilities,
    )
