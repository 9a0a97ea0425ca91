"""The result of a purge, and its journal."""

from pydantic import Field

from asc_pipeline.schemas.base import Schema
from asc_pipeline.schemas.diagnostics import ResultWithDiagnostics


class TrainedModel(Schema):
    """A model whose weights were fitted to a purged recording."""

    run: str = Field(description="NAME@N")
    aliases: list[str] = Field(description="Those that point at it")


class PurgeResult(ResultWithDiagnostics):
    """What `asc purge` erased, or would erase."""

    dry_run: bool = Field(description="True without `--yes`; nothing was then changed")
    recordings: list[str] = Field(description="The files, with duplicates and converted copies")
    affected_runs: list[str] = Field(description="The runs that mentioned them, as NAME@N")
    trained_models: list[TrainedModel] = Field(description="Their weights are unchanged")
    feature_row_count: int = Field(description="A clip counts once for each table that has it")
    shard_count: int = Field(description="The shards that held those rows")
    batch_row_counts: dict[str, int] = Field(description="Prediction rows, by batch directory")
    remaining_files: list[str] = Field(description="Those of `recordings` that still exist")
    unreachable_directories: list[str] = Field(description="Batch directories that were not found")


class PurgeJournal(Schema):
    """What an unfinished purge erases. It is written before any change, and removed last."""

    content_hashes: list[str] = []
    urls: list[str] = []
    directories: list[str] = Field([], description="The batch directories")
    run_directories: dict[str, str] = Field({}, description="Each affected run's, by NAME@N")
    trained_runs: list[str] = []
