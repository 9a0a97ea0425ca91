"""The options of a batch update."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from asc_pipeline.datasets.recording_metadata.periods import Period
from asc_pipeline.datasets.tabular.columns import ColumnMapping
from asc_pipeline.schemas.decision_options import DecisionOptions


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """What a batch update reads and writes. `asc_pipeline.predict_batch` describes each field.

    A field of `decision` that is None keeps the value that the directory has stored.
    """

    relabel: bool = False
    timeline: bool = False
    decision: DecisionOptions = field(default_factory=DecisionOptions)
    period: Period = field(default_factory=Period)
    audio_root: str | None = None
    columns: ColumnMapping = ()
    time_pattern: str | None = None
    site_pattern: str | None = None
    clock_zone: str | None = None
    clock_corrections: Sequence[str] = ()
