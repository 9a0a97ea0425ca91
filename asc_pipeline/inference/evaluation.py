"""Evaluation of trained models on labelled audio that is not in their training sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from asc_pipeline.datasets.event_times import check_event_times
from asc_pipeline.datasets.labels import (
    normalize_spelling,
    rename_clip_labels,
    resolve_score_columns,
)
from asc_pipeline.datasets.loaders.sources import DatasetSource, load_dataset
from asc_pipeline.datasets.provenance import CONFIRMATION_HINT
from asc_pipeline.datasets.splits.training_overlap import TrainingOverlapIndex
from asc_pipeline.datasets.tabular.columns import ColumnMapping
from asc_pipeline.errors import InputError
from asc_pipeline.execution.cluster import Cluster
from asc_pipeline.execution.executors import open_executor
from asc_pipeline.execution.jobs import Executor
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.extraction.hashing import hash_files
from asc_pipeline.formatting import format_count, format_names
from asc_pipeline.inference.model import Model, ModelLike, resolve_model
from asc_pipeline.inference.timelines import (
    ClipFailure,
    ClipResult,
    compute_timelines,
    diagnose_clips,
    get_required_urls,
)
from asc_pipeline.models.postprocessing.timeline import Timeline
from asc_pipeline.schemas.clips import Clip, Dataset
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.records import TrainingAudio
from asc_pipeline.schemas.results import Evaluation
from asc_pipeline.schemas.scores import build_headline_field
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.model_directory import read_training_audio
from asc_pipeline.storage.store import Store


@dataclass(frozen=True)
class _HeldOutSet:
    """The readable clips that no compared model was trained on.

    Attributes:
        acoustic_fingerprints: The fingerprint of each file, by content hash.
        excluded_count: The number of clips that were excluded as training clips.
        breakdown_columns: The clip columns for each of whose values a score is also reported.
    """

    dataset: Dataset
    acoustic_fingerprints: Mapping[str, str]
    excluded_count: int
    breakdown_columns: Sequence[str]


def evaluate(
    model: ModelLike,
    data: urls.PathOrUrl | DatasetSource,
    *,
    by: Sequence[str] = (),
    audio_root: urls.PathOrUrl | None = None,
    group_by: str | None = None,
    group_pattern: str | None = None,
    columns: ColumnMapping = (),
    cluster: Cluster = None,
    workers: int | None = None,
    progress: bool = True,
    store: urls.PathOrUrl | Store | None = None,
    trust_code: bool = False,
    device: str | None = None,
) -> Evaluation:
    """Score a model on labelled audio, excluding the clips that it was trained on.

    Duplicates of those clips in another format are excluded too, if their acoustic fingerprints
    match. Unedited predictions in `data` are never scored.

    Args:
        model: A name, an alias, an exported directory or a `Model`.
        data, by, audio_root, group_by, group_pattern, columns: As for `run`.
        cluster, workers, progress: As for `run`.
        store, trust_code, device: As for `load_model`, unless `model` is a `Model`.

    Raises:
        InputError: If no clip remains to be scored.
    """
    model = resolve_model(model, store=store, trust_code=trust_code, device=device)
    execution = ExecutionOptions.from_arguments(
        cluster=cluster, workers=workers, device=model.device, progress=progress
    )
    source = (
        data
        if isinstance(data, DatasetSource)
        else DatasetSource(data, audio_root, group_by, group_pattern, columns)
    )
    dataset = load_dataset(replace(source, task=model.task), labelled=True)
    required_urls = get_required_urls(model, dataset)
    with open_executor(execution, required_urls=required_urls, cache=model.cache) as executor:
        evaluations = evaluate_models([model], dataset, executor, by=by)
    if not evaluations:
        raise InputError(
            f"{model.run} was trained on every one of these clips, so none can score it. Use "
            "clips that are not in its training set."
        )
    return evaluations[0]


def evaluate_models(
    models: Sequence[Model], dataset: Dataset, executor: Executor, *, by: Sequence[str] = ()
) -> list[Evaluation]:
    """Score each model on the same clips: those of `dataset` that no model was trained on.

    Returns:
        An evaluation for each model, or an empty list if there are no such clips.
    """
    dataset = _remove_model_labelled(dataset)
    breakdown_columns = resolve_score_columns(dataset, by)
    scan_result = hash_files((clip.file for clip in dataset.clips), None, executor)
    dataset = scan_result.apply_to_dataset(dataset)
    listed_count = len(dataset.clips)
    training_sets = [read_training_audio(model.directory, model.card) for model in models]
    dataset = _remove_training_clips(dataset, TrainingOverlapIndex(training_sets, {}))

    results_by_model = [
        _predict_by_key(model, dataset.clips, executor, needs_fingerprints=model is models[0])
        for model in models
    ]
    timelines_by_model = [
        {key: result for key, result in results.items() if isinstance(result, Timeline)}
        for results in results_by_model
    ]
    # A duplicate in another format has another content hash, so it is found only after decoding.
    acoustic_fingerprints = {
        clip.content_hash: timeline.audio_metadata.acoustic_fingerprint or ""
        for clip in dataset.clips
        if (timeline := timelines_by_model[0].get(clip.key)) and timeline.audio_metadata
    }
    overlap_index = TrainingOverlapIndex(training_sets, acoustic_fingerprints)
    dataset = _remove_training_clips(dataset, overlap_index)
    excluded_count = listed_count - len(dataset.clips)

    def find_failure_reason(clip: Clip) -> str | None:
        clip_results = (results[clip.key] for results in results_by_model)
        reasons = (result.reason for result in clip_results if isinstance(result, ClipFailure))
        return next(reasons, None)

    dataset = dataset.exclude_clips(find_failure_reason)
    dataset.check_readable(excluded_count)
    if not dataset.clips:
        return []
    for clip in dataset.clips:
        check_event_times(clip, float(timelines_by_model[0][clip.key].times[-1, 1]))
    for model, timelines in zip(models, timelines_by_model, strict=True):
        _check_independent_events(model, dataset, timelines)
    held_out = _HeldOutSet(dataset, acoustic_fingerprints, excluded_count, breakdown_columns)
    return [
        _score_model(model, held_out, timelines, training_audio)
        for model, timelines, training_audio in zip(
            models, timelines_by_model, training_sets, strict=True
        )
    ]


def _predict_by_key(
    model: Model, clips: Sequence[Clip], executor: Executor, *, needs_fingerprints: bool
) -> dict[str, ClipResult]:
    """Return the model's result for each clip, by the clip's key."""
    if model.store:
        model.store.refresh()
    results = compute_timelines(
        model, clips, executor, store=model.store, needs_fingerprints=needs_fingerprints
    )
    return {clip.key: result for clip, result in zip(clips, results, strict=True)}


def _remove_training_clips(dataset: Dataset, overlap_index: TrainingOverlapIndex) -> Dataset:
    return dataset.with_clips(clip for clip in dataset.clips if clip not in overlap_index)


def _remove_model_labelled(dataset: Dataset) -> Dataset:
    """Return `dataset` without its unedited predictions. Raise `InputError` if no clip remains."""
    clips = [clip for clip in dataset.clips if not clip.model_labelled]
    removed_count = len(dataset.clips) - len(clips)
    if not removed_count:
        return dataset
    if not clips:
        raise InputError(
            "Every label is an unedited prediction of `asc predict`, so none can score a model. "
            + CONFIRMATION_HINT
        )
    return dataset.with_clips(clips).with_notes(
        Diagnostic(
            "unedited-predictions-excluded",
            f"Excluded {format_count(removed_count, 'clip')} with unedited predictions. If only "
            f"errors were edited, this score is too low. {CONFIRMATION_HINT}",
            clip_count=removed_count,
        )
    )


def _check_independent_events(
    model: Model, dataset: Dataset, timelines: Mapping[str, Timeline]
) -> None:
    """Raise `InputError` if the annotations equal the model's detections, to the millisecond.

    That identifies Audacity and DCASE files of release 0.2.0, which have no marker.
    """
    if not model.problem_type.is_timed or not any(clip.events for clip in dataset.clips):
        return
    rule, _ = model.create_decision_rule()
    for clip in dataset.clips:
        detected_events = {
            (round(entry.start or 0, 3), round(entry.end or 0, 3), entry.label)
            for entry in rule.decode_predictions(clip, timelines[clip.key], timeline=False)
            if entry.label
        }
        annotated_events = {
            (round(event.start, 3), round(event.end, 3), event.label) for event in clip.events or ()
        }
        if detected_events != annotated_events:
            return
    raise InputError(
        f"The annotations are identical to the predictions of {model.run}, so they cannot score "
        "it. Use annotations that a person made or corrected."
    )


def _score_model(
    model: Model,
    held_out: _HeldOutSet,
    timelines: Mapping[str, Timeline],
    training_audio: TrainingAudio,
) -> Evaluation:
    """Compute the metrics of `timelines`, which are keyed by clip, against the clips' labels."""
    dataset = held_out.dataset
    classes_by_spelling = {normalize_spelling(name): name for name in model.classes}
    classes_by_label = {
        label: classes_by_spelling.get(normalize_spelling(label), label)
        for label in dataset.classes
    }
    clips = [rename_clip_labels(clip, classes_by_label) for clip in dataset.clips]
    clip_timelines = [timelines[clip.key] for clip in clips]
    diagnostics = [*dataset.notes, *diagnose_clips(model, zip(clips, clip_timelines, strict=True))]
    if unknown_classes := sorted(set(classes_by_label.values()) - set(model.classes)):
        diagnostics.append(
            Diagnostic(
                "unknown-classes",
                f"{model.run} has no class {format_names(unknown_classes)}, so those clips count "
                "as errors.",
                run=model.run,
                classes=unknown_classes,
            )
        )
    overlap_index = TrainingOverlapIndex([training_audio], held_out.acoustic_fingerprints)
    if shared_groups := overlap_index.find_shared_groups(clips):
        diagnostics.append(
            Diagnostic(
                "groups-shared-with-training",
                f"{model.run} trained on other clips of these groups: "
                f"{format_names(shared_groups, 20)}.",
                run=model.run,
                groups=shared_groups,
            )
        )
    if training_audio.acoustic_fingerprints is None:
        diagnostics.append(
            Diagnostic(
                "no-training-fingerprints",
                f"{model.run} is in format 1, which identifies training clips only by content "
                "hash. Duplicates in another audio format would inflate its score; train it again "
                "to exclude them.",
                run=model.run,
            )
        )
    rule, _ = model.create_decision_rule()
    scores = rule.compute_metrics(clips, clip_timelines, held_out.breakdown_columns)
    return Evaluation(
        run=model.run,
        clips=len(clips),
        **build_headline_field(scores),
        left_out=held_out.excluded_count,
        scores=scores,
        skipped=dataset.skipped,
        notes=diagnostics,
        columns=dataset.columns,
    )
