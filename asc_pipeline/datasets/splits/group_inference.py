"""Infer which clips come from one recording, where the data set gives no group."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from asc_pipeline.datasets.label_kinds import get_label_kind
from asc_pipeline.datasets.recording_metadata.origins import Origins
from asc_pipeline.datasets.splits.folds import create_folds
from asc_pipeline.datasets.splits.recording_names import find_excerpt_stems, find_numbered_stems
from asc_pipeline.datasets.splits.training_sets import compute_split_units
from asc_pipeline.errors import InputError
from asc_pipeline.formatting import format_count, format_names
from asc_pipeline.schemas.clips import Clip, Dataset
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.recipe import FoldsConfig
from asc_pipeline.storage.filesystem import urls

MAX_GAP = timedelta(minutes=5)  # From the end of a clip to the start of the next in its group.
MAX_AUDIO_GROUP_SIZE = 24  # Bounds the chains of matches that join unrelated recordings.
FROM_FIRST_TIME_DIGITS = re.compile(r"(?:\d{6}|(?:19|20)\d\d[-_.]\d\d).*|^[0-9A-F]{8}\..*")

Groups = dict[int, str]  # Group names by clip index.


@dataclass(frozen=True)
class GroupEvidence:
    """What is known of clips besides their names. The functions are called only if needed."""

    durations: Mapping[str, float]  # Seconds, by clip key.
    read_timestamps: Callable[[Sequence[Clip]], Mapping[str, datetime | None]]  # By content hash.
    read_spectra: Callable[[Sequence[str]], Mapping[str, Any]]  # By clip key.


class _Rule(NamedTuple):
    description: str
    find_groups: Callable[[Sequence[Clip]], Groups]
    is_conclusive: bool  # If not, a group that holds most of a class is the class itself.


def infer_groups(dataset: Dataset, evidence: GroupEvidence, fold_config: FoldsConfig) -> Dataset:
    """Return `dataset` with groups for the clips that have none, and a note for each rule applied.

    Each rule sees the clips that no earlier rule explained. A rule that would prevent
    cross-validation is skipped, with a note.
    """
    rules = [
        _Rule("file names", partial(find_excerpt_stems, durations=evidence.durations), True),
        _Rule("adjacent timestamps", partial(_group_by_time, evidence, by_hour=False), True),
        _Rule("timestamps in one hour", partial(_group_by_time, evidence, by_hour=True), True),
        _Rule("numbered file names", find_numbered_stems, False),
        _Rule("matching background sound", partial(_group_by_audio, evidence), False),
    ]
    pending = [
        index for index, clip in enumerate(dataset.clips) if not clip.group and not clip.is_block
    ]
    for rule in rules:
        clips = [dataset.clips[index] for index in pending]
        groups = {pending[index]: name for index, name in rule.find_groups(clips).items()}
        if not rule.is_conclusive:
            groups = _drop_class_sized_groups(dataset, groups)
        regrouped = dataset.with_clips(
            clip._replace(group=groups[index]) if index in groups else clip
            for index, clip in enumerate(dataset.clips)
        )
        if groups and _count_units(regrouped) < _count_units(dataset):
            examples = _describe_largest_group(regrouped.clips, groups)
            if not _can_cross_validate(dataset, regrouped, fold_config):
                message = (
                    f"Judging by {rule.description}, clips share recordings ({examples}), but "
                    "those groups are too few to cross-validate and are not used. The score may "
                    "be much too high. Add clips of other recordings, or give a group column."
                )
                dataset = dataset.with_notes(
                    Diagnostic("groups-too-few", message, rule=rule.description)
                )
                continue
            grouping = "inferred recording" if dataset.grouping == "file" else dataset.grouping
            group_count = len(set(groups.values()))
            message = (
                f"Inferred {format_count(group_count, 'group')} for "
                f"{format_count(len(groups), 'clip')} from {rule.description} ({examples}). To "
                "override this, give a group column, --group-pattern or --group-by file."
            )
            note = Diagnostic(
                "inferred-groups", message, rule=rule.description, group_count=group_count
            )
            dataset = replace(regrouped, grouping=grouping).with_notes(note)
        elif not rule.is_conclusive:
            continue
        pending = [index for index in pending if index not in groups]
    return dataset


def _count_units(dataset: Dataset) -> int:
    return len(set(compute_split_units(dataset.clips)))


def _describe_largest_group(clips: Sequence[Clip], groups: Groups) -> str:
    sizes = Counter(groups.values())
    largest = min(sizes, key=lambda name: (-sizes[name], name))
    paths = sorted({clips[index].path for index, name in groups.items() if name == largest})
    return f"the largest has {format_names(paths, 3)}"


def _count_units_by_class(clips: Sequence[Clip]) -> Counter[str | None]:
    pairs = {
        (clip.label, unit)
        for clip, unit in zip(clips, compute_split_units(clips), strict=True)
        if not clip.model_labelled
    }
    return Counter(label for label, _ in pairs)


def _can_cross_validate(dataset: Dataset, regrouped: Dataset, fold_config: FoldsConfig) -> bool:
    """Return whether folds can be made, and most classes still have two units or more."""
    try:
        create_folds(regrouped, fold_config)
    except InputError:
        return False
    if get_label_kind(dataset.task).is_multi_label or any(clip.tested_in for clip in dataset.clips):
        return True
    before, after = _count_units_by_class(dataset.clips), _count_units_by_class(regrouped.clips)
    return sum(after[label] == 1 < before[label] for label in before) < len(before) / 2


def _drop_class_sized_groups(dataset: Dataset, groups: Groups) -> Groups:
    """Return `groups` without those that hold more than half of a class's clips."""
    is_multi_label = get_label_kind(dataset.task).is_multi_label
    labels = [None if is_multi_label else clip.label for clip in dataset.clips]
    class_sizes = Counter(labels)
    sizes = Counter((name, labels[index]) for index, name in groups.items())
    dropped = {
        name for (name, label), size in sizes.items() if size > max(1, class_sizes[label] / 2)
    }
    return {index: name for index, name in groups.items() if name not in dropped}


def _group_by_time(evidence: GroupEvidence, clips: Sequence[Clip], *, by_hour: bool) -> Groups:
    """Group each recorder's clips that are at most MAX_GAP apart, and `by_hour` in one hour."""
    origins = Origins().with_neighbours(clip.file.url for clip in clips)
    timestamps = evidence.read_timestamps(clips)
    timelines = defaultdict(list)
    for index, clip in enumerate(clips):
        with suppress(InputError):  # An ambiguous date in a column that training does not use.
            origin = origins.resolve_origin(clip, timestamps.get(clip.content_hash))
            if start := origin.began:
                start = start.astimezone(UTC).replace(tzinfo=None) if start.tzinfo else start
                recorder = _get_recorder_name(clip, origin.site)
                timelines[recorder].append((start + timedelta(seconds=clip.start or 0), index))
    groups = {}
    for recorder, timeline in timelines.items():
        first = end = min(timeline)[0]
        for start, index in sorted(timeline):
            if start - end > MAX_GAP or (by_hour and f"{start:%F %H}" != f"{first:%F %H}"):
                first = start
            end = max(end, start + timedelta(seconds=evidence.durations.get(clips[index].key, 0)))
            groups[index] = f"{recorder} {first:%F %T}".strip()
    return groups


def _get_recorder_name(clip: Clip, site: str) -> str:
    """Return the site and the name's prefix before its time, unless they only repeat the label."""
    prefix, match_count = FROM_FIRST_TIME_DIGITS.subn("", urls.get_name(clip.path))
    prefix = prefix.strip("-_ .") if match_count and re.match(r"[^\W\d]", prefix) else ""
    is_site = site in clip.extra_columns.values() or f"/{site}/" in f"/{clip.path}"
    parts = (site if is_site else "", prefix)
    return " ".join(
        part for part in parts if part and part.casefold() != (clip.label or "").casefold()
    )


def _group_by_audio(evidence: GroupEvidence, clips: Sequence[Clip]) -> Groups:
    """Join clips with matching backgrounds, closest first. Labels and paths are not used."""
    spectra = evidence.read_spectra(sorted({clip.key for clip in clips}))
    if len(keys := sorted(spectra)) < 2:
        return {}
    import numpy as np

    from asc_pipeline.audio.background import find_matching_pairs

    clusters = [[index] for index in range(len(keys))]
    for first, second in find_matching_pairs(np.array([spectra[key] for key in keys])):
        cluster, other = clusters[first], clusters[second]
        if cluster is not other and len(cluster) + len(other) <= MAX_AUDIO_GROUP_SIZE:
            cluster += other
            for index in other:
                clusters[index] = cluster
    names = {
        key: f"audio {keys[min(cluster)][:12]}"
        for key, cluster in zip(keys, clusters, strict=True)
        if len(cluster) > 1
    }
    return {index: names[clip.key] for index, clip in enumerate(clips) if clip.key in names}
