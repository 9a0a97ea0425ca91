"""Matching of annotation files, and of the paths in them, to recordings."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from asc_pipeline.datasets.annotation_formats.label_studio import UPLOAD_PREFIX
from asc_pipeline.errors import InputError
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.storage.filesystem import urls

# One of the suffixes that follow a recording's name in the name of its annotation file
ANNOTATION_NAME_SUFFIX = re.compile(
    r"(?:\.[^.]*|[-_ ](?:labels?|annotations?|selections?|events|raven|audacity))$"
)


class RecordingIndex:
    """A case-insensitive index of recordings by file name.

    Among recordings with the same name, a lookup returns the one in the most similar directory, and
    raises `InputError` on a tie.
    """

    def __init__(self, clips: Sequence[Clip]) -> None:
        self._clips_by_stem: dict[str, list[Clip]] = defaultdict(list)
        self._clips_by_name: dict[str, list[Clip]] = defaultdict(list)
        self._audio_directories = {clip.path.rpartition("/")[0] for clip in clips}
        for clip in clips:
            name = _normalize_name(clip.path.rpartition("/")[2])
            self._clips_by_name[name].append(clip)
            self._clips_by_stem[_get_stem(name)].append(clip)

    def find_paired_recording(self, annotation_path: str) -> Clip | None:
        """Return the recording that an annotation file is named after, or None.

        Names repeat across sites, so a file in a directory of audio matches only below it.
        """
        directory, _, name = annotation_path.rpartition("/")
        name = _normalize_name(name)
        path_prefix = f"{directory}/" if directory and directory in self._audio_directories else ""
        while (shorter_name := ANNOTATION_NAME_SUFFIX.sub("", name)) != name:
            name = shorter_name
            named_clips = self._clips_by_name.get(name) or self._clips_by_stem.get(name, [])
            if candidates := [clip for clip in named_clips if clip.path.startswith(path_prefix)]:
                return _select_nearest_clip(candidates, annotation_path, [annotation_path])
        return None

    def find_recording(self, audio_path: str, annotation_path: str) -> Clip | None:
        """Return the recording that a row refers to, or None. Its path may be another machine's."""
        name = _normalize_name(urls.get_name(f"/{audio_path}"))
        if name not in self._clips_by_name and UPLOAD_PREFIX.sub("", name) in self._clips_by_name:
            name = UPLOAD_PREFIX.sub("", name)
        candidates = self._clips_by_name.get(name) or self._clips_by_stem.get(_get_stem(name))
        if not candidates:
            return None
        return _select_nearest_clip(candidates, annotation_path, [audio_path, annotation_path])


def _normalize_name(name: str) -> str:
    """Return `name` in one letter case and one Unicode normalisation form."""
    return unicodedata.normalize("NFC", name).casefold()


def _get_stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def _split_directories(path: str) -> list[str]:
    return _normalize_name(path).split("/")[:-1]


def _select_nearest_clip(
    candidates: Sequence[Clip], annotation_path: str, reference_paths: Sequence[str]
) -> Clip:
    """Return the candidate whose directories best match `reference_paths`, in priority order."""
    reference_chains = [_split_directories(path) for path in reference_paths]
    annotation_directory = urls.get_parent(f"/{annotation_path}")

    def compute_rank(clip: Clip) -> tuple[list[tuple[bool, int]], bool]:
        directories = _split_directories(clip.path)
        similarities = [
            (bool(chain) and directories == chain, len(set(directories) & set(chain)))
            for chain in reference_chains
        ]
        return similarities, urls.get_parent(f"/{clip.path}") == annotation_directory

    best_clip, *other_clips = sorted(candidates, key=compute_rank, reverse=True)
    if other_clips and compute_rank(other_clips[0]) == compute_rank(best_clip):
        raise InputError(
            f"{annotation_path} could belong to {best_clip.path} or to {other_clips[0].path}."
        )
    return best_clip
