"""A model together with the resources that repeated predictions share."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Self

from asc_pipeline.datasets.loaders.period_selection import load_period
from asc_pipeline.datasets.loaders.sources import load_audio
from asc_pipeline.datasets.recording_metadata.periods import Period, TimeBound
from asc_pipeline.datasets.tabular.columns import ColumnMapping
from asc_pipeline.errors import InputError
from asc_pipeline.execution.cluster import Cluster
from asc_pipeline.execution.executors import open_executor
from asc_pipeline.execution.jobs import Executor
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.extraction.session import Session, open_session
from asc_pipeline.inference.audio_inputs import Audio, parse_audio_inputs, save_buffers_temporarily
from asc_pipeline.inference.flag_totals import FlagTotals
from asc_pipeline.inference.model import Model, ModelLike, resolve_model
from asc_pipeline.inference.timelines import (
    ClipFailure,
    ClipResult,
    compute_array_timelines,
    compute_timelines,
    diagnose_clips,
    get_required_urls,
)
from asc_pipeline.models.postprocessing.timeline import Timeline
from asc_pipeline.models.problem_types.decision_rule import DecisionRule
from asc_pipeline.schemas.clips import Clip, Dataset, Skipped
from asc_pipeline.schemas.decision_options import DecisionOptions, Thresholds
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.predictions import Predictions
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.store import Store


class Predictor:
    """A model that stays ready for many predictions. Thread-safe, and a context manager.

    The first prediction loads the networks and the classifier. After that, a prediction of bytes,
    open files or arrays does not access the store or the model's directory. The first prediction
    of paths connects to the cluster and opens the store read-only, and later ones reuse both.

    A name or an alias is resolved once, so a later promotion does not affect an open predictor.

    Args:
        model: A name, an alias, an exported directory or a `Model`.
        store, trust_code, device: As for `load_model`, unless `model` is a `Model`.
        cluster: As for `run`. It applies to paths; other inputs exist only in this process.
        workers: The number of local cores that one call may use, or None for all of them.
        progress: Show progress bars on stderr.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        store: urls.PathOrUrl | Store | None = None,
        trust_code: bool = False,
        device: str | None = None,
        cluster: Cluster = None,
        workers: int | None = None,
        progress: bool = False,
    ) -> None:
        self.model = resolve_model(model, store=store, trust_code=trust_code, device=device)
        self._execution = ExecutionOptions.from_arguments(
            cluster=cluster, workers=workers, device=self.model.device, progress=progress
        )
        self._resources = ExitStack()
        self._local_executor = self._resources.enter_context(
            open_executor(replace(self._execution, cluster=None), cache=self.model.cache)
        )
        self._path_executor: Executor | None = None
        self._session: Session | None = None
        self._opening_lock = threading.Lock()
        self._state_changed = threading.Condition()
        self._active_call_count = 0
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Reject new calls, wait for those in progress, and close the executor and the session."""
        with self._state_changed:
            self._is_closed = True
            self._state_changed.wait_for(lambda: not self._active_call_count)
            self._resources.close()

    def predict(
        self,
        audio: Audio | Iterable[Audio],
        *,
        sample_rate: int | None = None,
        timeline: bool = False,
        min_confidence: float = 0,
        force_label: bool = False,
        thresholds: Thresholds = None,
        precision: float | None = None,
        since: TimeBound = None,
        until: TimeBound = None,
        audio_root: urls.PathOrUrl | None = None,
        columns: ColumnMapping = (),
    ) -> Predictions:
        """Predict labels for audio, with the arguments and the result of `Model.predict`.

        Raises:
            InputError: If an argument is invalid, or the predictor is closed.
        """
        model = self.model
        if force_label and (model.problem_type.is_multi_label or min_confidence):
            raise InputError(
                "--force-label (force_label=True) needs a model of classes and no minimum "
                f"confidence, got task={model.task!r} and min_confidence={min_confidence:g}."
            )
        decision_options = DecisionOptions.from_arguments(min_confidence, thresholds, precision)
        rule, rule_diagnostics = model.create_decision_rule(decision_options)
        input_kind, inputs = parse_audio_inputs(audio, sample_rate)
        period = Period.from_bounds(since, until)
        if period and input_kind != "path":
            raise InputError(f"since and until apply only to paths, got {input_kind} inputs.")
        with self._track_call():
            if sample_rate:
                dataset, results = compute_array_timelines(
                    model, inputs, sample_rate, self._local_executor
                )
            elif input_kind == "buffer":
                with save_buffers_temporarily(inputs) as dataset:
                    results = compute_timelines(model, dataset.clips, self._local_executor)
            else:
                dataset = load_period(partial(load_audio, inputs, audio_root, columns), period)
                executor, feature_store = self._open_for_paths(dataset)
                results = compute_timelines(model, dataset.clips, executor, store=feature_store)
        predictions = _build_predictions(
            model,
            dataset,
            results,
            rule,
            rule_diagnostics,
            timeline=timeline,
            force_label=force_label,
        )
        if input_kind == "path":
            predictions.get_recording_details().urls.update(
                (clip.path, urls.redact_url(clip.file.url))
                for clip, _ in _select_timelines(dataset, results)
            )
        return predictions

    @contextmanager
    def _track_call(self) -> Iterator[None]:
        """Keep `close` waiting until the block ends."""
        with self._state_changed:
            if self._is_closed:
                raise InputError(f"The Predictor of {self.model.run} is closed. Create a new one.")
            self._active_call_count += 1
        try:
            yield
        finally:
            with self._state_changed:
                self._active_call_count -= 1
                self._state_changed.notify_all()

    def _open_for_paths(self, dataset: Dataset) -> tuple[Executor, Store | None]:
        """Return the executor and the store for listed files, and open them on first use.

        The store's tables are listed once. That cannot give a stale result: features are keyed by
        content, and a clip whose features are not listed or were removed is decoded instead.
        """
        with self._opening_lock:
            if self._path_executor is None:
                self._path_executor = self._resources.enter_context(
                    open_executor(
                        self._execution,
                        required_urls=get_required_urls(self.model, dataset),
                        cache=self.model.cache,
                    )
                )
            if self._session is None and self.model.store:
                self._session = self._resources.enter_context(
                    open_session(self.model.store, self._path_executor, mode="read")
                )
            return self._path_executor, self._session.store if self._session else None


def _select_timelines(
    dataset: Dataset, results: Sequence[ClipResult]
) -> list[tuple[Clip, Timeline]]:
    """Return each clip that could be read, with its timeline."""
    return [
        (clip, result)
        for clip, result in zip(dataset.clips, results, strict=True)
        if isinstance(result, Timeline)
    ]


def _build_predictions(
    model: Model,
    dataset: Dataset,
    results: Sequence[ClipResult],
    rule: DecisionRule,
    rule_diagnostics: Sequence[Diagnostic],
    *,
    timeline: bool,
    force_label: bool,
) -> Predictions:
    """Apply `rule` to `results`, which has an item for each clip of `dataset`."""
    clip_timelines = _select_timelines(dataset, results)
    entries = [
        entry
        for clip, clip_timeline in clip_timelines
        for entry in rule.decode_predictions(clip, clip_timeline, timeline=timeline)
    ]
    if force_label:  # `probabilities` is in descending order.
        entries = [
            entry.model_copy(update={"label": next(iter(entry.probabilities))}) for entry in entries
        ]
    skipped_clips = [
        Skipped.from_clip(clip, result.reason)
        for clip, result in zip(dataset.clips, results, strict=True)
        if isinstance(result, ClipFailure)
    ]
    is_timed = model.problem_type.is_timed
    flag_totals = FlagTotals(clip_timeline for _, clip_timeline in clip_timelines)
    predictions = Predictions(
        run=model.run,
        task=model.task,
        predictions=[entry for entry in entries if entry.label or not is_timed],
        flagged=[entry for entry in entries if is_timed and entry.flag],
        recordings=list(dict.fromkeys(clip.path for clip, _ in clip_timelines if is_timed)),
        skipped=[*dataset.skipped, *skipped_clips],
        notes=[
            *dataset.notes,
            *diagnose_clips(model, clip_timelines),
            *rule_diagnostics,
            *flag_totals.diagnose_flags(has_times=timeline or is_timed),
        ],
        columns=dataset.columns,
    )
    predictions.get_recording_details().sample_rates.update(
        (clip.path, clip_timeline.audio_metadata.sample_rate)
        for clip, clip_timeline in clip_timelines
        if clip_timeline.audio_metadata
    )
    return predictions
