"""The results of `asc lineage`."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from asc_pipeline.schemas.base import Schema, Seconds, Task
from asc_pipeline.schemas.diagnostics import ResultWithDiagnostics
from asc_pipeline.schemas.recipe import Recipe

Role = Literal["trained", "tested", "embedded"]


class LineageClip(Schema):
    """A clip, as a run recorded it."""

    path: str
    label: str | None = Field(description="Tags, and the labels of events, are joined by `;`")
    start: Seconds | None
    end: Seconds | None
    group: str | None
    tested_in: list[str] = Field(description="The folds that test it")
    trained_in: list[str] = Field(description="The folds that train on it; `final` is the model")
    events: list[tuple[Seconds, Seconds, str]] | None = Field(description="Start, end and label")
    model_labelled: bool
    source: str = Field(description="The file's absolute path or URL at the time of the run")
    content: str = Field(description="The hash of the file's bytes")


class PretrainedWeights(Schema):
    """The weights that a branch started from."""

    branch: str
    source: str = Field(description="A hub name, a path, or an exported model's directory")
    revision: str | None = None
    digest: str = Field(description="The weights' SHA-256, or the exported network's digest")


class RunLineage(ResultWithDiagnostics):
    """What a run was made from."""

    run: str = Field(description="NAME@N")
    created: datetime
    task: Task
    aliases: list[str] = Field(description="Those that point at it now")
    repeated_from: str | None = Field(description="The run that `--from` named")
    data: str
    grouping: str
    label_tables: list[str] = Field(description="`data` if it is a table, then each `--labels`")
    weights: list[PretrainedWeights]
    recipe: Recipe
    versions: dict[str, str] = Field(description="Of libraries, by name")
    clips: list[LineageClip]


class RunUse(Schema):
    """How one run used a recording."""

    run: str
    roles: list[Role] = Field(description="`embedded` if it only stored patches or deep features")
    in_final_model: bool = Field(description="Whether the run's model was trained on it")
    labels: list[str]
    tested_in: list[str] = Field(description="The folds that tested it")
    aliases: list[str] = Field(description="Those that point at the run now")


class BatchUse(Schema):
    """A batch directory with predictions for a recording."""

    directory: str
    rows: int | None = Field(description="None if the directory is deleted or not accessible")


class RecordingLineage(ResultWithDiagnostics):
    """What was made from a recording, or from its duplicates in any format."""

    path: str
    sources: list[str] = Field(description="Every path or URL at which its audio was listed")
    runs: list[str] = Field(description="NAME@N, oldest first")
    uses: list[RunUse] = Field(description="For each of `runs`")
    aliases: list[str] = Field(description="Those that point at one of `runs` now")
    batches: list[BatchUse]
