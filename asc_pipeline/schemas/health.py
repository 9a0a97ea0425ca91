"""The result of a health check, and the records that a batch directory stores for it."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from asc_pipeline.schemas.base import Schema
from asc_pipeline.schemas.diagnostics import ResultWithDiagnostics

SiteStatus = Literal["ok", "silent", "stopped", "unreadable", "drifted"]


class SiteHealth(Schema):
    """The state of one site. Times are by its recorder's clock."""

    site: str
    status: SiteStatus
    detail: str
    since: datetime | None = Field(None, description="The start of the problem, if it is known")
    last_recording: datetime | None = None


class HealthReport(ResultWithDiagnostics):
    """The state of each site of a batch directory."""

    sites: list[SiteHealth]
    as_of: datetime | None = Field(
        None, description="The time of the check; in UTC if the recordings have a time zone"
    )

    @property
    def problems(self) -> list[SiteHealth]:
        """Return the sites whose status is not `ok`."""
        return [site for site in self.sites if site.status != "ok"]

    def format_summary(self) -> str:
        """Return a sentence with the number of sites that are `ok`, and the time of the check."""
        suffix = f", as of {self.as_of:%Y-%m-%d %H:%M}" if self.as_of else ""
        return f"Sites ok: {len(self.sites) - len(self.problems)} of {len(self.sites)}{suffix}."


class UnreadableFile(Schema):
    """A file that could not be decoded, and so has no rows."""

    site: str
    time: datetime | None = Field(description="Its start by the recorder's clock, without a zone")
    utc_offset: float | None = Field(None, description="In hours")
    modified_at: float = Field(0, description="In seconds since the epoch")
    reason: str


class SiteUploads(Schema):
    """The updates of a batch directory that found a newer recording of one site."""

    newest_recording: datetime = Field(description="By the recorder's clock, without a zone")
    update_times: list[datetime] = Field(description="The most recent ones, in UTC")


class FeatureSource(Schema):
    """The location of the stored features of a batch directory's recordings."""

    store: str
    table: str = Field(description="The key of the first network's deep features")
    step_count: int = Field(description="The number of time steps in a patch's features")
    statistics_table: str


class IngestionLog(Schema):
    """What the updates of a batch directory observed, beyond its rows. It holds no audio path."""

    updated_at: datetime | None = None
    unreadable_files: dict[str, UnreadableFile] = Field({}, description="By a digest of the URL")
    uploads: dict[str, SiteUploads] = Field({}, description="By site")
    features: FeatureSource | None = None


class ReportedProblems(Schema):
    """The problems that the nightly flow has already failed on."""

    statuses: dict[str, str] = Field({}, description="By site")
