"""Loaders for public data sets in their published layouts, with their official splits.

A layout reader takes a directory's listing. It returns every clip that the metadata lists, or None
if the listing has another layout. To support a data set, add its reader to `LAYOUT_READERS`.
"""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from asc_pipeline.datasets.loaders.listing import has_audio_suffix
from asc_pipeline.errors import InputError
from asc_pipeline.schemas.clips import Clip, Dataset, FileInfo
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.storage.filesystem.text import read_text

Listing = Mapping[str, FileInfo]  # By relative path

MISSING_FILE = FileInfo("", 0, "", 0)
MAX_METADATA_MEGABYTES = 200
ESC10_CLIP_COUNT = 400
ESC10_PATH = re.compile(
    r"(?:[^/]+/)?\d{3} - (?P<label>[^/]+)/(?P<fold>[1-5])-(?P<recording>\d+)-[A-Z]\.ogg"
)


def load_public_dataset(files: Listing) -> Dataset | None:
    """Load the public data set whose layout `files` has, or return None if there is none.

    Raises:
        InputError: If its metadata is invalid, or all its audio is missing.
    """
    for layout_name, read_layout in LAYOUT_READERS.items():
        try:
            dataset = read_layout(files)
        except (KeyError, IndexError, ValueError) as error:
            raise InputError(
                f"The directory has the layout of {layout_name}, but its metadata is incomplete "
                f"or altered ({error}). Extract the metadata again, or pass your own table."
            ) from error
        if dataset:
            return _drop_missing_clips(dataset)
    return None


def _drop_missing_clips(dataset: Dataset) -> Dataset:
    clip_count = len(dataset.clips)
    present_clips = [clip for clip in dataset.clips if clip.file is not MISSING_FILE]
    if not present_clips:
        raise InputError(
            f"None of the {clip_count:,} clips of {dataset.name} exists. See `asc download`."
        )
    if missing_count := clip_count - len(present_clips):
        message = (
            f"{missing_count:,} of the {clip_count:,} clips of {dataset.name} are missing, so "
            "scores are not comparable with published ones."
        )
        dataset = dataset.with_notes(
            Diagnostic("missing-clips", message, missing_count=missing_count, clip_count=clip_count)
        )
    return dataset.with_clips(present_clips)


def _find_root(files: Listing, marker_path: str) -> str | None:
    """Return the prefix of `marker_path`: empty, or the one directory of an extracted archive."""
    prefixes = [path.removesuffix(marker_path) for path in files if path.endswith(marker_path)]
    roots = [prefix for prefix in prefixes if re.fullmatch(r"([^/]+/)?", prefix)]
    if len(roots) > 1:
        raise InputError(f"The directory has several data sets: {', '.join(roots)}. Pass one.")
    return roots[0] if roots else None


def _read_lines(file: FileInfo) -> list[str]:
    return read_text(file.url, limit_mb=MAX_METADATA_MEGABYTES).splitlines()


def _read_rows(file: FileInfo, delimiter: str = "\t") -> list[list[str]]:
    return [row for row in csv.reader(_read_lines(file), delimiter=delimiter) if row]


def _read_records(file: FileInfo, delimiter: str) -> list[dict[str, str]]:
    header, *rows = _read_rows(file, delimiter)
    return [dict(zip(header, row, strict=True)) for row in rows]


def _create_clip(
    files: Listing, path: str, label: str, group: str | None = None, **clip_fields: Any
) -> Clip:
    return Clip(path, files.get(path, MISSING_FILE), label, group, **clip_fields)


def _assign_folds(clips: list[Clip], fold_paths: list[tuple[list[str], list[str]]]) -> list[Clip]:
    """Assign folds, named from 1, by their training and test paths, which need not partition."""
    training_folds, test_folds = defaultdict(list), defaultdict(list)
    for fold_number, (training_paths, test_paths) in enumerate(fold_paths, 1):
        for path in training_paths:
            training_folds[path].append(str(fold_number))
        for path in test_paths:
            test_folds[path].append(str(fold_number))
    return [
        clip._replace(
            trained_in=tuple(training_folds[clip.path]), tested_in=tuple(test_folds[clip.path])
        )
        for clip in clips
    ]


def _read_dcase_folds(
    files: Listing, root: str, *, suffix: str, fold_count: int
) -> list[tuple[list[str], list[str]]]:
    """Return the training and test paths of each fold in `evaluation_setup`."""

    def read_paths(stem: str) -> list[str]:
        return [
            root + row[0] for row in _read_rows(files[f"{root}evaluation_setup/{stem}{suffix}"])
        ]

    return [
        (read_paths(f"fold{fold_number}_train"), read_paths(f"fold{fold_number}_evaluate"))
        for fold_number in range(1, fold_count + 1)
    ]


def _read_tut2017(files: Listing) -> Dataset | None:
    """Read the development set's four folds. If the evaluation set is present, test on that."""
    root = _find_root(files, "evaluation_setup/fold4_train.txt")
    evaluation_root = _find_root(files, "evaluation_setup/evaluate.txt")
    clips = []
    if root is not None:
        rows = _read_rows(files[f"{root}meta.txt"])
        clips = [_create_clip(files, root + row[0], label=row[1], group=row[2]) for row in rows]
    if evaluation_root is not None:
        rows = _read_rows(files[f"{evaluation_root}evaluation_setup/evaluate.txt"])
        test_clips = [
            _create_clip(
                files, evaluation_root + path, label, tested_in=("evaluation",), test_only=True
            )
            for path, label, *_ in rows
        ]
        return Dataset("tut2017-evaluation", clips + test_clips, "recording")
    if root is None:
        return None
    fold_paths = _read_dcase_folds(files, root, suffix=".txt", fold_count=4)
    return Dataset("tut2017", _assign_folds(clips, fold_paths), "recording")


def _read_tau(files: Listing) -> Dataset | None:
    """Read TAU Urban Acoustic Scenes, whose scores are broken down by device and city."""
    if (root := _find_root(files, "evaluation_setup/fold1_train.csv")) is None:
        return None
    metadata_file = files[f"{root}meta.csv"]
    clips = []
    for row in _read_records(metadata_file, "\t"):
        location = row["identifier"]
        clip = _create_clip(files, root + row["filename"], row["scene_label"], location)
        extra_columns = {"device": row["source_label"], "city": location.partition("-")[0]}
        clips.append(clip._replace(extra_columns=extra_columns))
    clips = _assign_folds(clips, _read_dcase_folds(files, root, suffix=".csv", fold_count=1))
    year_match = re.search(r"scenes-(20\d\d)", metadata_file.url)
    name = f"tau{year_match[1]}" if year_match else "tau"
    return Dataset(name, clips, "location", score_columns=("device", "city"))


def _read_esc50(files: Listing) -> Dataset | None:
    if (root := _find_root(files, "meta/esc50.csv")) is None:
        return None
    clips = []
    for row in _read_records(files[f"{root}meta/esc50.csv"], ","):
        path = f"{root}audio/{row['filename']}"
        clips.append(
            _create_clip(files, path, row["category"], row["src_file"], tested_in=(row["fold"],))
        )
    return Dataset("esc50", clips, "source recording")


def _read_esc10(files: Listing) -> Dataset | None:
    """Read ESC-10, which has no metadata file: a file's name is `fold-recording-take.ogg`."""
    clips = []
    for path in filter(has_audio_suffix, files):
        if not (match := ESC10_PATH.fullmatch(path)):
            return None
        clips.append(
            Clip(path, files[path], match["label"], match["recording"], tested_in=(match["fold"],))
        )
    missing_clips = [Clip("", MISSING_FILE)] * (ESC10_CLIP_COUNT - len(clips))
    return Dataset("esc10", clips + missing_clips, "source recording") if clips else None


def _read_urbansound8k(files: Listing) -> Dataset | None:
    """Read UrbanSound8K, ignoring `start` and `end`, which are times in the source recording."""
    if (root := _find_root(files, "metadata/UrbanSound8K.csv")) is None:
        return None
    clips = []
    for row in _read_records(files[f"{root}metadata/UrbanSound8K.csv"], ","):
        path = f"{root}audio/fold{row['fold']}/{row['slice_file_name']}"
        clip = _create_clip(files, path, row["class"], row["fsID"], tested_in=(row["fold"],))
        clips.append(clip._replace(extra_columns={"salience": row["salience"]}))
    return Dataset("urbansound8k", clips, "source recording")


def _read_litis(files: Listing) -> Dataset | None:
    """Read LITIS Rouen. Each fold is a line of clip indices, written as floating-point numbers."""
    if (root := _find_root(files, "relation_wav_examples.txt")) is None:
        return None

    def read_fields(filename: str) -> list[list[str]]:
        lines = _read_lines(files[root + filename])
        return [fields for line in lines if (fields := line.replace(",", " ").split())]

    audio_directory = root if root.endswith("data_rouen/") else f"{root}data_rouen/"
    clips_by_index = {}
    for filename, clip_index in read_fields("relation_wav_examples.txt"):
        stem = filename.removesuffix(".wav")
        path, label = f"{audio_directory}{stem}.wav", stem.rstrip("0123456789")
        clips_by_index[float(clip_index)] = _create_clip(files, path, label)

    def read_paths(filename: str) -> list[list[str]]:
        return [
            [clips_by_index[float(clip_index)].path for clip_index in clip_indices]
            for clip_indices in read_fields(filename)
        ]

    training_paths = read_paths("fold3026-matrices_Learn.txt")
    test_paths = read_paths("fold3026-matrices_Test.txt")
    fold_paths = list(zip(training_paths, test_paths, strict=True))
    return Dataset("litis", _assign_folds(list(clips_by_index.values()), fold_paths))


LAYOUT_READERS: dict[str, Callable[[Listing], Dataset | None]] = {
    "tut2017": _read_tut2017,
    "tau": _read_tau,
    "esc50": _read_esc50,
    "urbansound8k": _read_urbansound8k,
    "litis": _read_litis,
    "esc10": _read_esc10,
}
