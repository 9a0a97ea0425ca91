"""The times of annotated events, in relation to the durations of their recordings."""

from collections.abc import Callable, Iterator, Sequence

from asc_pipeline.errors import InputError
from asc_pipeline.schemas.clips import Clip, Event, FileInfo

END_TOLERANCE_SECONDS = 0.5


def check_event_times(clip: Clip, end_seconds: float) -> None:
    """Raise `InputError` if an event of `clip` starts after `end_seconds`, the end of its audio."""
    if clip.events and (last := max(clip.events)).start > end_seconds + END_TOLERANCE_SECONDS:
        raise InputError(
            f"{clip.path} ends at {end_seconds:.1f} s, but has an event at {last.start:g} s. Are "
            "those its own annotations, and in seconds?"
        )


def split_event(
    event: Event,
    first_clip: Clip,
    last: Clip | None,
    clips: Sequence[Clip],
    get_duration: Callable[[FileInfo], float],
) -> Iterator[tuple[Clip, Event]]:
    """Yield the part in each file of an event that starts in `first_clip` and ends in `last`.

    The times of `event` count from the start of `first_clip`. It also covers the `clips` whose
    paths sort between the two, if it is long enough.
    """
    if last is None:  # Its audio is missing.
        yield (
            first_clip,
            event._replace(end=max(event.start, min(event.end, get_duration(first_clip.file)))),
        )
        return
    intermediate_clips = sorted(
        (clip for clip in clips if first_clip.path < clip.path < last.path),
        key=lambda clip: clip.path,
    )
    reaches_last = (
        sum(get_duration(clip.file) for clip in [first_clip, *intermediate_clips]) < event.end
    )
    covered_clips = [first_clip, *intermediate_clips, last] if reaches_last else [first_clip, last]
    start, end, label = event
    for clip in covered_clips:
        duration = get_duration(clip.file)
        if end > 0:
            yield clip, Event(start, round(max(start, min(end, duration)), 6), label)
        start, end = 0, end - duration
