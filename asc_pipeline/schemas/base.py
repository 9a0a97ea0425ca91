"""The base classes and type aliases of all schemas."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Seconds = float
Task = Literal["classes", "tags", "events"]
Name = Annotated[str, Field(pattern=r"^[a-z0-9_]+$", max_length=40)]
PluginOptions = dict[str, bool | int | float | str | list[int] | list[float]]


class Schema(BaseModel):
    """An immutable model that rejects unknown keys, so that a typo is never ignored."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True, serialize_by_alias=True
    )


class Plugin(Schema):
    """A user's own code, named by import path."""

    target: str = Field(pattern=r"^.+:\w+$", description="`module:name` or `file.py:name`")
    options: PluginOptions = {}
    version: int | str = Field(
        1, description="Increment it when code that the file imports changes"
    )
    source: str = Field("", description="The digest of the file, filled in when a recipe loads")
