"""The flow of batch prediction, and the tasks that use a trained model."""

from prefect import flow, task

from asc_pipeline.datasets.recording_metadata.periods import Period
from asc_pipeline.datasets.tabular.columns import ColumnMapping
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.execution.orchestration.reporting import (
    TASK_SETTINGS,
    add_asset,
    mark_cached,
    publish_table,
)
from asc_pipeline.inference import promotion
from asc_pipeline.inference.batch.options import BatchOptions
from asc_pipeline.inference.batch.update import update_batch_predictions
from asc_pipeline.inference.model import Model, load_model
from asc_pipeline.schemas.batches import BatchUpdateResult
from asc_pipeline.schemas.decision_options import DecisionOptions
from asc_pipeline.schemas.results import PromotionResult

MAX_PUBLISHED_FILE_COUNT = 1000


@task(name="predict", task_run_name="predict", **TASK_SETTINGS)
def update_predictions(
    model: Model, audio: list[str], out: str, options: BatchOptions, execution: ExecutionOptions
) -> BatchUpdateResult:
    """Update the batch directory `out`, and publish it and the skipped files to Prefect."""
    result = update_batch_predictions(model, audio, out, options, execution)
    add_asset(result.out, "predictions", run=result.run, labelled=result.labelled)
    skipped_rows = [skipped.model_dump() for skipped in result.skipped[:MAX_PUBLISHED_FILE_COUNT]]
    publish_table("asc-skipped", "Not labelled", skipped_rows)
    if not result.labelled and not result.moved:
        mark_cached()
    return result


@task(name="promote", task_run_name="promote {run}", **TASK_SETTINGS)
def promote(
    run: str,
    alias: str,
    *,
    store: str | None = None,
    if_no_worse: str | None = None,
    margin: float = promotion.DEFAULT_MARGIN,
    min_clips: int = promotion.DEFAULT_MIN_CLIP_COUNT,
    audio_root: str | None = None,
    columns: ColumnMapping = (),
    trust_code: bool = False,
    device: str | None = None,
    progress: bool = True,
) -> PromotionResult:
    """Point `alias` at a run. See `asc_pipeline.promote`."""
    return promotion.promote(
        run,
        alias,
        store=store,
        if_no_worse=if_no_worse,
        margin=margin,
        min_clips=min_clips,
        audio_root=audio_root,
        columns=columns,
        trust_code=trust_code,
        device=device,
        progress=progress,
    )


@flow(name="asc-predict", flow_run_name="{model}", persist_result=False)
def predict_batch(
    model: str,
    audio: list[str],
    out: str,
    store: str | None = None,
    relabel: bool = False,
    timeline: bool = False,
    min_confidence: float | None = None,
    audio_root: str | None = None,
    columns: dict[str, str] | None = None,
    cluster: str | None = None,
    workers: int | None = None,
    device: str | None = None,
    trust_code: bool = False,
    progress: bool = True,
    time_pattern: str | None = None,
    site_pattern: str | None = None,
    clock_zone: str | None = None,
    thresholds: float | dict[str, float] | list[str] | None = None,
    precision: float | None = None,
    clock_corrections: list[str] | None = None,
    since: str | None = None,
    until: str | None = None,
) -> BatchUpdateResult:
    """Predict the new or changed recordings of `audio`, into the directory `out`."""
    loaded_model = load_model(model, store=store, trust_code=trust_code, device=device)
    options = BatchOptions(
        relabel=relabel,
        timeline=timeline,
        decision=DecisionOptions.from_arguments(min_confidence, thresholds, precision),
        period=Period.from_bounds(since, until),
        audio_root=audio_root,
        columns=columns or {},
        time_pattern=time_pattern,
        site_pattern=site_pattern,
        clock_zone=clock_zone,
        clock_corrections=tuple(clock_corrections or ()),
    )
    execution = ExecutionOptions(cluster=cluster, workers=workers, device=device, progress=progress)
    return update_predictions(loaded_model, audio, out, options, execution)
