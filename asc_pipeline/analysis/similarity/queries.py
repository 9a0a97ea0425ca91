"""Load the examples of a search, and compute their sketches from audio."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.analysis.archive_session import ArchiveSession, AudioSources
from asc_pipeline.analysis.similarity.ranking import Matrix
from asc_pipeline.datasets.loaders.sources import load_audio
from asc_pipeline.datasets.tabular.durations import parse_seconds
from asc_pipeline.errors import InputError, UnreadableAudioError
from asc_pipeline.execution.jobs import Job, JobContext
from asc_pipeline.execution.local import LocalExecutor
from asc_pipeline.execution.progress import Progress
from asc_pipeline.extraction.embedders import NetworkEmbedder, uses_pytorch
from asc_pipeline.extraction.stream import FeatureStream, open_audio_file
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.keys import digest_bytes
from asc_pipeline.storage.filesystem import objects, urls

MAX_EXAMPLE_SEGMENT_COUNT = 1_000
MAX_AUGMENTED_EXAMPLE_COUNT = 10
TIME_RANGE_PATTERN = re.compile(r"(?P<path>.+)@(?P<start>[\d.:]+)-(?P<end>[\d.:]+)", re.DOTALL)

Sketches = NDArray[np.float16]  # (segment_count, sketch_size)


class SearchQuery(NamedTuple):
    """The examples and the counter-examples of a search."""

    positives: list[Clip]
    negatives: list[Clip]


def load_query(like: AudioSources, unlike: AudioSources) -> SearchQuery:
    """List the clips of files, directories, tables and time ranges such as `FILE@12.5-15`.

    Raises:
        InputError: If an example has no audio, or its time range is invalid.
    """
    return SearchQuery(
        positives=[clip for example in urls.to_url_list(like) for clip in _load_example(example)],
        negatives=[clip for example in urls.to_url_list(unlike) for clip in _load_example(example)],
    )


def _load_example(example: str) -> list[Clip]:
    # An existing file's name may itself look like a time range.
    is_file = objects.stat_file(urls.normalize_url(example))
    range_match = None if is_file else TIME_RANGE_PATTERN.fullmatch(example)
    dataset = load_audio([range_match["path"] if range_match else example])
    if dataset.skipped:
        skipped_clip = dataset.skipped[0]
        raise InputError(f"Cannot use the example {skipped_clip.location}: {skipped_clip.reason}.")
    if not range_match:
        return list(dataset.clips)

    redacted_example = urls.redact_url(example)
    try:
        start, end = parse_seconds(range_match["start"]), parse_seconds(range_match["end"])
    except ValueError as error:
        raise InputError(f"In the example {redacted_example}, {error}.") from None
    if (end or 0) <= (start or 0):
        raise InputError(f"In the example {redacted_example}, the end is not after the start.")
    return [clip._replace(start=start, end=end) for clip in dataset.clips]


def compute_query_sketches(archive: ArchiveSession, clips: Sequence[Clip]) -> list[Sketches]:
    """Decode `clips`, and return the sketches of all segments of each."""
    return _compute_sketches(archive, clips, list(archive.feature_space.embedders.values()))


def compute_device_shifts(
    archive: ArchiveSession, clips: Sequence[Clip], clip_sketches: Sequence[Sketches]
) -> Matrix | None:
    """Measure how the recipe's device augmentation changes the first sketch of some examples.

    Args:
        clip_sketches: The result of `compute_query_sketches` for `clips`.

    Returns:
        Augmented minus original sketches, of shape (shift_count, sketch_size), or None if the
        recipe has no `robustness` setting.
    """
    feature_space = archive.feature_space
    if not (robustness := feature_space.recipe.robustness):
        return None
    # A clip's content hash seeds its augmentation. Examples are not hashed, so the digest of the
    # sketch is used instead.
    clips_by_digest, original_sketches = {}, {}
    for clip, sketches in zip(clips, clip_sketches, strict=True):
        digest = digest_bytes(sketches[0].tobytes())
        clips_by_digest[digest] = clip._replace(content_hash=digest)
        original_sketches[digest] = sketches[0]
    digests = sorted(clips_by_digest)[:MAX_AUGMENTED_EXAMPLE_COUNT]
    embedders = [
        embedder.with_variants(robustness.get_variants())
        for embedder in feature_space.embedders.values()
    ]
    selected_clips = [clips_by_digest[digest] for digest in digests]
    augmented_sketches = _compute_sketches(archive, selected_clips, embedders, max_block_count=1)
    device_shifts = [
        sketches[: robustness.copies] - original_sketches[digest]
        for digest, sketches in zip(digests, augmented_sketches, strict=True)
    ]
    return np.vstack(device_shifts, dtype=np.float32)


def _compute_sketches(
    archive: ArchiveSession,
    clips: Sequence[Clip],
    embedders: list[NetworkEmbedder],
    max_block_count: int | None = None,
) -> list[Sketches]:
    """Return each clip's sketches for the first `max_block_count` blocks of a `FeatureStream`."""
    feature_space, executor = archive.feature_space, archive.session.executor
    feature_stream = FeatureStream(embedders, executor.device, executor.cache)
    max_seconds = MAX_EXAMPLE_SEGMENT_COUNT * feature_space.recipe.audio.segment_seconds

    def sketch_clip(clip: Clip, context: JobContext) -> Sketches:
        block_sketches = []
        try:
            with open_audio_file(clip.file) as audio_file:
                if (clip.end or audio_file.seconds) - (clip.start or 0) > max_seconds:
                    raise UnreadableAudioError(
                        f"it is too long, at over {max_seconds:g} s; "
                        "give a time range, as in FILE@12.5-15"
                    )
                for block in islice(feature_stream(audio_file, clip, context), max_block_count):
                    branch_features = [
                        [segment.values for segment in block[embedder.key]]
                        for embedder in embedders
                    ]
                    block_sketches.append(feature_space.sketch(branch_features))
        except UnreadableAudioError as error:
            raise InputError(f"Cannot use the example {clip.path}: {error}.") from None
        return np.vstack(block_sketches)

    jobs = [Job(partial(sketch_clip, clip), 1, uses_pytorch(embedders)) for clip in clips]
    local_executor = LocalExecutor(Progress(show=False), None, executor.device, executor.cache)
    return local_executor.run("", jobs, "cores")
