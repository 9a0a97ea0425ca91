"""Search matches, and suggestions of what to label."""

from pydantic import Field

from asc_pipeline.schemas.base import Schema, Seconds
from asc_pipeline.schemas.clips import Event, Skipped
from asc_pipeline.schemas.diagnostics import ResultWithDiagnostics


class Match(Schema):
    """A time range that is similar to a search query."""

    path: str
    start: Seconds
    end: Seconds
    score: float = Field(description="Higher is more similar; the best has about 1")
    peak: tuple[Seconds, Seconds] = Field(description="The segment in it that is most similar")
    source: str = Field(description="The file's absolute path or URL")


class Matches(ResultWithDiagnostics):
    """The results of a search."""

    matches: list[Match] = Field(description="Best first")
    searched: Seconds
    skipped: list[Skipped]
    columns: dict[str, str] = {}


class Suggestion(Schema):
    """A clip or time range to label or to check."""

    path: str
    start: Seconds | None
    end: Seconds | None
    label: str | None = Field(description="As given, for a training clip; tags are joined by `;`")
    predicted: str | None
    confidence: float | None = Field(None, description="In what was predicted")
    reason: str
    source: str = Field(description="The file's absolute path or URL")
    content: str = Field("", description="The hash of the file's bytes")
    fingerprint: str = Field("", description="The file's acoustic fingerprint; empty for silence")
    group: str = Field("", description="As the data set or the archive's table gives it")
    site: str = ""
    time: str = Field("", description="The recording's start in ISO 8601, if it is known")
    events: tuple[Event, ...] = Field(
        (),
        description="For events: those that overlap the item, as [start, end, label] in file "
        "seconds, unclipped. They are annotated if `label` is not null, and otherwise detected.",
    )


class Suggestions(ResultWithDiagnostics):
    """A ranking of items to label or to check."""

    run: str
    suggestions: list[Suggestion] = Field(description="Best first")
    skipped: list[Skipped] = []
    columns: dict[str, str] = {}
