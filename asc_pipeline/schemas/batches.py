"""The result of a batch prediction, and the state of its directory."""

from typing import ClassVar

from pydantic import Field

from asc_pipeline.schemas.base import Schema
from asc_pipeline.schemas.clips import Skipped
from asc_pipeline.schemas.decision_options import DecisionOptions
from asc_pipeline.schemas.diagnostics import ResultWithDiagnostics


class BatchUpdateResult(ResultWithDiagnostics):
    """What a batch prediction added to its directory."""

    run: str
    out: str
    labelled: int
    unchanged: int
    moved: int = Field(0, description="Of the unchanged, those found under a new name")
    outdated: int = Field(0, description="Of the unchanged, those that another model labelled")
    labelled_seconds: float = Field(0, description="The duration of the audio that was labelled")
    skipped: list[Skipped]
    columns: dict[str, str] = {}


class Inspection(Schema):
    """What decoding excerpts of one version of a file showed."""

    fingerprint: str
    content: str
    signature: str
    seconds: float
    is_silent: bool = Field(description="Whether its samples are constant")
    edited_from: list[str] = Field(description="Contents that it extends or was trimmed from")
    stamp: str = ""


class BatchState(Schema):
    """What a batch directory stores beside its rows."""

    # Ignoring a newer option would relabel the directory by a different rule.
    rejects_unknown_fields: ClassVar[bool] = True

    options: DecisionOptions | None = None
    inspections: dict[str, Inspection] = Field({}, description="By URL")
    excerpts: dict[str, bool] = Field({}, description="Whether one file holds another's audio")
    missing: list[str] = Field([], description="IDs of recordings that have left their path")
