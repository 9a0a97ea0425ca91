"""The results of a review."""

from pydantic import Field

from asc_pipeline.schemas.base import Schema


class Precision(Schema):
    """The precision of one class, estimated from a reviewed random sample of detections."""

    label: str
    reviewed: int
    right: int
    precision: float
    interval: tuple[float, float] = Field(description="Wilson's, 95%")
    wanted: float
    threshold: float | None = Field(description="The least that gives the wanted precision")
    kept: float | None = Field(description="The share of right detections that reach it")
    interval_there: tuple[float, float] | None = Field(description="Of the precision at it")


class Reviewed(Schema):
    """The outcome of a review."""

    labels: str = Field(description="The table")
    decided: int = Field(description="Its rows that were not skipped")
    precision: list[Precision] = []
