"""Summaries that classification and detection both report: by flag and by clip column."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.predictions import FLAGS, Flag


def compute_flag_fractions(flag_codes: NDArray[np.integer]) -> dict[Flag, float]:
    """Return the fraction of `flag_codes` that has each flag."""
    return {flag: float(np.mean(flag_codes == code)) for code, flag in enumerate(FLAGS) if flag}


def get_column_values(clips: Sequence[Clip], column: str) -> list[str]:
    """Return each clip's value in the extra column `column`, or its group if it has none."""
    return [clip.extra_columns.get(column, clip.group or "") for clip in clips]
