"""The query parameters and the responses of the prediction endpoint."""

from typing import Literal

from pydantic import ConfigDict, Field

from asc_pipeline.schemas.base import Schema, Task

DEFAULT_PORT = 8000
DEFAULT_MAX_MEGABYTES = 100.0
DEFAULT_MAX_SECONDS = 600.0
DEFAULT_POLL_SECONDS = 2.0


class PredictionQuery(Schema):
    """The query parameters of `POST /predict`, which are options of `asc predict`."""

    # A deferred build would emit a warning that FastAPI suppresses only while it creates a route.
    model_config = ConfigDict(defer_build=False)

    name: str = Field("audio", max_length=1024, description="The `path` of each prediction")
    timeline: bool = Field(False, description="Label each segment")
    min_confidence: float = Field(0, ge=0, le=1, description="Assign no label below this")
    force_label: bool = Field(False, description="For classes: label flagged audio too")
    threshold: list[str] = Field(
        [], description="For tags and events: `0.6` or `owl=0.8`; repeatable"
    )
    precision: float | None = Field(
        None, ge=0, le=1, description="For tags and events: thresholds that give this precision"
    )


class EndpointHealth(Schema):
    """The state of the server. A request without the token receives only `status`."""

    status: Literal["ok", "stale"] = Field(
        description="`stale` if the alias or its model cannot be read, so the last model is served"
    )
    run: str | None = Field(None, description="The run that is served, as NAME@N")
    task: Task | None = None
    classes: list[str] | None = None
    detail: str | None = Field(None, description="The cause of `stale`")


class EndpointError(Schema):
    """The body of every 4xx and 5xx response."""

    error: str = Field(description="The cause and, if there is one, the remedy")


class EndpointAddress(Schema):
    """Where `asc api` listens."""

    url: str
    run: str = Field(description="The run that is served at first, as NAME@N")
    token: str | None = Field(description="The bearer token, if it was generated")
