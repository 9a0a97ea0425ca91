"""The flow of `asc embed`."""

from pathlib import Path
from typing import Any

from prefect import flow, task

from asc_pipeline.analysis.archive_embedding import run_embedding
from asc_pipeline.analysis.archive_session import ArchiveOptions
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.execution.orchestration.reporting import TASK_SETTINGS, mark_cached, publish_table
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.schemas.results import Result

MAX_SKIPPED_ROW_COUNT = 1000


@task(name="embed", task_run_name="embed archive", **TASK_SETTINGS)
def embed_archive(options: ArchiveOptions, name: str | None, out: str | Path | None) -> Result:
    """Do what `asc_pipeline.embed` does, and list the skipped files on the flow run's page."""
    result = run_embedding(options, name=name, out=out)
    skipped_rows = [skipped.model_dump() for skipped in result.skipped[:MAX_SKIPPED_ROW_COUNT]]
    publish_table("asc-skipped", "Not embedded", skipped_rows)
    if not result.work["embed"].computed:
        mark_cached()
    return result


@flow(name="asc-embed", persist_result=False)
def embed(
    audio: list[str],
    recipe: str | Path | Recipe | None = None,
    overrides: list[str] | dict[str, Any] | None = None,
    model: str | Path | None = None,
    store: str | Path | None = None,
    name: str | None = None,
    out: str | Path | None = None,
    audio_root: str | Path | None = None,
    columns: dict[str, str] | None = None,
    cluster: str | None = None,
    workers: int | None = None,
    device: str | None = None,
    trust_code: bool = False,
    progress: bool = True,
    since: str | None = None,
    until: str | None = None,
) -> Result:
    """Store the deep features of the recordings that are new or changed."""
    options = ArchiveOptions(
        audio=audio,
        since=since,
        until=until,
        audio_root=audio_root,
        columns=columns,
        recipe=recipe,
        overrides=overrides,
        model=model,
        trust_code=trust_code,
        store=store,
        execution=ExecutionOptions(
            cluster=cluster, workers=workers, device=device, progress=progress
        ),
    )
    return embed_archive(options, name, out)
