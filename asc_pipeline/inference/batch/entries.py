"""The index of a batch directory: one entry for each clip that has rows."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from asc_pipeline.errors import InputError
from asc_pipeline.inference.batch import parts
from asc_pipeline.inference.batch.parts import EntryKey
from asc_pipeline.inference.batch.placement import Placement
from asc_pipeline.inference.batch.table_schema import add_missing_columns, get_schema
from asc_pipeline.schemas.clips import Clip, FileInfo
from asc_pipeline.storage.filesystem import objects, urls

RANGE_SEPARATOR = "#t="
# Values of the column `version`, which is null in the rows of releases 0.1.0 and 0.2.0
MIGRATED_VERSION = 2  # An earlier release predicted it, and its site and time were corrected.
CURRENT_VERSION = 3
COPIED_COLUMNS = (
    *("source", "content", "path", "fingerprint", "signature"),
    *("run", "model", "task", "min_confidence", "version"),
)
INDEX_COLUMNS = [
    *COPIED_COLUMNS,
    *("site", "time", "utc_offset", "clock_zone", "columns", "stamp", "origin"),
    *("start", "end", "seconds", "silent_seconds", "unfamiliar_seconds", "timeline"),
]

TimeRange = tuple[float, float]  # Seconds in the file; an open end is infinite.
ENTIRE_FILE: TimeRange = (0, math.inf)


class Entry(NamedTuple):
    """What a directory stores about one clip. Earlier releases did not write every field."""

    source: str  # See `format_source`.
    content: str  # The hash of the file's bytes
    path: str
    fingerprint: str  # `FileInfo.stat_signature`
    signature: str | None  # `AudioMetadata.acoustic_fingerprint`
    run: str
    model: str | None  # See `Decision.model_id`.
    task: str | None
    min_confidence: float
    version: int | None
    placement: Placement
    part_url: str = ""
    file_seconds: float | None = None  # Known if the clip is an entire file
    is_silent: bool = False  # All its time is flagged silent.
    has_unfamiliar_audio: bool = False

    @property
    def key(self) -> EntryKey:
        """Return a key that is unique in a directory, even if recordings shared a path."""
        return self.source, self.content

    @property
    def url(self) -> str:
        """Return the last known URL of the file."""
        return self.source.partition(RANGE_SEPARATOR)[0]

    @property
    def time_range(self) -> TimeRange:
        """Return the start and end that `source` encodes, in seconds."""
        start, _, end = self.source.partition(RANGE_SEPARATOR)[2].partition(",")
        try:
            return float(start or 0), float(end or math.inf)
        except ValueError:  # The separator is part of a file name.
            return ENTIRE_FILE

    def to_clip(self) -> Clip:
        """Return the clip as it was last listed."""
        size, (start, end) = self.fingerprint.partition("-")[0], self.time_range
        return Clip(
            self.path,
            FileInfo(self.url, int(size) if size.isdigit() else 0, self.fingerprint, 0),
            start=None if self.time_range == ENTIRE_FILE else start,
            end=None if end == math.inf else end,
            extra_columns=self.placement.table_columns,
            content_hash=self.content,
        )


def format_source(clip: Clip) -> str:
    """Return a row's `source`: the absolute URL without credentials, and any time range."""
    is_entire_file = clip.start is None and clip.end is None
    suffix = "" if is_entire_file else f"{RANGE_SEPARATOR}{clip.start or 0},{clip.end or ''}"
    return urls.redact_url(clip.file.url) + suffix


def get_time_range(clip: Clip) -> TimeRange:
    """Return the clip's start and end in its file, in seconds."""
    return clip.start or 0, clip.end or math.inf


def load_entries(directory: str, *, timeline: bool) -> list[Entry]:
    """Return the directory's entries, those of the newest part first.

    This repairs earlier releases' interrupted writes and rewrites their parts in the current
    schema, so the caller must hold the batch lease.
    Raises `InputError` if the directory was written with another value of `timeline`.
    """
    parts.recover_interrupted_merge(directory)
    part_urls = [file.url for file in reversed(parts.list_parts(directory))]

    newest_column = get_schema().names[-1]

    def index_part(part_url: str) -> list[Entry]:
        if (table := parts.read_part(part_url, [*INDEX_COLUMNS, newest_column])) is None:
            return []
        if table["timeline"][0].as_py() != timeline:
            raise InputError(
                f"{urls.redact_url(directory)} was written {'without' if timeline else 'with'} "
                "--timeline. Use the same setting, or use another directory."
            )
        if newest_column not in table.column_names:
            parts.replace_rows(part_url, set(), [])
        return list(_build_entries(part_url, add_missing_columns(table)))

    entries: dict[EntryKey, Entry] = {}
    newer_sources: set[str] = set()
    for part_entries in objects.map_concurrently(index_part, part_urls, storage_url=directory):
        # Release 0.1.0, which wrote no `model`, removed replaced rows only after adding new ones.
        replaced_keys = {
            entry.key
            for entry in part_entries
            if entry.key in entries
            or (not entry.model and not entry.version and entry.source in newer_sources)
        }
        if replaced_keys:
            parts.replace_rows(part_entries[0].part_url, replaced_keys, [])
        entries |= {entry.key: entry for entry in part_entries if entry.key not in replaced_keys}
        newer_sources.update(entry.source for entry in part_entries if not entry.model)
    return list(entries.values())


def _build_entries(part_url: str, table: Any) -> Iterator[Entry]:
    sources, contents = (
        table[name].combine_chunks().dictionary_encode().indices.to_numpy().astype(np.int64)
        for name in ("source", "content")
    )
    _, first_rows, entry_indices = np.unique(
        sources * len(table) + contents, return_index=True, return_inverse=True
    )
    ends, seconds, silent_seconds, unfamiliar_seconds = (
        table[name].fill_null(0).to_numpy()
        for name in ("end", "seconds", "silent_seconds", "unfamiliar_seconds")
    )
    durations = np.zeros(len(first_rows))
    np.maximum.at(durations, entry_indices, np.maximum(ends, seconds))
    silent_totals = np.bincount(entry_indices, silent_seconds)
    unfamiliar_totals = np.bincount(entry_indices, unfamiliar_seconds)
    rows = table.select(INDEX_COLUMNS).take(first_rows).to_pylist()
    for row, duration, silent_total, unfamiliar_total in zip(
        rows, durations, silent_totals, unfamiliar_totals, strict=True
    ):
        is_entire_file = RANGE_SEPARATOR not in row["source"]
        clip_seconds = duration - (0 if is_entire_file else row["start"] or 0)
        yield Entry(
            **{name: row[name] for name in COPIED_COLUMNS},
            placement=Placement.from_row(row),
            part_url=part_url,
            file_seconds=float(duration) if is_entire_file and duration else None,
            is_silent=bool(silent_total and silent_total > clip_seconds - 1e-3),
            has_unfamiliar_audio=bool(unfamiliar_total),
        )
