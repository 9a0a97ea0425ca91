"""Batch prediction, as a flow run if the user has a Prefect server."""

import os
from collections.abc import Sequence

from asc_pipeline.datasets.recording_metadata.periods import Period, TimeBound, format_time_bound
from asc_pipeline.datasets.tabular.columns import ColumnMapping, parse_column_mapping
from asc_pipeline.execution.cluster import Cluster
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.execution.orchestration import connection
from asc_pipeline.inference.batch.options import BatchOptions
from asc_pipeline.inference.batch.update import update_batch_predictions
from asc_pipeline.inference.model import ModelLike, resolve_model
from asc_pipeline.schemas.batches import BatchUpdateResult
from asc_pipeline.schemas.decision_options import DecisionOptions, Thresholds
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.store import Store


def predict_batch(
    model: ModelLike,
    audio: urls.PathOrUrl | Sequence[urls.PathOrUrl],
    out: urls.PathOrUrl,
    *,
    relabel: bool = False,
    timeline: bool = False,
    min_confidence: float | None = None,
    thresholds: Thresholds = None,
    precision: float | None = None,
    since: TimeBound = None,
    until: TimeBound = None,
    audio_root: urls.PathOrUrl | None = None,
    columns: ColumnMapping = (),
    time_pattern: str | None = None,
    site_pattern: str | None = None,
    clock_zone: str | None = None,
    clock_corrections: Sequence[str] = (),
    cluster: Cluster = None,
    workers: int | None = None,
    progress: bool = True,
    store: urls.PathOrUrl | Store | None = None,
    trust_code: bool = False,
    device: str | None = None,
) -> BatchUpdateResult:
    """Keep the directory `out` up to date with the predictions for `audio`, as Parquet parts.

    Only new or changed recordings are predicted, and the result counts them. Their deep features
    are kept in the model's store, so that a retrained model need not decode them again.

    Args:
        model: A name, an alias, an exported directory or a `Model`.
        audio: Files, directories, globs or tables; paths or URLs.
        out: A directory or URL.
        relabel: Also replace the predictions of other models.
        timeline: Write a row for each segment instead of each clip.
        min_confidence: Assign no label below this. If omitted, the directory keeps its value.
        thresholds, precision: For tags and events, as for `Model.predict`. If omitted, the
            directory keeps its values. `precision=0` restores the model's own thresholds.
        since, until: Use only the recordings that start in this period: dates, times or their
            ISO 8601 text. A date includes that entire day; an `until` with a time is excluded.
            The rows of other recordings are not changed.
        time_pattern: The format of the time in a path, such as `%d-%m-%Y_%H%M`.
        site_pattern: A regular expression for the site in a path. By default, the directory.
        clock_zone: The time zone of the recorders' clocks, for files that store none.
        clock_corrections: For wrong clocks, as `SITE=+1h30m` or `SITE=CLOCK_TIME/TRUE_TIME`.
        audio_root, columns, cluster, workers, progress: As for `run`.
        store, trust_code, device: As for `load_model`, unless `model` is a `Model`.
    """
    model = resolve_model(model, store=store, trust_code=trust_code, device=device)
    audio_urls = urls.to_url_list(audio)
    output_directory = os.fspath(out)
    column_mapping = parse_column_mapping(columns)
    corrections = [clock_corrections] if isinstance(clock_corrections, str) else clock_corrections
    options = BatchOptions(
        relabel=relabel,
        timeline=timeline,
        decision=DecisionOptions.from_arguments(min_confidence, thresholds, precision),
        period=Period.from_bounds(since, until),
        audio_root=os.fspath(audio_root) if audio_root else None,
        columns=column_mapping,
        time_pattern=time_pattern,
        site_pattern=site_pattern,
        clock_zone=clock_zone,
        clock_corrections=tuple(corrections or ()),
    )
    execution = ExecutionOptions.from_arguments(
        cluster=cluster, workers=workers, device=model.device, progress=progress
    )
    # Prefect stores a flow's parameters, so a URL with credentials must not become one.
    parameter_urls = [*audio_urls, output_directory, options.audio_root or "", model.directory]
    if any(map(urls.has_credentials, parameter_urls)) or not connection.has_external_server():
        return update_batch_predictions(model, audio_urls, output_directory, options, execution)
    with connection.connect_to_server(None):
        from asc_pipeline.flows import prediction

        return prediction.predict_batch.with_options(flow_run_name=model.run)(
            model.directory,
            audio_urls,
            output_directory,
            store=model.store.url if model.store else None,
            trust_code=model.trust_code,
            relabel=options.relabel,
            timeline=options.timeline,
            min_confidence=options.decision.min_confidence,
            thresholds=options.decision.thresholds,
            precision=options.decision.precision,
            since=format_time_bound(since),
            until=format_time_bound(until),
            audio_root=options.audio_root,
            columns=column_mapping,
            time_pattern=options.time_pattern,
            site_pattern=options.site_pattern,
            clock_zone=options.clock_zone,
            clock_corrections=list(options.clock_corrections),
            cluster=execution.cluster,
            workers=execution.workers,
            device=execution.device,
            progress=execution.progress,
        )
