"""Scales patches in dB for a network, to remove a recorder's gain or frequency response."""

import math

from torch import Tensor

from asc_pipeline.errors import InputError
from asc_pipeline.schemas.networks import LevelsConfig

NEPERS_PER_DECIBEL = math.log(10) / 10  # Of power


def normalize_levels(patches: Tensor, levels: LevelsConfig) -> Tensor:
    """Scale (patch, channel, frequency, time) in dB to a network's input, of the same shape.

    `onnx_graph` has the same steps as ONNX nodes, and a test compares the two.
    """
    x = patches.float()
    if levels.relative_to:
        x = x - _compute_reference_level(x, *levels.relative_to)
    x = x.clamp(min=levels.floor)
    if levels.whiten:
        # The lower half's maximum is the median, for which ONNX has no operator.
        lower_half = x.topk((x.shape[3] + 1) // 2, largest=False, sorted=False).values
        x = x - lower_half.amax(3, keepdim=True)
    return (x - levels.mean) / levels.deviation


def _compute_reference_level(x: Tensor, first_row: int, end_row: int) -> Tensor:
    """Return the mean in dB of those rows' mean powers: robust to silence or a loud row."""
    if end_row > x.shape[2]:
        raise InputError(f"levels.relative_to ends at row {end_row}, but a patch has {x.shape[2]}.")
    rows = x[:, :, first_row:end_row]
    peaks = rows.amax(3, keepdim=True)
    relative_powers = (
        (rows - peaks) * NEPERS_PER_DECIBEL
    ).exp()  # At most 1, so they cannot overflow.
    row_levels = peaks + relative_powers.mean(3, keepdim=True).log() / NEPERS_PER_DECIBEL
    return row_levels.mean((1, 2), keepdim=True)
