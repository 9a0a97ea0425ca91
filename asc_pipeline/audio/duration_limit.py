"""A scoped limit on decoded audio. A small compressed file can decode to many hours."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from asc_pipeline.errors import InputError
from asc_pipeline.schemas.base import Seconds

# Stereo at 192 kHz. Audio with more values per second has a proportionally lower duration limit.
MAX_VALUES_PER_SECOND = 384_000
DURATION_TOLERANCE_SECONDS: Seconds = 0.1  # Lossy encoders pad the audio to whole frames.

_max_seconds: ContextVar[Seconds | None] = ContextVar("max_seconds", default=None)


class DurationLimitError(InputError):
    """Audio exceeds the limit of `limit_duration`. It may be valid, so it is not skipped."""


@contextmanager
def limit_duration(max_seconds: Seconds) -> Iterator[None]:
    """Stop decoding any file that is opened in this context once it exceeds `max_seconds`."""
    reset_token = _max_seconds.set(max_seconds)
    try:
        yield
    finally:
        _max_seconds.reset(reset_token)


def check_duration_limit(seconds: Seconds, values_per_second: int) -> None:
    """Raise `DurationLimitError` if `seconds` of audio exceed the active limit, if there is one.

    Args:
        values_per_second: The sample rate in Hz times the channel count.
    """
    if (max_seconds := _max_seconds.get()) is None:
        return
    seconds -= DURATION_TOLERANCE_SECONDS
    if seconds > max_seconds:
        raise DurationLimitError(
            f"The audio is longer than --max-seconds={max_seconds:g}. Split it, or raise the limit."
        )
    if seconds * values_per_second > max_seconds * MAX_VALUES_PER_SECOND:
        raise DurationLimitError(
            f"The audio has {values_per_second:,} samples per second over all channels, at which "
            f"--max-seconds={max_seconds:g} allows "
            f"{max_seconds * MAX_VALUES_PER_SECOND / values_per_second:.3g} s. Split it, or raise "
            "the limit."
        )
