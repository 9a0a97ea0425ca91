"""Find the source recording in the file names of excerpts."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from asc_pipeline.datasets.labels import normalize_spelling
from asc_pipeline.schemas.clips import Clip

NUMBER = r"(\d+(?:\.\d+)?)(?:m?s|sec)?"
LABEL_SUFFIX = r"(?:[-_ ][a-z][a-z_ ]*)?"
TIME_RANGE = re.compile(
    rf"(.+?)[-_ .]+[(\[]?(?:start|from|t)?{NUMBER}[-_ ]+(?:end|to)?[-_ ]?{NUMBER}[)\]]?"
    + LABEL_SUFFIX
)
BIRDNET_PREFIX = re.compile(r"^[01]\.\d{3}_\d+_")  # The confidence and rank of a segment.
EXCERPT_WORDS = "part|pt|seg|segment|chunk|slice|split|win|window|excerpt|clip|cut|offset|start|ch"
EXCERPT_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"([a-z_]+-[a-z]+-\d+)-\d+(?:-\d+)?-(?:[abc]|s\d+)",  # TAU: scene-city-location-...
        r"[1-5]-(\d{2,})-[a-z](?:-\d+)?",  # ESC: fold-recording-take-class
        r"(?!(?:19|20)\d\d-)(\d{3,})-\d-\d+-\d+",  # UrbanSound8K: recording-class-occurrence-slice
        rf"(.+?)(?:[-_ .]+|(?<=\d))(?:{EXCERPT_WORDS})[-_ ]?{NUMBER}"
        rf"(?:[-_ ]?of[-_ ]?\d+)?{LABEL_SUFFIX}",
    )
]
NUMBERED_STEM = re.compile(r"(.*[a-z][-_ ]?\d+)[-_ ]\d{1,4}")  # rec12_003, but not dog_003
MIN_RANGE_COUNT = 4  # Of names with the same range length, for that length to count as evidence.


def find_excerpt_stems(clips: Sequence[Clip], durations: Mapping[str, float]) -> dict[int, str]:
    """Return, by clip index, the recording in each name that has a time range or a part number.

    Two numbers are a time range if their difference is the clip's duration (`durations`, in
    seconds by clip key), or is the same in most names.
    """
    names = [BIRDNET_PREFIX.sub("", _get_name(clip)) for clip in clips]
    ranges = {
        index: (match[1], round(float(match[3]) - float(match[2]), 3))
        for index, name in enumerate(names)
        if (match := TIME_RANGE.fullmatch(name))
    }
    length_counts, stems = Counter(length for _, length in ranges.values()), {}
    for index, (clip, name) in enumerate(zip(clips, names, strict=True)):
        stem, length = ranges.get(index, ("", 0))
        is_common = length > 1 and length_counts[length] >= max(MIN_RANGE_COUNT, len(ranges) / 2)
        is_duration = length > 0 and any(
            math.isclose(length / scale, durations.get(clip.key, 0), rel_tol=0.05)
            for scale in (1, 1000)
        )
        if match := next(
            filter(None, (pattern.fullmatch(name) for pattern in EXCERPT_PATTERNS)), None
        ):
            stem = match[1]
        elif not is_common and not is_duration:
            continue
        if not _is_class_name(stem, clip):
            stems[index] = stem
    return stems


def find_numbered_stems(clips: Sequence[Clip]) -> dict[int, str]:
    """Return, by clip index, the stem of each name that is a numbered stem and a counter."""
    matches = (NUMBERED_STEM.fullmatch(_get_name(clip)) for clip in clips)
    return {
        index: match[1]
        for index, match in enumerate(matches)
        if match and not _is_class_name(match[1], clips[index])
    }


def _get_name(clip: Clip) -> str:
    return normalize_spelling(PurePosixPath(clip.path.replace("\\", "/")).stem)


def _is_class_name(stem: str, clip: Clip) -> bool:
    return re.sub(r"[\W_]", "", stem) == re.sub(r"[\W_]", "", normalize_spelling(clip.label or ""))
