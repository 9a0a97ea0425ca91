"""Inspection of short excerpts of files that their names and hashes do not identify."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from asc_pipeline.errors import FileChangedError, UnreadableAudioError
from asc_pipeline.execution.jobs import Executor, Job, JobContext
from asc_pipeline.extraction.stream import open_audio_file
from asc_pipeline.formatting import format_count
from asc_pipeline.inference.batch.recordings import Recording
from asc_pipeline.schemas.batches import Inspection
from asc_pipeline.schemas.clips import FileInfo

EarlierVersion = tuple[str, str, float]  # A content hash, its signature, and its duration


def inspect_recordings(
    earlier_versions: Mapping[Recording, Sequence[Recording]], executor: Executor
) -> dict[Recording, Inspection | None]:
    """Inspect each key's file, and test whether it is an edit of one of its earlier versions.

    Returns None for a file that cannot be read.
    """
    jobs = []
    for recording, versions in earlier_versions.items():
        comparable_versions = [
            (version.content, version.signature, version.seconds)
            for version in versions
            if version.signature and version.seconds
        ]
        jobs.append(
            Job(partial(_inspect_file, recording.file, recording.content, comparable_versions))
        )
    results = (
        executor.run(f"Comparing {format_count(len(jobs), 'file')}", jobs, "cores") if jobs else []
    )
    return dict(zip(earlier_versions, results, strict=True))


def _inspect_file(
    file: FileInfo,
    content_hash: str,
    earlier_versions: Sequence[EarlierVersion],
    context: JobContext,
) -> Inspection | None:
    from asc_pipeline.audio.metadata import extract_audio_metadata

    try:
        with open_audio_file(file) as audio_file:
            return Inspection(
                fingerprint=file.stat_signature,
                content=content_hash,
                signature=extract_audio_metadata(audio_file).acoustic_fingerprint or "",
                seconds=audio_file.seconds,
                is_silent=all(
                    block.min() == block.max() for block in audio_file.read_blocks(None, None)
                ),
                edited_from=[
                    version[0] for version in earlier_versions if _is_edit(audio_file, *version[1:])
                ],
            )
    except UnreadableAudioError, FileChangedError:
        return None


def _is_edit(audio_file: Any, old_signature: str, old_seconds: float) -> bool:
    """Return whether `audio_file` is the old audio, extended or trimmed at one of its ends."""
    offsets = {0, audio_file.seconds - old_seconds}
    return any(has_excerpt(audio_file, old_signature, old_seconds, offset) for offset in offsets)


def has_excerpt(audio_file: Any, signature: str, seconds: float, offset_seconds: float) -> bool:
    """Return whether `seconds` of the open file, from `offset_seconds`, match `signature`."""
    from asc_pipeline.audio.acoustic_fingerprint import find_duplicate_pairs
    from asc_pipeline.audio.metadata import extract_audio_metadata

    window: Any = _Window(audio_file, offset_seconds, seconds)
    try:
        actual_signature = extract_audio_metadata(window).acoustic_fingerprint
    except UnreadableAudioError:
        return False
    return (
        bool(find_duplicate_pairs([actual_signature, signature]))
        if actual_signature and signature
        else actual_signature == signature
    )


class _Window:
    """A view of `seconds` of an open file, from `offset_seconds`. It may exceed the file."""

    def __init__(self, audio_file: Any, offset_seconds: float, seconds: float) -> None:
        self._audio_file, self._offset_seconds, self.seconds = audio_file, offset_seconds, seconds

    def __getattr__(self, name: str) -> Any:
        return getattr(self._audio_file, name)

    def read_blocks(self, start: float, end: float) -> Iterator[Any]:
        """Return the blocks of (sample, channel) from `start` to `end`, in the view's seconds."""
        if start + self._offset_seconds < 0:
            raise UnreadableAudioError("the time range starts before the file")
        return self._audio_file.read_blocks(
            start + self._offset_seconds, end + self._offset_seconds
        )
