"""The entry points of loading, which select a loader for each path or URL that the user passes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from asc_pipeline.datasets.annotation_formats import SUFFIXES, read_annotations
from asc_pipeline.datasets.corrections.label_tables import apply_corrections
from asc_pipeline.datasets.groups import assign_groups
from asc_pipeline.datasets.label_kinds import get_label_kind
from asc_pipeline.datasets.labels import check_class_count, filter_labelled_clips, unify_spellings
from asc_pipeline.datasets.loaders.annotated_directories import load_annotated_directory
from asc_pipeline.datasets.loaders.clip_tables import load_clip_table
from asc_pipeline.datasets.loaders.dated_directories import DateFilter
from asc_pipeline.datasets.loaders.directories import (
    load_class_directories,
    resolve_validation_split,
)
from asc_pipeline.datasets.loaders.events import diagnose_sparse_labels
from asc_pipeline.datasets.loaders.listing import filter_audio_files, list_files
from asc_pipeline.datasets.loaders.negative_directories import find_negative_directories
from asc_pipeline.datasets.loaders.public import load_public_dataset
from asc_pipeline.datasets.loaders.tags import diagnose_joined_labels
from asc_pipeline.datasets.loaders.task_conversions import TASK_CONVERSIONS, TaskConversions
from asc_pipeline.datasets.recording_identity import RecordingHistory
from asc_pipeline.datasets.tabular.columns import ColumnMapping, parse_column_mapping
from asc_pipeline.datasets.tabular.sheets import TABLE_SUFFIXES, is_table
from asc_pipeline.errors import InputError
from asc_pipeline.formatting import format_names
from asc_pipeline.schemas.base import Task
from asc_pipeline.schemas.clips import MAX_CLIP_COUNT, Clip, Dataset, FileInfo, Skipped
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.storage.filesystem import objects, urls

# A data set whose file has one of these stems is named after its directory instead.
GENERIC_NAMES = {"clips", "labels", "meta", "metadata", "data", "table", "annotations", "audio"}
CLIP_TABLE_SUFFIXES = tuple(TABLE_SUFFIXES - {".txt", ".json"})
WILDCARD = re.compile(r"[*?]")


@dataclass(frozen=True)
class DatasetSource:
    """The location of a data set, and the options with which it is loaded.

    Attributes:
        url: A directory, glob, table, annotation file or audio file.
        audio_root: The base of the relative paths in a table or annotation file.
        group_by: A column's heading, `folder` or `file`.
        group_pattern: A regular expression that extracts the group from a file's name.
        columns: Headings by role, which override those that are inferred.
        task: By default, inferred from the source.
        labels: Tables that correct its labels, or add clips.
        history: Identifies the recordings that `labels` refer to.
    """

    url: urls.PathOrUrl
    audio_root: urls.PathOrUrl | None = None
    group_by: str | None = None
    group_pattern: str | None = None
    columns: ColumnMapping = ()
    task: Task | None = None
    labels: Sequence[urls.PathOrUrl] = ()
    history: RecordingHistory | None = None


def load_dataset(source: DatasetSource, *, labelled: bool) -> Dataset:
    """List the source's clips with their labels, groups and splits, without decoding them.

    Args:
        source: What to load.
        labelled: Skip clips that have no label. If false, `source.task` is ignored.

    Raises:
        InputError: If the source or an option is invalid, or there are no usable clips.
    """
    url = urls.normalize_url(source.url)
    display_url = urls.redact_url(url)
    task = source.task if labelled else "classes"
    if task not in (None, *get_args(Task)):
        raise InputError(f"Expected the task to be classes, tags or events, got {task!r}.")
    dataset, table_paths = _load_source(url, source, TASK_CONVERSIONS[task])
    dataset = assign_groups(dataset, source.group_by, source.group_pattern)
    source_clips = dataset.clips
    dataset = apply_corrections(
        dataset, source.labels, source.group_by, source.group_pattern, source.history
    )
    dataset = unify_spellings(dataset, "label")
    if not labelled:
        return dataset

    if not get_label_kind(dataset.task).is_multi_label:
        if task is None:
            # The segments that corrections add are always sparse, so they are not counted.
            dataset = dataset.with_notes(
                *diagnose_sparse_labels(source_clips), *diagnose_joined_labels(dataset.clips)
            )
        dataset = filter_labelled_clips(dataset)
        if table_paths and len(dataset.classes) < 2:
            raise InputError(
                f"{display_url} has no class directories. Pass its table instead: "
                f"{format_names(table_paths)}."
            )
    if not dataset.classes:
        raise InputError(
            f"No clip in {display_url} has a label. Expected a directory with a subdirectory per "
            "class, or a table with a `label` column; --column label=HEADING selects another."
        )
    check_class_count(dataset)
    return resolve_validation_split(dataset)


def _load_source(
    url: str, source: DatasetSource, conversions: TaskConversions
) -> tuple[Dataset, list[str]]:
    """Return the source's clips, and for a directory the paths of any tables in it."""
    display_url = urls.redact_url(url)
    table_paths = []
    if file := objects.resolve_file(url):
        dataset = _load_file(url, file, source, conversions)
        if dataset.name.lower() in GENERIC_NAMES:
            dataset = replace(dataset, name=urls.get_name(urls.get_parent(url)) or dataset.name)
    else:
        root, files = _list_directory(url)
        table_paths = [path for path in files if path.endswith(CLIP_TABLE_SUFFIXES)]
        dataset = _load_directory(urls.get_name(root), files, source, conversions)

    if source.columns and not dataset.columns:
        raise InputError(f"--column applies to a table, and {display_url} is not one.")
    if conversions.requires_events and not get_label_kind(dataset.task).is_timed:
        raise InputError(
            f"There are no annotations in {display_url}. Expected Raven, Audacity or DCASE files "
            "that are named after the recordings, or a table with a start and an end."
        )
    if not dataset.clips:
        raise InputError(" ".join([f"There is no audio in {display_url}.", *dataset.notes]))
    return dataset, table_paths


def _load_file(
    url: str, file: FileInfo, source: DatasetSource, conversions: TaskConversions
) -> Dataset:
    """Load an annotation file, a table of clips, or one audio file."""
    if not is_table(url) and not url.lower().endswith(SUFFIXES):
        name = urls.get_name(url)
        return Dataset(name, [Clip(name, file)])
    if dataset := _load_annotation_file(file, source, conversions):
        return dataset
    table = load_clip_table(
        url,
        _normalize_audio_root(source.audio_root),
        parse_column_mapping(source.columns),
        allow_zero_duration=conversions.requires_events,
    )
    return conversions.convert_table(table)


def _load_directory(
    name: str, files: Mapping[str, FileInfo], source: DatasetSource, conversions: TaskConversions
) -> Dataset:
    """Load a public data set, or else annotated recordings, or else class directories."""
    dataset = load_public_dataset(files)
    if not dataset and conversions.accepts_events:
        dataset = load_annotated_directory(name, files, parse_column_mapping(source.columns))
    if not dataset:
        dataset = load_class_directories(name, files)
        if negative_names := find_negative_directories(dataset):
            return conversions.convert_negatives(dataset, negative_names)
    return conversions.convert_directory(dataset)


def _load_annotation_file(
    file: FileInfo, source: DatasetSource, conversions: TaskConversions
) -> Dataset | None:
    """Load annotations whose audio is below their directory or the audio root, or return None."""
    column_mapping = parse_column_mapping(source.columns)
    name = urls.get_name(file.url)
    accepts_events = conversions.accepts_events
    # A `path` mapping makes it an ordinary table of clips.
    if urls.get_suffix(name) not in SUFFIXES or (not accepts_events and "path" in column_mapping):
        return None
    annotations = read_annotations(file.url, column_mapping, is_unpaired=not accepts_events)
    if not annotations or not (accepts_events or annotations.is_clip_table):
        return None
    audio_root = _normalize_audio_root(source.audio_root) or urls.get_parent(file.url)
    _, files = _list_directory(audio_root)
    dataset = load_annotated_directory(name.partition(".")[0], files, column_mapping, {name: file})
    return conversions.convert_annotations(dataset) if dataset else None


def load_audio(
    locations: Iterable[urls.PathOrUrl],
    audio_root: urls.PathOrUrl | None = None,
    columns: ColumnMapping = (),
    date_filter: DateFilter | None = None,
) -> Dataset:
    """List unlabelled clips for prediction, with their paths as the user wrote them.

    Args:
        locations: Audio files, directories, globs or tables. One that has no audio is skipped.
        audio_root: The base of the relative paths in a table.
        columns: A table's headings by role.
        date_filter: Selects the dated directories to list. By default, all are listed.
    """
    ignored_roles = ("label", "group", "fold", "split")
    return _concatenate_datasets(
        [
            _load_location(location, audio_root, columns, ignored_roles, date_filter)
            for location in locations
        ]
    )


def load_archive(
    locations: Sequence[urls.PathOrUrl],
    audio_root: urls.PathOrUrl | None = None,
    columns: ColumnMapping = (),
    date_filter: DateFilter | None = None,
) -> Dataset:
    """List clips as `load_audio` does, but keep a table's labels and groups.

    The data set is named after the first location, without any wildcard components.
    """
    dataset = _concatenate_datasets(
        [
            _load_location(location, audio_root, columns, ("fold", "split"), date_filter)
            for location in locations
        ]
    )
    first_url = re.split(r"/[^/]*[*?]", urls.normalize_url(locations[0]))[0] if locations else ""
    name = urls.get_name(first_url)
    return replace(dataset, name=name.rpartition(".")[0] or name)


def _concatenate_datasets(datasets: Sequence[Dataset]) -> Dataset:
    return Dataset(
        "",
        [clip for dataset in datasets for clip in dataset.clips],
        skipped=tuple(entry for dataset in datasets for entry in dataset.skipped),
        notes=tuple(note for dataset in datasets for note in dataset.notes),
        columns={
            role: heading for dataset in datasets for role, heading in dataset.columns.items()
        },
    )


def _load_location(
    location: urls.PathOrUrl,
    audio_root: urls.PathOrUrl | None,
    columns: ColumnMapping,
    ignored_roles: Sequence[str],
    date_filter: DateFilter | None,
) -> Dataset:
    """List the audio at one location. A table's columns for `ignored_roles` are not inferred."""
    url = urls.normalize_url(location)
    display_path = urls.redact_url(str(location)).rstrip("/")
    file = objects.resolve_file(url)
    if file and is_table(url):
        column_mapping = dict.fromkeys(ignored_roles, "") | parse_column_mapping(columns)
        return load_clip_table(
            url, _normalize_audio_root(audio_root), parse_column_mapping(column_mapping)
        )
    if file:
        return Dataset("", [Clip(display_path, file)])

    clips = []
    diagnostics: list[Diagnostic] = []
    is_filtered = False
    if WILDCARD.search(url) or objects.list_names(url):
        root, files = _list_directory(url, date_filter)
        is_filtered = bool(date_filter and date_filter.has_rejected_below(root))
        display_root = display_path if root == url else _split_glob(display_path)[0]
        path_prefix = f"{display_root}/" if display_root else ""
        audio_files, diagnostics = filter_audio_files(files)
        clips = [
            Clip(urls.redact_url(path_prefix + path), audio_file)
            for path, audio_file in audio_files.items()
        ]
    empty_location = Skipped(path=display_path, reason="there is no such file, or no audio in it")
    skipped = () if clips or is_filtered else (empty_location,)
    return Dataset("", clips, skipped=skipped, notes=tuple(diagnostics))


def _normalize_audio_root(audio_root: urls.PathOrUrl | None) -> str | None:
    return urls.normalize_url(audio_root) if audio_root else None


def _list_directory(
    url: str, date_filter: DateFilter | None = None
) -> tuple[str, dict[str, FileInfo]]:
    """Return the root of a directory or glob, and the files below it by relative path."""
    root, pattern = url, ""
    if WILDCARD.search(url) and not objects.list_names(url):  # A name may contain `*` or `?`.
        root, pattern = _split_glob(url)
    files = list_files(root, pattern, date_filter)
    if not files and not objects.list_names(root):
        raise InputError(f"There is nothing at {urls.redact_url(root)}.")
    if len(files) > MAX_CLIP_COUNT:
        raise InputError(
            f"{urls.redact_url(url)} has more than the limit of {MAX_CLIP_COUNT:,} files."
        )
    return root, files


def _split_glob(url: str) -> tuple[str, str]:
    """Return the deepest directory that has no wildcard, and the pattern below it."""
    root = WILDCARD.split(url)[0].rpartition("/")[0]
    return root, url.removeprefix(root).lstrip("/")
