"""A run's manifest: its clips, as a Parquet table."""

import json
from collections.abc import Sequence, Set
from typing import Any

from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.records import RunRecord
from asc_pipeline.storage import layout
from asc_pipeline.storage.checksummed_io import read_blob
from asc_pipeline.storage.migrations import format_2

Columns = dict[str, list[Any]]

CLIP_COLUMNS = ("path", "label", "group", "start", "end", "key")  # Named as attributes of `Clip`
# Columns of manifests and predictions that a user's column must not replace
RESERVED_COLUMNS = frozenset(
    {
        *("path", "label", "key", "fold", "start", "end", "group", "events", "classes"),
        *("asc_trained_in", "asc_url"),
        *("predicted", "confidence", "flag", "predicted_classes", "unknown_classes"),
    }
)


def build_manifest_columns(clips: Sequence[Clip]) -> Columns:
    """Return a manifest with a row for each clip, omitting optional columns that none uses."""
    columns = {name: [getattr(clip, name) for clip in clips] for name in CLIP_COLUMNS}
    if clips and clips[0].events is not None:
        columns["events"] = [
            json.dumps([clip.events, clip.annotated, *filter(None, [clip.partly_annotated])])
            for clip in clips
        ]
    if any(clip.complete_for is not None for clip in clips):
        columns["complete_for"] = [
            None if clip.complete_for is None else ";".join(clip.complete_for) for clip in clips
        ]
    if any(clip.model_labelled for clip in clips):
        columns["model_labelled"] = [clip.model_labelled for clip in clips]
    if any(clip.tested_in or clip.test_only for clip in clips):
        fold_names = {name for clip in clips for name in clip.tested_in}
        columns["split"] = [
            _get_split(clip.tested_in, clip.test_only, fold_names) for clip in clips
        ]
        columns["fold"] = [";".join(clip.tested_in) for clip in clips]
    for name in dict.fromkeys(name for clip in clips for name in clip.extra_columns):
        heading = escape_column_name(name)
        if heading in columns and heading in ("split", "complete_for", "model_labelled"):
            heading = f"{name} (table)"
        columns[heading] = [clip.extra_columns.get(name) for clip in clips]
    return columns


def _get_split(tested_in: Sequence[str], test_only: bool, fold_names: Set[str]) -> str:
    """Return `test` or `validation` for a held-out clip, and `train` for any other.

    If `fold_names` has a single fold, the clips that it tests are the data set's test set.
    """
    if list(tested_in) == ["validation"]:
        return "validation"
    return "test" if test_only or (tested_in and len(fold_names) == 1) else "train"


def escape_column_name(heading: str) -> str:
    """Return the stored name of a user's column, with a suffix if `heading` is reserved."""
    is_reserved = heading in RESERVED_COLUMNS or heading.startswith("p(")
    return f"{heading} (table)" if is_reserved else heading


def encode_parquet(columns: Any) -> bytes:
    """Encode a mapping of columns, or a pyarrow table, as zstd-compressed Parquet."""
    import pyarrow
    import pyarrow.parquet

    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.table(columns), sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def decode_parquet(content: bytes, columns: list[str] | None = None) -> Any:
    """Decode Parquet `content` as a pyarrow table, optionally with only `columns`."""
    import pyarrow
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content)).read(columns)


def read_manifest(root: str, run: RunRecord) -> Columns:
    """Read the manifest of `run` from the store at `root`."""
    return decode_parquet(read_blob(root, run.files[layout.MANIFEST_FILE])).to_pydict()


def read_manifest_with_folds(root: str, run: RunRecord) -> Columns:
    """Read the manifest, with `split` and `fold` as text even if it was written without them.

    They are then recovered from the run's predictions and training set, or from its table's own
    columns. A value that is unknown is empty.
    """
    manifest = read_manifest(root, run)
    if "fold" in manifest:
        return manifest
    if layout.PREDICTIONS_FILE not in run.files:
        return manifest | format_2.copy_split_columns(manifest)
    prediction_bytes = read_blob(root, run.files[layout.PREDICTIONS_FILE])
    predictions = decode_parquet(prediction_bytes, ["path", "key", "fold"]).to_pydict()
    training_keys = None
    if training_blob := run.files.get(layout.TRAINING_AUDIO_FILE):
        training_keys = set(json.loads(read_blob(root, training_blob))["keys"])
    fold_count = len(run.result.folds)
    return manifest | format_2.infer_split_columns(manifest, predictions, training_keys, fold_count)
