"""Commit a run's record to the store, unless the latest run of its name is identical."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Literal, NamedTuple

from asc_pipeline.errors import CorruptDataError
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.schemas.records import Blob, RunRecord
from asc_pipeline.schemas.results import Result
from asc_pipeline.storage.checksummed_io import read_blob
from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.store import Store

RunScope = Literal["features", "archive", "folds", "all"]

RECORDED_LIBRARIES = (
    "asc-pipeline",
    "torch",
    "numpy",
    "scikit-learn",
    "librosa",
    "soundfile",
    "soxr",
    "av",
    "prefect",
    "dask",
    "zarr",
)
SCORED_SCOPES = ("folds", "all")


@dataclass(frozen=True)
class RunDraft:
    """The fields of a `RunRecord` that are known before the run has a name, a number or files."""

    scope: RunScope
    data_url: str
    recipe: Recipe
    signature: str
    tables: dict[str, str]
    artifacts: list[str]
    options: tuple[tuple[str, str], ...] = ()


class RunContents(NamedTuple):
    """A run's result, and the files that were written for it."""

    result: Result
    files: dict[str, Blob]
    model_parts: Sequence[Blob] = ()


def record_run(
    store: Store,
    draft: RunDraft,
    resolve_name: Callable[[], str],
    write_contents: Callable[[str, str, str], RunContents],
) -> tuple[RunRecord, bool]:
    """Commit `draft` as the next run of its name, or find the identical latest run.

    Args:
        store: A store that is open for writing.
        draft: What identifies the run.
        resolve_name: Returns the run's name. A concurrent run may take a default name or the
            next number, so this and `write_contents` may be called more than once.
        write_contents: Takes the name, the reference (`name@number`) and a new directory,
            relative to the store, and writes the run's files into that directory.

    Returns:
        The record, and whether this call created it.
    """
    while True:
        name = resolve_name()
        run_number = store.runs.get_last_number(name) + 1
        if identical_run := _find_identical_run(store, name, draft):
            return identical_run, False
        if name != resolve_name():
            continue
        contents = write_contents(name, f"{name}@{run_number}", f"results/{uuid.uuid4().hex}")
        record = RunRecord(
            name=name,
            number=run_number,
            created=datetime.now(UTC),
            scope=draft.scope,
            data=draft.data_url,
            recipe=draft.recipe,
            signature=draft.signature,
            versions={library: version(library) for library in RECORDED_LIBRARIES},
            tables=draft.tables,
            artifacts=draft.artifacts,
            files=contents.files,
            model_parts=list(contents.model_parts),
            result=contents.result,
            options=draft.options,
        )
        if store.runs.add_run(record):
            return record, True


def verify_blobs(store: Store, blobs: Iterable[Blob]) -> None:
    """Raise `CorruptDataError` if any of `blobs` is missing or fails its checksum."""
    objects.map_concurrently(
        lambda blob: len(read_blob(store.url, blob)), blobs, storage_url=store.url
    )


def _find_identical_run(store: Store, name: str, draft: RunDraft) -> RunRecord | None:
    """Return the latest run of `name`, if it matches `draft` and its files are valid."""
    # A name resolves to its latest scores, whether of all folds or of some. An older run of
    # either scope is therefore superseded by a newer one of the other.
    scopes = SCORED_SCOPES if draft.scope in SCORED_SCOPES else (draft.scope,)
    latest = next((run for run in store.runs.iterate_recent(name) if run.scope in scopes), None)
    if not latest or (latest.scope, latest.signature) != (draft.scope, draft.signature):
        return None
    try:
        verify_blobs(store, latest.files.values())
    except CorruptDataError:
        return None
    return latest
