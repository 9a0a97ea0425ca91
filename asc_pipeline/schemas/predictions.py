"""Predictions, and the flags for audio that a model cannot judge."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field, PrivateAttr

from asc_pipeline.schemas.base import Schema, Seconds, Task
from asc_pipeline.schemas.clips import Skipped
from asc_pipeline.schemas.diagnostics import ResultWithDiagnostics

Flag = Literal["silent", "unfamiliar"]


FLAGS: tuple[Flag | None, ...] = (None, "silent", "unfamiliar")  # By the codes that arrays hold


class Prediction(Schema):
    """The prediction for one clip, segment or event."""

    path: str
    label: str | None = Field(description="None if flagged, or below the minimum confidence")
    labels: list[str] | None = Field(None, description="For tags, all that pass their thresholds")
    flag: Flag | None = None
    confidence: float
    start: Seconds | None = None
    end: Seconds | None = None
    probabilities: dict[str, float] = Field(description="The likeliest class first, or the event's")


@dataclass
class RecordingDetails:
    """What track files need to know of each path. It is neither serialised nor compared."""

    urls: dict[str, str] = field(default_factory=dict, compare=False)
    sample_rates: dict[str, int] = field(default_factory=dict, compare=False)


class Predictions(ResultWithDiagnostics):
    """A sequence of predictions, with the run that made them."""

    run: str
    task: Task = "classes"
    predictions: list[Prediction]
    flagged: list[Prediction] = Field([], description="For events, time that was not judged")
    recordings: list[str] = Field([], description="For events, every path that was processed")
    skipped: list[Skipped]
    columns: dict[str, str] = {}
    _details: RecordingDetails = PrivateAttr(default_factory=RecordingDetails)

    def get_recording_details(self) -> RecordingDetails:
        """Return the URL and the sample rate of each path, where they are known."""
        return self._details

    def __iter__(self) -> Iterator[Prediction]:  # type: ignore[override]
        return iter(self.predictions)

    def __len__(self) -> int:
        return len(self.predictions)

    def __getitem__(self, index: int) -> Prediction:
        return self.predictions[index]
