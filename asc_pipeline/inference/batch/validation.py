"""Rejection of a call that has no usable audio."""

from collections.abc import Sequence

from asc_pipeline.errors import InputError
from asc_pipeline.schemas.clips import Skipped


def check_has_clips(
    clip_count: int,
    skipped: Sequence[Skipped],
    verb: str = "label",
    *,
    error_type: type[InputError] = InputError,
) -> None:
    """Raise `error_type`, with the first reasons in `skipped`, if `clip_count` is 0."""
    if not clip_count:
        causes = "".join(f" {file.location}: {file.reason}." for file in skipped[:5])
        raise error_type(f"There is no audio to {verb}.{causes}")
