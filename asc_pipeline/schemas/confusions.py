"""A pair of classes that a model of tags or events confuses."""

from pydantic import Field

from asc_pipeline.schemas.base import Schema


class Confusion(Schema):
    """How often one class was detected in place of another."""

    missed: str = Field(description="The class that was present and not detected")
    detected: str = Field(description="The class that was detected there and not present")
    count: int = Field(description="Clips for tags, or seconds for events")
