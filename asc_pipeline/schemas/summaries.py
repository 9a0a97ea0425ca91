"""The summary of a batch directory."""

from pydantic import Field

from asc_pipeline.schemas.diagnostics import ResultWithDiagnostics


class Summary(ResultWithDiagnostics):
    """The duration of each label, grouped by the columns `by`."""

    by: list[str]
    rows: list[dict[str, str | int | float | None]] = Field(
        description="Each has those columns, a label and flag, their seconds and share, and the "
        "seconds recorded. Time that is flagged, or below the minimum confidence, has no label"
    )
