"""Loader for recordings with annotation files. Each recording is a clip that holds its events."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import batched

from asc_pipeline.datasets.annotation_formats import SUFFIXES, read_annotations
from asc_pipeline.datasets.annotation_formats.base import Annotations
from asc_pipeline.datasets.event_times import split_event
from asc_pipeline.datasets.groups import FILE_GROUPING
from asc_pipeline.datasets.loaders.directories import load_class_directories
from asc_pipeline.datasets.loaders.events import (
    DEFAULT_EVENT_LABEL,
    diagnose_unlabelled_events,
    read_duration,
)
from asc_pipeline.datasets.loaders.recording_index import RecordingIndex
from asc_pipeline.errors import InputError
from asc_pipeline.formatting import format_count, format_names
from asc_pipeline.schemas.clips import Clip, Dataset, Event, FileInfo, Skipped
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.filesystem.outputs import is_unchanged_output

# How many text files are read to decide whether a directory has annotations. A paired file is one
# that is named after a recording.
PAIRED_SAMPLE_SIZE = 20
UNPAIRED_SAMPLE_SIZE = 200

AnnotationsByPath = dict[str, Annotations | None]  # None for a file in no known format


def load_annotated_directory(
    name: str,
    files: Mapping[str, FileInfo],
    column_mapping: Mapping[str, str],
    annotation_files: Mapping[str, FileInfo] | None = None,
) -> Dataset | None:
    """Load the recordings that have annotations, or return None if no file has any events.

    Args:
        name: The data set's name.
        files: The listing, by relative path.
        column_mapping: Headings by role, for annotation formats that have a header.
        annotation_files: The annotation files that the user named. By default they are detected
            among `files`.

    Raises:
        InputError: If an annotation file is invalid, or none of the annotated audio is found.
    """
    candidate_files = annotation_files or {
        path: file for path, file in files.items() if path.lower().endswith(SUFFIXES)
    }
    if not candidate_files:
        return None
    recordings = load_class_directories(name, files).clips
    index = RecordingIndex(recordings)
    paired_recordings = {path: index.find_paired_recording(path) for path in candidate_files}
    reader = _AnnotationReader(
        candidate_files, paired_recordings, column_mapping, is_explicit=bool(annotation_files)
    )
    annotations_by_path = reader.read_annotation_files()
    if not annotations_by_path:
        return None

    collector = _EventCollector(recordings, index)
    for path, annotations in sorted(annotations_by_path.items()):
        collector.add_annotations(path, annotations, paired_recordings[path])
    clips = collector.build_clips()
    if not clips:
        example = collector.skipped[0]
        raise InputError(
            f"{example.path}: {example.reason}. Pass --audio-root if it is in another directory."
        )

    diagnostics = (
        *_diagnose_unannotated_recordings(recordings, clips),
        *diagnose_unlabelled_events(clips),
        *reader.diagnose_skipped_predictions(),
        *collector.diagnose_merged_annotations(),
    )
    label_headings = {
        annotations.label_heading
        for annotations in annotations_by_path.values()
        if annotations and annotations.label_heading
    }
    return Dataset(
        name,
        clips,
        FILE_GROUPING,
        skipped=tuple(collector.skipped),
        notes=diagnostics,
        columns={"label": " or ".join(sorted(label_headings))} if label_headings else {},
        task="events",
    )


class _AnnotationReader:
    """A reader of candidate annotation files, which first samples them for events.

    Unless the user named the files (`is_explicit`), unedited outputs of `asc predict` are skipped.
    """

    def __init__(
        self,
        files: Mapping[str, FileInfo],
        paired_recordings: Mapping[str, Clip | None],
        column_mapping: Mapping[str, str],
        *,
        is_explicit: bool,
    ) -> None:
        self._files = files
        self._paired_recordings = paired_recordings
        self._column_mapping = column_mapping
        self._is_explicit = is_explicit
        self._prediction_paths: set[str] = set()

    def read_annotation_files(self) -> AnnotationsByPath:
        """Return the annotations of all files, or none at all if the sample has no events."""
        sample = self._read_sample()
        if not any(self._has_usable_events(*entry) for entry in sample.items()):
            return {}
        visited_paths = sample.keys() | self._prediction_paths
        remaining_paths = [path for path in self._files if path not in visited_paths]
        annotations_by_path = sample | self._read_files(remaining_paths)
        if any(entry and entry.has_labels for entry in annotations_by_path.values()):
            return annotations_by_path
        return {
            path: annotations and annotations.replace_labels(DEFAULT_EVENT_LABEL)
            for path, annotations in annotations_by_path.items()
        }

    def diagnose_skipped_predictions(self) -> list[Diagnostic]:
        """Report the files that were skipped as unedited predictions."""
        if not (file_count := len(self._prediction_paths)):
            return []
        message = f"Skipped {format_count(file_count, 'file')} of uncorrected predictions."
        return [Diagnostic("uncorrected-predictions", message, file_count=file_count)]

    def _read_sample(self) -> AnnotationsByPath:
        """Read the largest paired files that are not predictions, and the first unpaired ones."""
        paired_paths = [path for path in self._files if self._paired_recordings[path]]
        paired_paths.sort(key=lambda path: -self._files[path].size)
        unpaired_paths = [path for path in self._files if not self._paired_recordings[path]]
        sample: AnnotationsByPath = {}
        for batch_paths in batched(paired_paths, PAIRED_SAMPLE_SIZE, strict=False):
            if sample := self._read_files(batch_paths):
                break
        return sample | self._read_files(unpaired_paths[:UNPAIRED_SAMPLE_SIZE])

    def _has_usable_events(self, path: str, annotations: Annotations | None) -> bool:
        """Return whether a file has events, and identifies their recording by name or by row."""
        if not annotations:
            return False
        has_row_paths = "" not in annotations.events
        is_attributable = self._is_explicit or self._paired_recordings[path] or has_row_paths
        return bool(is_attributable) and any(annotations.events.values())

    def _read_files(self, paths: Sequence[str]) -> AnnotationsByPath:
        storage_url = next(iter(self._files.values())).url
        results = objects.map_concurrently(self._read_file, paths, storage_url=storage_url)
        return {
            path: annotations
            for path, annotations in zip(paths, results, strict=True)
            if path not in self._prediction_paths
        }

    def _read_file(self, path: str) -> Annotations | None:
        url = self._files[path].url
        if not self._is_explicit and is_unchanged_output(url):
            self._prediction_paths.add(path)
            return None
        is_unpaired = not (self._is_explicit or self._paired_recordings[path])
        return read_annotations(url, self._column_mapping, is_unpaired=is_unpaired)


class _EventCollector:
    """The events of each recording, accumulated over annotation files.

    Attributes:
        skipped: The annotation files that have an unknown format, or whose audio was not found.
    """

    def __init__(self, recordings: Sequence[Clip], index: RecordingIndex) -> None:
        self.skipped: list[Skipped] = []
        self._recordings = recordings
        self._index = index
        # All three are keyed by the recording's path.
        self._manual_events: dict[str, set[Event]] = defaultdict(set)
        self._predicted_events: dict[str, set[Event]] = defaultdict(set)
        self._annotation_paths: dict[str, set[str]] = defaultdict(set)

    def add_annotations(
        self, path: str, annotations: Annotations | None, paired_recording: Clip | None
    ) -> None:
        """Add the events of the annotation file at `path` to their recordings."""
        if not annotations:
            if paired_recording:
                reason = "it is not in a known annotation format"
                self.skipped.append(Skipped(path=path, reason=reason))
            return
        default_recording = paired_recording if len(annotations.events) == 1 else None
        for audio_path, events in annotations.events.items():
            recording = self._index.find_recording(audio_path, path) if audio_path else None
            recording = recording or default_recording
            if recording and audio_path in annotations.predicted_paths:
                self._predicted_events[recording.path].update(events)
            elif recording:
                self._manual_events[recording.path].update(events)
                self._annotation_paths[recording.path].add(path)
            elif events:
                subject = f"its audio {audio_path}" if audio_path else "its audio"
                self.skipped.append(Skipped(path=path, reason=f"{subject} was not found"))
        for begin_path, end_path, event in annotations.cross_file_events:
            if first_recording := self._index.find_recording(begin_path, path):
                self._distribute_event(event, first_recording, end_path)

    def build_clips(self) -> list[Clip]:
        """Return a clip for each annotated recording. Manual annotations replace predictions."""
        model_labelled_paths = self._predicted_events.keys() - self._manual_events.keys()
        if model_labelled_paths:
            # An empty track cannot hold a provenance marker, so among predictions it counts as one.
            model_labelled_paths |= {
                path for path, events in self._manual_events.items() if not events
            }
        events_by_path = self._predicted_events | self._manual_events
        return [
            recording._replace(
                group=None,
                events=tuple(sorted(events_by_path[recording.path])),
                model_labelled=recording.path in model_labelled_paths,
            )
            for recording in self._recordings
            if recording.path in events_by_path
        ]

    def diagnose_merged_annotations(self) -> list[Diagnostic]:
        """Report the first recording that has events from several annotation files."""
        for paths in self._annotation_paths.values():
            if len(paths) > 1:
                names = format_names(sorted(paths))
                message = f"Merged the annotations of one recording from {names}."
                return [Diagnostic("merged-annotations", message, file_count=len(paths))]
        return []

    def _distribute_event(self, event: Event, first_recording: Clip, end_path: str) -> None:
        """Replace an event that spans several files with its part in each."""
        last_recording = self._index.find_recording(end_path, first_recording.path)
        self._manual_events[first_recording.path].discard(event)
        parts = split_event(event, first_recording, last_recording, self._recordings, read_duration)
        for recording, partial_event in parts:
            self._manual_events[recording.path].add(partial_event)


def _diagnose_unannotated_recordings(
    recordings: Sequence[Clip], annotated_clips: Sequence[Clip]
) -> list[Diagnostic]:
    annotated_paths = {clip.path for clip in annotated_clips}
    paths = [recording.path for recording in recordings if recording.path not in annotated_paths]
    if not paths:
        return []
    message = (
        f"Skipped {format_count(len(paths), 'recording')} with no annotation file: "
        f"{format_names(paths, 3)}. Add an empty one to mark a recording as having no events."
    )
    return [Diagnostic("unannotated-recordings", message, recording_count=len(paths))]
