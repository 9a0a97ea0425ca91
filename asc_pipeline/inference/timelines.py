"""A model's probabilities for each segment of a clip, from stored features or from the audio."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from asc_pipeline.errors import CorruptDataError, FileChangedError, UnreadableAudioError
from asc_pipeline.execution.jobs import Executor, Job, JobContext, split_batches
from asc_pipeline.extraction.audio_diagnostics import diagnose_audio
from asc_pipeline.extraction.embedders import uses_pytorch
from asc_pipeline.extraction.gated_segments import GatedSegmentClassifier, SegmentResults
from asc_pipeline.extraction.materialization import ResolvedDataset, resolve_dataset
from asc_pipeline.extraction.stored_classification import classify_rows
from asc_pipeline.extraction.stream import AudioSource, open_audio_file
from asc_pipeline.formatting import format_count
from asc_pipeline.inference.model import Model
from asc_pipeline.models.postprocessing.timeline import Timeline, split_timelines
from asc_pipeline.schemas.clips import AudioMetadata, Clip, Dataset, FileInfo, Segment
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.storage.store import Store
from asc_pipeline.storage.tables import ClipLocation

MAX_JOB_FILE_COUNT = 50
MAX_JOB_BYTES = 30e6
MAX_JOB_STORED_SEGMENT_COUNT = 5_000


@dataclass(frozen=True)
class ClipFailure:
    """The result for a clip that could not be predicted.

    Attributes:
        reason: The cause, for the user.
        is_file_changed: Whether the file was modified or removed after it was listed. Otherwise
            its content is not valid audio.
    """

    reason: str
    is_file_changed: bool = False


ClipResult = Timeline | ClipFailure


class ClipSource(NamedTuple):
    """A clip, and the location of its stored features if the store has them all."""

    clip: Clip
    rows: tuple[ClipLocation, ...] = ()  # One for each of `Model.stream.outputs`, or none
    audio_metadata: AudioMetadata | None = None


def get_required_urls(model: Model, dataset: Dataset) -> list[str]:
    """Return the files that show whether a cluster's worker can read `model` and `dataset`."""
    return [model.card_url, *(clip.file.url for clip in dataset.clips[:1])]


def compute_timelines(
    model: Model,
    clips: Sequence[Clip],
    executor: Executor,
    *,
    store: Store | None = None,
    needs_fingerprints: bool = False,
) -> list[ClipResult]:
    """Return the timeline or the failure of each clip, in order.

    Args:
        model: The model to apply.
        clips: The clips to predict.
        executor: Runs the jobs.
        store: Where to look for stored features. Without it, every clip is decoded.
        needs_fingerprints: Include the acoustic fingerprint in each timeline's audio metadata.
    """
    if store and store.exists:
        resolved = resolve_dataset(
            Dataset("", clips), store, executor, needs_fingerprints=needs_fingerprints
        )
        sources = find_stored_features(model, clips, resolved, store)
    else:
        sources = [ClipSource(clip) for clip in clips]
    results: dict[int, ClipResult] = {}
    for is_stored in (True, False):
        selected_sources = {
            index: source for index, source in enumerate(sources) if bool(source.rows) == is_stored
        }
        if selected_sources:
            results |= _run_prediction_jobs(model, selected_sources, executor, needs_fingerprints)
    return [results[index] for index in range(len(clips))]


def _run_prediction_jobs(
    model: Model, sources: Mapping[int, ClipSource], executor: Executor, needs_fingerprints: bool
) -> dict[int, ClipResult]:
    """Predict `sources`, of which all or none have stored features. Return results by index."""
    is_stored = any(source.rows for source in sources.values())

    def get_job_fraction(file_indices: list[int]) -> float:
        first_source = sources[file_indices[0]]
        if is_stored:
            segment_count = len(file_indices) * len(first_source.rows[0].segments)
            return segment_count / MAX_JOB_STORED_SEGMENT_COUNT
        return max(first_source.clip.file.size / MAX_JOB_BYTES, 1 / MAX_JOB_FILE_COUNT)

    runs_network = not is_stored and uses_pytorch(model.embedders.values())
    jobs, indices_by_job = [], []
    for batch in split_batches(_group_indices_by_file(sources), get_job_fraction, executor.workers):
        job_indices = [index for file_indices in batch for index in file_indices]
        job_sources = [sources[index] for index in job_indices]
        predict_job = partial(predict_clips, model, job_sources, needs_fingerprints)
        jobs.append(Job(predict_job, sum(map(get_job_fraction, batch)), runs_network))
        indices_by_job.append(job_indices)
    title = f"Labelling {format_count(len(sources), 'stored clip' if is_stored else 'clip')}"
    results_by_job = executor.run(title, jobs, "disk" if is_stored else "cores")
    results: dict[int, ClipResult] = {}
    for job_indices, job_results in zip(indices_by_job, results_by_job, strict=True):
        results.update(zip(job_indices, job_results, strict=True))
    return results


def compute_array_timelines(
    model: Model, arrays: Sequence[ArrayLike], sample_rate: int, executor: Executor
) -> tuple[Dataset, list[ClipResult]]:
    """Return a data set with a placeholder clip for each array of samples, and their results."""
    from asc_pipeline.audio.decoding.arrays import ArrayAudio

    runs_network = uses_pytorch(model.embedders.values())
    clips, jobs = [], []
    for index, samples in enumerate(arrays):
        clip = Clip(f"<array {index}>", FileInfo("", 0, "", 0))
        audio = ArrayAudio(np.asarray(samples), sample_rate)
        clips.append(clip)
        jobs.append(Job(partial(_predict_from_audio, model, audio, clip), 1, runs_network))
    return Dataset("", clips), executor.run("Labelling", jobs, "cores")


def find_stored_features(
    model: Model, clips: Sequence[Clip], resolved: ResolvedDataset, store: Store
) -> list[ClipSource]:
    """Return a source for each clip, with rows if `store` has all that `model` needs."""
    resolved_clips = {(clip.file, clip.start, clip.end): clip for clip in resolved.dataset.clips}
    table_locations = [store.get_table(key).locations for key in model.stream.outputs]

    def find_source(listed_clip: Clip) -> ClipSource:
        clip_id = listed_clip.file, listed_clip.start, listed_clip.end
        clip = resolved_clips.get(clip_id, listed_clip)
        rows = tuple(row for locations in table_locations if (row := locations.get(clip.key)))
        hashed_clip = listed_clip.with_content_hash(clip.content_hash, clip.repaired)
        if len(rows) < len(table_locations) or resolved.lacks_metadata(clip):
            return ClipSource(hashed_clip)
        return ClipSource(hashed_clip, rows, resolved.audio_metadata[clip.content_hash])

    return [find_source(clip) for clip in clips]


def predict_clips(
    model: Model, sources: Sequence[ClipSource], needs_fingerprints: bool, context: JobContext
) -> list[ClipResult]:
    """Return the result of each source, in one job.

    A clip is decoded if it has no stored features, or if they are corrupt.
    """
    context = replace(context, cache=model.cache)  # Gated segments reuse the loaded networks.
    stored_sources = {index: source for index, source in enumerate(sources) if source.rows}
    results: dict[int, ClipResult] = {}

    def try_stored_features(indices: list[int]) -> None:
        with suppress(CorruptDataError, FileChangedError, UnreadableAudioError):
            timelines = _predict_from_rows(model, [sources[index] for index in indices], context)
            results.update(zip(indices, timelines, strict=True))

    if stored_sources:
        try_stored_features(list(stored_sources))
    # One clip's failure must not affect the others.
    for index in stored_sources.keys() - results.keys():
        try_stored_features([index])
    indices_by_file = _group_indices_by_file(
        {index: source for index, source in enumerate(sources) if index not in results}
    )
    for file_index, clip_indices in enumerate(indices_by_file):
        clips = [sources[index].clip for index in clip_indices]
        file_context = context.for_part(file_index, len(indices_by_file))
        file_results = _predict_from_file(model, clips, needs_fingerprints, file_context)
        results.update(zip(clip_indices, file_results, strict=True))
    return [results[index] for index in range(len(sources))]


def diagnose_clips(
    model: Model, clip_timelines: Iterable[tuple[Clip, Timeline]]
) -> list[Diagnostic]:
    """Return the diagnostics of the predicted clips' files, such as an unsuitable sample rate."""
    metadata_by_path = {
        clip.path: timeline.audio_metadata
        for clip, timeline in clip_timelines
        if timeline.audio_metadata
    }
    return diagnose_audio(metadata_by_path, model.card.audio)


def group_by_file(clips: Iterable[Clip]) -> dict[FileInfo, list[Clip]]:
    """Return `clips` by their file, in their original order."""
    clips_by_file = defaultdict(list)
    for clip in clips:
        clips_by_file[clip.file].append(clip)
    return clips_by_file


def _group_indices_by_file(sources: Mapping[int, ClipSource]) -> list[list[int]]:
    indices_by_file = defaultdict(list)
    for index, source in sources.items():
        indices_by_file[source.clip.file].append(index)
    return list(indices_by_file.values())


def _predict_from_audio(
    model: Model, audio: AudioSource, clip: Clip, context: JobContext
) -> ClipResult:
    """Decode, embed and classify one clip of `audio`, a block of segments at a time."""
    segments: list[Segment] = []
    block_scores, block_flag_codes, signal_statistics = [], [], []
    try:
        for block in model.stream(audio, clip, context):
            features = {name: block[embedder.key] for name, embedder in model.embedders.items()}
            block_statistics = (
                [row.values[0] for row in block[model.statistics_embedder.key]]
                if model.statistics_embedder
                else []
            )
            block_scores.append(model.classifier(features))
            block_flag_codes.append(
                model.classifier.compute_flags(features, np.array(block_statistics))
            )
            segments += [row.segment for row in next(iter(block.values()))]
            signal_statistics += block_statistics
        results = SegmentResults(
            [np.concatenate(block_scores)],
            np.concatenate(block_flag_codes),
            np.array(signal_statistics),
        )
        if model.statistics_embedder:
            gated_classifier = GatedSegmentClassifier(
                model.embedders, model.statistics_embedder, model.device
            )
            gated_classifier.update_results(
                results, [model.classifier], [(clip, segments)], context, audio
            )
    except UnreadableAudioError as error:
        return ClipFailure(str(error))
    step_seconds = model.classifier.parts.pooling.step
    return Timeline.from_segments(clip, segments, results.scores[0], results.codes, step_seconds)


def _predict_from_file(
    model: Model, clips: Sequence[Clip], needs_fingerprints: bool, context: JobContext
) -> list[ClipResult]:
    """Return the result of each of `clips`, which share one file that is opened once."""
    from asc_pipeline.audio.metadata import extract_audio_metadata

    try:
        with open_audio_file(clips[0].file) as recording:
            metadata = extract_audio_metadata(recording, compute_fingerprint=needs_fingerprints)
            results = [
                _predict_from_audio(model, recording, clip, context.for_part(index, len(clips)))
                for index, clip in enumerate(clips)
            ]
            metadata = metadata._replace(note=recording.note)  # Decoding can add to the note.
    except UnreadableAudioError as error:
        return [ClipFailure(str(error))] * len(clips)
    except FileChangedError as error:
        return [ClipFailure(str(error), is_file_changed=True)] * len(clips)
    return [
        result._replace(audio_metadata=metadata) if isinstance(result, Timeline) else result
        for result in results
    ]


def _predict_from_rows(
    model: Model, sources: Sequence[ClipSource], context: JobContext
) -> list[Timeline]:
    """Return the timeline of each of `sources`, from its stored features."""
    rows_by_table = {
        table_key: [source.rows[table_index] for source in sources]
        for table_index, table_key in enumerate(model.stream.outputs)
    }
    feature_rows = {name: rows_by_table[embedder.key] for name, embedder in model.embedders.items()}
    clips = [source.clip for source in sources]
    statistics_rows, gated_inputs = None, None
    if model.statistics_embedder:
        statistics_rows = rows_by_table[model.statistics_embedder.key]
        gated_inputs = (
            GatedSegmentClassifier(model.embedders, model.statistics_embedder, model.device),
            clips,
        )
    (scores,), flag_codes = classify_rows(
        [model.classifier], feature_rows, statistics_rows, context, gated_inputs
    )
    clip_segments = [source.rows[0].segments for source in sources]
    step_seconds = model.classifier.parts.pooling.step
    timelines = split_timelines(clips, clip_segments, scores, flag_codes, step_seconds)
    return [
        timeline._replace(audio_metadata=source.audio_metadata)
        for timeline, source in zip(timelines, sources, strict=True)
    ]
