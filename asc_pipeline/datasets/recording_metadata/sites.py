"""The site of a recording, from the directories of its path."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

from asc_pipeline.datasets.recording_metadata.timestamps import NAME_DATE_FORMATS, search_formats

# Directories that Song Meter, Zoom and Olympus recorders create, and those of a month or a day
GENERATED_DIRECTORY = (
    r"Data\d?|FOLDER(?:\d\d|_[A-E])|ZOOM\d{4}"
    r"|(?:19|20)\d\d(?:(?:[-_]?\d\d){1,2}|(?:/\d\d?){1,2})|\d\d?[-_.]\d\d?[-_.](?:19|20)\d\d"
)
DIRECTORY_CACHE_SIZE = 4096


def find_site(directory: str, year: int | None, site_by_directory: Mapping[str, str]) -> str:
    """Return the name of the innermost directory that is neither dated nor made by a recorder.

    A name such as 2001 is a site unless it equals `year`, the year of the recording.
    `site_by_directory` is the result of `collect_dated_sites`.
    """
    return (
        site_by_directory.get(_strip_generated_directories(directory, year))
        or strip_date_directories(directory, year).rpartition("/")[2]
        or directory.rstrip("/").rpartition("/")[2]
    )


def collect_dated_sites(directories: Iterable[str]) -> dict[str, str]:
    """Map each dated directory whose name includes its site to that site.

    In pond_2026-05-01/ beside marsh_2026-05-01/, the text beside the date differs, so it is a site.
    Text that also occurs under another parent is the name of a study or a recorder.
    """
    labels_by_parent, parents_by_label, dated_directories = defaultdict(set), defaultdict(set), {}
    for directory in {_strip_generated_directories(path, None) for path in set(directories)}:
        parent, _, name = directory.rpartition("/")
        if label := _remove_date(name):
            parent = strip_date_directories(parent, None)
            labels_by_parent[parent].add(label)
            parents_by_label[label].add(parent)
            dated_directories[directory] = parent, label
    site_parents = {
        parent
        for parent, labels in labels_by_parent.items()
        if len(labels) > 1 and all(len(parents_by_label[label]) == 1 for label in labels)
    }
    return {
        directory: label
        for directory, (parent, label) in dated_directories.items()
        if parent in site_parents
    }


@lru_cache(DIRECTORY_CACHE_SIZE)
def strip_date_directories(directory: str, year: int | None) -> str:
    """Remove the trailing components that are empty, contain a date or are made by a recorder."""
    directory = _strip_generated_directories(directory, year)
    parent, _, name = directory.rpartition("/")
    is_bucket = parent.endswith(":")
    if parent and not is_bucket and _remove_date(name) is not None:
        return strip_date_directories(parent, year)
    return directory


@lru_cache(DIRECTORY_CACHE_SIZE)
def _strip_generated_directories(directory: str, year: int | None) -> str:
    names = f"{GENERATED_DIRECTORY}|{year}" if year else GENERATED_DIRECTORY
    return re.sub(f"(?:/(?:{names}))+$", "", re.sub("/+", "/", directory).rstrip("/"))


def _remove_date(name: str) -> str | None:
    """Return `name` without its date and a time after that, or None if it has no date."""
    for match, _ in search_formats(NAME_DATE_FORMATS, name):
        suffix = re.sub(r"^[-_T ]\d\d([-_.:]?\d\d){2}(?!\d)", "", name[match.end() :])
        return (name[: match.start()].rstrip("-_ .") + suffix).strip("-_ .")
    return None
