"""Loader that derives labels, groups and splits from directory names."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from asc_pipeline.datasets.groups import SUBDIRECTORY_GROUPING
from asc_pipeline.datasets.loaders.listing import filter_audio_files
from asc_pipeline.formatting import format_names
from asc_pipeline.schemas.clips import Clip, Dataset, FileInfo
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.storage.filesystem import urls

SPLITS_BY_NAME = {
    **dict.fromkeys(("train", "training", "development"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "devel"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout"), "test"),
}
SPLIT_NAME_SUFFIX = re.compile(r"[\W_]*(?:set|data|audio|clips|files|split|soundscapes|v?\d+)$")
FOLD_NAME = re.compile(r"fold[\W_]?0*(\d+)", re.IGNORECASE)
UNLABELLED_NAME = re.compile(
    r"(?:un|no[\W_]?|not[\W_]?)label(?:s|l?ed)?(?:[\W_]\w+)?", re.IGNORECASE
)


def parse_split_name(name: str) -> str | None:
    """Return `train`, `validation` or `test` for a spelling such as `Test set`, or else None."""
    return SPLITS_BY_NAME.get(SPLIT_NAME_SUFFIX.sub("", name.casefold()))


def assign_split(clip: Clip, split: str | None) -> Clip:
    """Return `clip` as a member of `split`.

    A test clip is never trained on. A validation clip with no fold goes in the fold `validation`,
    which `resolve_validation_split` may remove.
    """
    if split == "test":
        return clip._replace(tested_in=("test",), trained_in=(), test_only=True)
    if split == "validation" and not clip.tested_in:
        return clip._replace(tested_in=("validation",))
    return clip


def resolve_validation_split(dataset: Dataset) -> Dataset:
    """Make validation clips training clips, if `dataset` also has a test split or folds."""
    test_folds = {clip.tested_in for clip in dataset.clips} - {()}
    if ("validation",) not in test_folds or len(test_folds) == 1:
        return dataset
    return dataset.with_clips(
        clip._replace(tested_in=()) if clip.tested_in == ("validation",) else clip
        for clip in dataset.clips
    )


def load_class_directories(name: str, files: Mapping[str, FileInfo]) -> Dataset:
    """Load a clip per audio file, with its first directory as label and its second as group.

    Split directories, such as `train` and `test` or `fold1` and `fold2`, may be one level above or
    below the class directories.

    Args:
        name: The data set's name.
        files: The listing, by path relative to the data set's root.
    """
    audio_files, diagnostics = filter_audio_files(files)
    files_by_path = {urls.redact_url(path): file for path, file in audio_files.items()}
    directory_chains = [path.split("/")[:-1] for path in files_by_path]
    split_depth = _find_split_depth(directory_chains)
    upper_names = {name for directories in directory_chains for name in directories[:2]}
    unlabelled_names = set(filter(UNLABELLED_NAME.fullmatch, upper_names))

    clips = []
    directories_outside_splits = set()
    for (path, file), directories in zip(files_by_path.items(), directory_chains, strict=True):
        split_directory = ""
        if split_depth is not None and len(directories) > split_depth:
            split_directory = directories[split_depth]
            if not _parse_split_directory(split_directory):
                directories_outside_splits.add("/".join(directories[: split_depth + 1]))
                clips.append(Clip(path, file))
                continue
            directories = directories[:split_depth] + directories[split_depth + 1 :]
        label, group, *_ = *directories, None, None
        clip = Clip(path, file, None if label in unlabelled_names else label, group)
        clips.append(_assign_split_directory(clip, split_directory) if split_directory else clip)

    diagnostics += _diagnose_split_names_as_classes(clips)
    diagnostics += _diagnose_directories_outside_splits(directories_outside_splits)
    diagnostics += _diagnose_directories_without_audio(files, audio_files)
    return Dataset(name, clips, grouping=SUBDIRECTORY_GROUPING, notes=tuple(diagnostics))


def _parse_fold_name(name: str) -> str | None:
    match = FOLD_NAME.fullmatch(name)
    return match[1] if match else None


def _parse_split_directory(name: str) -> str | None:
    """Return the split or the fold that a directory is named for, or None."""
    return parse_split_name(name) or _parse_fold_name(name)


def _assign_split_directory(clip: Clip, directory_name: str) -> Clip:
    if fold_name := _parse_fold_name(directory_name):
        return clip._replace(tested_in=(fold_name,))
    return assign_split(clip, parse_split_name(directory_name))


def _find_split_depth(directory_chains: Sequence[Sequence[str]]) -> int | None:
    """Return the directory level, 0 or 1, whose names are splits or folds, or None."""
    for depth in (0, 1):
        names = {directories[depth] for directories in directory_chains if directories[depth:]}
        splits_by_name = {
            name: _parse_split_directory(name)
            for name in names
            if not UNLABELLED_NAME.fullmatch(name)
        }
        splits = list(splits_by_name.values())
        # `train` may be a class of vehicle. Beside other names, a split has class directories.
        has_nested_classes = depth == 0 and any(
            splits_by_name.get(directories[0])
            for directories in directory_chains
            if len(directories) > 1
        )
        has_several_splits = len(set(splits) - {None}) > 1
        if has_several_splits and (all(splits) or has_nested_classes):
            return depth
        if splits == ["train"] and has_nested_classes:
            return depth
    return None


def _diagnose_split_names_as_classes(clips: Iterable[Clip]) -> list[Diagnostic]:
    grouped_labels = {clip.label for clip in clips if clip.label and clip.group}
    labels = sorted(filter(parse_split_name, grouped_labels))
    if not labels:
        return []
    message = (
        f"{format_names(labels)} is read as a class, because there is no other split directory. "
        "If its subdirectories are the classes, pass that directory as the data set."
    )
    return [Diagnostic("split-name-as-class", message, labels=labels)]


def _diagnose_directories_outside_splits(directories: Collection[str]) -> list[Diagnostic]:
    if not directories:
        return []
    message = f"Not in any split, so read as unlabelled: {format_names(sorted(directories))}."
    return [Diagnostic("directories-outside-splits", message, directory_count=len(directories))]


def _diagnose_directories_without_audio(
    paths: Iterable[str], audio_paths: Iterable[str]
) -> list[Diagnostic]:
    top_directories = {path.partition("/")[0] for path in paths if "/" in path}
    audio_directories = {path.partition("/")[0] for path in audio_paths}
    names = [urls.redact_url(name) for name in sorted(top_directories - audio_directories)]
    if not names:
        return []
    message = f"There is no audio in {format_names(names)}."
    return [Diagnostic("directories-without-audio", message, directory_count=len(names))]
