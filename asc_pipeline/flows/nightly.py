"""The flow to deploy or serve: retrain, promote, label new audio, and check each site."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from prefect import flow, get_run_logger
from prefect.client.schemas.objects import State
from prefect.states import Cancelled

from asc_pipeline.datasets.tabular.sheets import is_table
from asc_pipeline.errors import InputError, LeaseLostError, StoreBusyError, UnreadableAudioError
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.execution.resource_usage import UsageMeter
from asc_pipeline.flows import experiment, health, prediction
from asc_pipeline.flows.configuration import apply_config
from asc_pipeline.formatting import escape_control_characters
from asc_pipeline.inference.batch import parts
from asc_pipeline.inference.batch.ingestion_log import read_ingestion_log
from asc_pipeline.inference.batch.options import BatchOptions
from asc_pipeline.inference.model import Model, load_model
from asc_pipeline.inference.promotion import DEFAULT_MARGIN, DEFAULT_MIN_CLIP_COUNT
from asc_pipeline.schemas.base import Task
from asc_pipeline.schemas.clips import Skipped
from asc_pipeline.schemas.decision_options import DecisionOptions
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.scores import get_headline
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.leases import acquire_lease
from asc_pipeline.storage.store import Store

MAX_LOGGED_FILE_COUNT = 1000


@flow(name="asc-nightly", persist_result=False)
@apply_config("serve", required=("data", "store"))
def nightly(
    data: str = "",
    store: str = "",
    recipe: str = "fast",
    overrides: list[str] | None = None,
    name: str | None = None,
    audio_root: str | None = None,
    group_by: str | None = None,
    group_pattern: str | None = None,
    by: list[str] | None = None,
    promote: str | None = None,
    if_no_worse: str | None = None,
    margin: float = DEFAULT_MARGIN,
    min_clips: int = DEFAULT_MIN_CLIP_COUNT,
    predict: str | None = None,
    out: str | None = None,
    cluster: str | None = None,
    workers: int | None = None,
    device: str | None = None,
    trust_code: bool = False,
    columns: list[str] | None = None,
    timeline: bool = False,
    relabel: bool = False,
    time_pattern: str | None = None,
    site_pattern: str | None = None,
    clock_zone: str | None = None,
    task: Task | None = None,
    labels: list[str] | None = None,
    min_confidence: float | None = None,
    thresholds: float | dict[str, float] | list[str] | None = None,
    precision: float | None = None,
    clock_corrections: list[str] | None = None,
    config: str | None = None,
) -> State[Any] | None:
    """Retrain on `data`; promote the run to the alias `promote`; label `predict` into `out`.

    If the training fails or the promotion is refused, the alias's earlier model still labels the
    new recordings, and the flow run then fails to report it. Paths must be absolute.

    The sites of `out` are then checked, as by `asc health`. The flow run fails with
    `UnhealthySiteError` if one has a problem that it did not have in the previous run.

    `out` keeps its own `min_confidence`, `thresholds` and `precision` unless they are given. A run
    ends as `Cancelled` if an earlier run of the same job is still running.

    `config` is the path or URL of an `asc.toml`, whose top-level keys and `[serve]` table fill the
    parameters that have their default values.
    """
    check_paired_options(promote, if_no_worse, predict, out)
    logger = get_run_logger()
    job_key = compute_digest(
        [urls.normalize_url(data), recipe, overrides, name, columns, promote, out]
    )
    opened_store = Store(store)
    opened_store.open_for_writing()  # A lease alone does not create a store.
    with ExitStack() as stack:
        try:
            stack.enter_context(
                acquire_lease(opened_store.url, "nightly", logger.info, job_key=job_key)
            )
        except StoreBusyError as error:
            return Cancelled(message=str(error))

        meter, audio_seconds = UsageMeter(cluster), 0.0
        stack.callback(lambda: health.publish_usage(meter.measure_usage(), audio_seconds))
        errors: list[Exception] = []  # Logged at once, and raised after the remaining steps
        model_reference = promote
        try:
            result = experiment.run(
                data,
                store=store,
                recipe=recipe,
                overrides=overrides,
                name=name,
                audio_root=audio_root,
                group_by=group_by,
                group_pattern=group_pattern,
                by=by,
                columns=columns,
                task=task,
                labels=labels,
                cluster=cluster,
                workers=workers,
                device=device,
            )
            score = f"{get_headline(result.scores)[1]:.1%}" if result.scores else "nothing"
            logger.info("%s scored %s on %s clips.", result.run, score, result.clips)
            _log_warnings(result.skipped, result.notes)
            model_reference = promote or result.run
            if promote:
                promotion = prediction.promote(
                    result.run,
                    promote,
                    store=store,
                    if_no_worse=if_no_worse,
                    audio_root=audio_root,
                    columns=(columns or ()) if is_table(if_no_worse or "") else (),
                    margin=margin,
                    min_clips=min_clips,
                    trust_code=trust_code,
                    device=device,
                )
                logger.info(" ".join([f"{result.run} is now {promote}.", *promotion.notes]))
        except LeaseLostError:
            raise
        except Exception as error:
            # Prediction goes on only if the alias has an earlier model.
            if not (promote and Store(store).runs.get_last_promotion_number(promote)):
                raise
            logger.error("The model was not updated: %s", escape_control_characters(str(error)))
            errors.append(error)

        if predict and out and model_reference:
            loaded_model = load_model(
                model_reference, store=store, trust_code=trust_code, device=device
            )
            batch_options = BatchOptions(
                relabel=relabel,
                timeline=timeline,
                decision=DecisionOptions.from_arguments(min_confidence, thresholds, precision),
                audio_root=audio_root,
                time_pattern=time_pattern,
                site_pattern=site_pattern,
                clock_zone=clock_zone,
                clock_corrections=tuple(clock_corrections or ()),
            )
            execution = ExecutionOptions(cluster=cluster, workers=workers, device=device)
            try:
                audio_seconds = _label_audio(loaded_model, predict, out, batch_options, execution)
            except InputError as error:
                if not _has_recordings(out):
                    raise
                logger.error(escape_control_characters(str(error)))
                if not isinstance(error, UnreadableAudioError):  # The health check reports those.
                    errors.append(error)
            health.raise_for_new_problems(out, health.publish_health(out, store))
        if errors:
            raise errors[0]
    return None


def _label_audio(
    model: Model, audio: str, out: str, options: BatchOptions, execution: ExecutionOptions
) -> float:
    """Update the batch directory `out`, log the result, and return the seconds of new audio."""
    result = prediction.update_predictions(model, [audio], out, options, execution)
    get_run_logger().info(
        "%s labelled %s new clips, into %s.", result.run, result.labelled, result.out
    )
    _log_warnings(result.skipped, result.notes)
    return result.labelled_seconds


def _has_recordings(out: str) -> bool:
    """Return whether the batch directory `out` has rows or unreadable files."""
    directory = urls.normalize_url(out)
    return bool(parts.list_parts(directory) or read_ingestion_log(directory).unreadable_files)


def _log_warnings(skipped_files: Sequence[Skipped], notes: Sequence[str]) -> None:
    """Log each skipped file with its reason, and each note, as warnings of the flow run."""
    logger = get_run_logger()
    for skipped in skipped_files[:MAX_LOGGED_FILE_COUNT]:
        logger.warning(
            "Skipped %s: %s.",
            escape_control_characters(skipped.location.strip()),
            escape_control_characters(skipped.reason),
        )
    if (omitted_count := len(skipped_files) - MAX_LOGGED_FILE_COUNT) > 0:
        logger.warning("Skipped %s more files.", omitted_count)
    for note in notes:
        logger.warning(note)


def check_paired_options(
    promote: str | None, if_no_worse: str | None, predict: str | None, out: str | None
) -> None:
    """Raise `InputError` if only one of a pair of options that require each other is set."""
    if bool(promote) != bool(if_no_worse):
        raise InputError(
            "--promote and --if-no-worse require each other: a scheduled run is promoted only if "
            "it does not regress on labelled clips that are excluded from training."
        )
    if bool(predict) != bool(out):
        raise InputError("--predict and --out require each other.")
