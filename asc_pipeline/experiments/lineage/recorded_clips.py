"""Convert between a run's manifest and its clips, with their labels, folds and URLs."""

import json
import re
from collections.abc import Mapping, Sequence, Set
from typing import Any

from asc_pipeline.datasets.tabular.sheets import is_table
from asc_pipeline.errors import InputError
from asc_pipeline.experiments.usage.run_usage import (
    RunPathResolver,
    get_content_hash,
    read_run_training_audio,
)
from asc_pipeline.schemas.clips import FINAL_FOLD, AnnotatedRange, Clip, Event, FileInfo, Fold
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.records import RunRecord
from asc_pipeline.storage import layout
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.manifests import (
    CLIP_COLUMNS,
    Columns,
    read_manifest,
    read_manifest_with_folds,
)
from asc_pipeline.storage.store import Store

# Stored names. A cell is null if the other columns imply its value, and so is an absent column.
TRAINED_IN_COLUMN = "asc_trained_in"  # A JSON list of the folds that train on the clip
URL_COLUMN = "asc_url"  # The file's URL, without credentials

FIXED_TEST_FOLDS = frozenset({"test", "evaluation"})  # No fold trains on their clips.
BLOCK_GROUPING = "block of time"  # In `Result.grouping`, if long recordings were split
USER_COLUMN_SUFFIX = " (table)"
# The columns that do not come from a user's table. Release 0.2.0 wrote only the first set.
FORMAT_2_COLUMNS = frozenset({*CLIP_COLUMNS, "events"})
FORMAT_3_COLUMNS = FORMAT_2_COLUMNS | {
    *("split", "fold", "complete_for", "model_labelled", TRAINED_IN_COLUMN, URL_COLUMN)
}


def get_audio_root(data_url: str, audio_root_url: str | None) -> str:
    """Return the directory that the paths of a data set's clips are relative to."""
    directory = re.split(r"/[^/]*[*?]", data_url)[0]
    return audio_root_url or (urls.get_parent(directory) if is_table(directory) else directory)


def build_lineage_columns(
    clips: Sequence[Clip], training_folds: Sequence[tuple[str, ...]], audio_root: str
) -> Columns:
    """Return the manifest columns that make `read_recorded_clips` exact, where it needs any.

    Args:
        clips: A run's clips, with the folds that test them.
        training_folds: For each clip, the names of the folds that train on it.
        audio_root: See `get_audio_root`.
    """
    fold_names = {FINAL_FOLD, *(name for clip in clips for name in clip.tested_in)}
    columns: Columns = {TRAINED_IN_COLUMN: [], URL_COLUMN: []}
    for clip, trained_in in zip(clips, training_folds, strict=True):
        is_implied = set(trained_in) == _infer_training_folds(clip.tested_in, fold_names)
        columns[TRAINED_IN_COLUMN].append(None if is_implied else json.dumps(trained_in))
        url = urls.redact_url(clip.file.url)
        columns[URL_COLUMN].append(None if url == urls.join_url(audio_root, clip.path) else url)
    return {name: cells for name, cells in columns.items() if any(cells)}


def list_training_folds(clips: Sequence[Clip], folds: Sequence[Fold]) -> list[tuple[str, ...]]:
    """Return, for each of `clips`, the names of the `folds` that train on that very object."""
    clip_ids_by_fold = {fold.name: set(map(id, fold.train)) for fold in folds}
    return [
        tuple(name for name, clip_ids in clip_ids_by_fold.items() if id(clip) in clip_ids)
        for clip in clips
    ]


def read_recorded_clips(store: Store, run: RunRecord) -> list[Clip]:
    """Return the clips of `run`, in their order, without reading any audio.

    Each has its content hash, `tested_in` and `trained_in`, which includes the final fold. Its
    `file` has only the URL that the run read, or for release 0.2.0 the most probable one.

    Raises:
        InputError: If the run has no manifest.
    """
    if layout.MANIFEST_FILE not in run.files:
        if not run.tables:
            raise InputError(
                f"{run.reference} was imported from {run.data}. Its clips are recorded in the "
                "store that it was trained in."
            )
        raise InputError(f"{run.reference} lost its list of clips to data corruption.")
    manifest = read_manifest(store.url, run)
    has_folds = "fold" in manifest
    own_headings = FORMAT_3_COLUMNS if has_folds else FORMAT_2_COLUMNS
    user_columns = {
        heading.removesuffix(USER_COLUMN_SUFFIX): cells
        for heading, cells in manifest.items()
        if heading not in own_headings
    }
    columns = {heading: cells for heading, cells in manifest.items() if heading in own_headings}
    if not has_folds and layout.PREDICTIONS_FILE in run.files:
        inferred_columns = read_manifest_with_folds(store.url, run)
        columns |= {name: inferred_columns[name] for name in ("split", "fold")}
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]

    resolver = RunPathResolver(store, run)
    fold_names = {FINAL_FOLD, *(name for row in rows for name in _split_names(row.get("fold")))}
    final_keys = None if has_folds else _read_final_training_keys(store, run)
    clips = []
    for row_index, row in enumerate(rows):
        tested_in = _split_names(row.get("fold"))
        trained_in = _infer_training_folds(tested_in, fold_names) if run.result.folds else set()
        if row.get(TRAINED_IN_COLUMN):
            trained_in = set(json.loads(row[TRAINED_IN_COLUMN]))
        elif final_keys is not None and row["key"] not in final_keys:
            trained_in = set()
        url = row.get(URL_COLUMN) or resolver.resolve_path(row["path"])
        clip = Clip(
            row["path"],
            FileInfo(url, 0, "", 0),
            group=row["group"],
            start=row["start"],
            end=row["end"],
            extra_columns={
                heading: cells[row_index]
                for heading, cells in user_columns.items()
                if cells[row_index] is not None
            },
            tested_in=tested_in,
            trained_in=tuple(sorted(trained_in)),
            test_only=row.get("split") == "test" and FINAL_FOLD not in trained_in,
            content_hash=get_content_hash(row["key"]),
        )
        clips.append(_restore_labels(clip, row, run))
    return clips


def diagnose_purged_clips(run: RunRecord, clips: Sequence[Clip]) -> list[Diagnostic]:
    """Return a note if `clips`, which are all that `run` still lists, are fewer than it used."""
    if (clip_count := run.result.clips - len(clips)) <= 0:
        return []
    message = (
        f"`asc purge` has erased {clip_count:,} of the {run.result.clips:,} clips of "
        f"{run.reference}, so they are omitted."
    )
    return [Diagnostic("purged-clips", message, clip_count=clip_count)]


def _restore_labels(clip: Clip, row: Mapping[str, Any], run: RunRecord) -> Clip:
    """Return `clip` with the label, tags or events in its manifest `row`."""
    complete_for = row.get("complete_for")
    clip = clip._replace(
        label=row["label"],
        model_labelled=row.get("model_labelled") is True,
        complete_for=None if complete_for is None else _split_names(complete_for),
    )
    if run.result.task == "tags":
        return clip._replace(tags=_split_names(row["label"]))
    if not row.get("events"):
        return clip
    events, annotated, *optional_fields = json.loads(row["events"])
    partly_annotated = optional_fields[0] if optional_fields else ()
    return clip._replace(
        events=tuple(Event(*event) for event in events),
        annotated=tuple((start, end) for start, end in annotated),
        partly_annotated=tuple(
            AnnotatedRange(start, end, tuple(classes)) for start, end, classes in partly_annotated
        ),
        is_block=BLOCK_GROUPING in run.result.grouping and not (annotated or partly_annotated),
    )


def _infer_training_folds(tested_in: Sequence[str], fold_names: Set[str]) -> set[str]:
    """Return the folds that ordinarily train on a clip that the folds `tested_in` test."""
    return set(fold_names) - set(tested_in) if FIXED_TEST_FOLDS.isdisjoint(tested_in) else set()


def _read_final_training_keys(store: Store, run: RunRecord) -> set[str] | None:
    training_audio = read_run_training_audio(store, run)
    return set(training_audio.keys) if training_audio else None


def _split_names(cell: str | None) -> tuple[str, ...]:
    return tuple(cell.split(";")) if cell else ()
