"""The results of commands, which are also their `--json` output."""

from pydantic import Field

from asc_pipeline.schemas.base import Schema, Seconds, Task
from asc_pipeline.schemas.clips import Skipped
from asc_pipeline.schemas.diagnostics import ResultWithDiagnostics
from asc_pipeline.schemas.scores import DetectionScores, Scores, StressTestScores

STAGES = ("patches", "train", "superclasses", "embed", "augment", "pca", "svm")


class WorkCounts(Schema):
    """The numbers of a stage's items that were computed and that were cached."""

    computed: int = 0
    reused: int = 0


class Result(ResultWithDiagnostics):
    """The scores and outputs of a run."""

    name: str
    run: str = Field(description="NAME@N")
    clips: int
    task: Task = "classes"
    classes: list[str] = []
    skipped: list[Skipped]
    grouping: str = Field("", description="Where the folds came from, and how they were grouped")
    columns: dict[str, str] = Field({}, description="The table's headings that were used, by role")
    headline: str | None = None
    accuracy: float | None = Field(None, description="The headline's, over all tested clips")
    mean_average_precision: float | None = Field(None, description="For tags and events, instead")
    mean_of_folds: float | None = Field(None, description="As papers report it")
    folds: dict[str, float] = {}
    systems: dict[str, float] = {}
    system_folds: dict[str, dict[str, float]] = {}
    scores: Scores | DetectionScores | None = None
    robustness: dict[str, StressTestScores] = Field({}, description="By the change to the audio")
    work: dict[str, WorkCounts]
    seconds: dict[str, Seconds] = {}
    hours: float | None = Field(None, description="Of an archive")
    model: str | None = None
    report: str | None = None
    out: str | None = Field(None, description="The labelled Zarr, if one was asked for")


class Plan(ResultWithDiagnostics):
    """What a run would compute, and why."""

    name: str
    clips: int
    skipped: list[Skipped]
    columns: dict[str, str] = {}
    work: dict[str, WorkCounts]
    reasons: dict[str, list[str]]
    bytes: int = Field(description="An estimate of what the run would add to the store")


class Evaluation(ResultWithDiagnostics):
    """The scores of a model on another data set."""

    run: str
    clips: int
    accuracy: float | None = None
    mean_average_precision: float | None = Field(None, description="For tags and events, instead")
    left_out: int = Field(description="Clips that the model had trained on")
    scores: Scores | DetectionScores
    skipped: list[Skipped]
    columns: dict[str, str] = {}


class PromotionResult(ResultWithDiagnostics):
    """The outcome of assigning a run to an alias."""

    run: str
    alias: str
    evaluations: list[Evaluation] = Field(description="The run's, then the earlier models'")


class Difference(Schema):
    """The second score less the first, on the clips that both runs tested."""

    measure: str = "accuracy"
    clips: int
    accuracies: tuple[float, float]
    difference: float
    interval: tuple[float, float]
    p_value: float
    significant: bool


class Comparison(Schema):
    """The differences between two runs in recipe, data and score."""

    runs: tuple[str, str]
    task: Task = "classes"
    recipe: dict[str, tuple[object, object]]
    data: str = Field(description="How the clips differ, in words")
    scores: Difference | None


class CorruptObject(Schema):
    """A stored file that is missing or invalid."""

    path: str
    problem: str
    repair: str | None = Field(None, description="What `--repair` did about it")


class VerificationResult(Schema):
    """The outcome of `asc verify`."""

    checked: int
    damaged: list[CorruptObject]
    repaired: bool


class ArchiveCost(Schema):
    """The duration of an archive, and the storage that its deep features use."""

    name: str = Field(description="A run of `asc embed`, or a batch directory")
    hours: float
    bytes: int = Field(description="Of its deep features, which others may share")


class GarbageCollectionResult(Schema):
    """What `asc gc` removed, or would remove."""

    runs: list[str] = Field(description="Those removed")
    objects: int
    bytes: int
    dry_run: bool
    archives: list[ArchiveCost] = Field([], description="Those that are kept")
