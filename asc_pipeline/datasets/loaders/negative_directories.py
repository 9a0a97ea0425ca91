"""BirdNET's convention for negative examples: the directory `-owl` holds clips with no owl."""

import re

from asc_pipeline.datasets.labels import normalize_spelling
from asc_pipeline.datasets.loaders.tags import parse_tags
from asc_pipeline.formatting import format_names
from asc_pipeline.schemas.clips import Clip, Dataset
from asc_pipeline.schemas.diagnostics import Diagnostic

NEGATIVE_NAME = re.compile(r"-[^\W\d].*")  # `-6dB` is an ordinary class.


def find_negative_directories(dataset: Dataset) -> list[str]:
    """Return the names of the class directories that hold negative examples."""
    return [name for name in dataset.classes if NEGATIVE_NAME.fullmatch(name)]


def unlabel_negative_examples(dataset: Dataset, directory_names: list[str]) -> Dataset:
    """Remove the labels in `directory_names`, since a single label cannot express a negative."""
    clips = (
        clip._replace(label=None) if clip.label in directory_names else clip
        for clip in dataset.clips
    )
    message = (
        f"The negative examples in {format_names(directory_names)} are used only with --task tags."
    )
    return dataset.with_clips(clips).with_notes(
        Diagnostic("unused-negative-examples", message, directories=directory_names)
    )


def tag_negative_examples(dataset: Dataset, directory_names: list[str]) -> Dataset:
    """Convert to tags. A clip in `directory_names` has none, and is complete for those classes."""
    class_spellings = {normalize_spelling(name): name for name in dataset.classes}

    def convert_clip(clip: Clip) -> Clip:
        if clip.label not in directory_names:
            return clip
        absent_names = (name.strip().removeprefix("-") for name in (clip.label or "").split(","))
        absent_classes = (
            class_spellings.get(normalize_spelling(name), name) for name in absent_names
        )
        return clip._replace(label=None, tags=(), complete_for=tuple(sorted(absent_classes)))

    tagged_dataset = parse_tags(dataset)
    message = f"Read {format_names(directory_names)} as negative examples, so the task is tags."
    return tagged_dataset.with_clips(map(convert_clip, tagged_dataset.clips)).with_notes(
        Diagnostic("negative-examples", message, directories=directory_names)
    )
