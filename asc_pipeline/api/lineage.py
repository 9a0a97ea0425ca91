"""The function `get_lineage`."""

import os
import re
from pathlib import Path

from asc_pipeline.datasets.loaders.listing import has_audio_suffix
from asc_pipeline.experiments.lineage.queries import build_recording_lineage, build_run_lineage
from asc_pipeline.schemas.lineage import RecordingLineage, RunLineage
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.runs import NAME_PATTERN
from asc_pipeline.storage.store import Store


def get_lineage(
    target: urls.PathOrUrl, *, store: urls.PathOrUrl | Store | None = None
) -> RunLineage | RecordingLineage:
    """Return what a run was made from, or what was made from a recording. Nothing is written.

    Args:
        target: A run, as `NAME@N`, a name or an alias; or the path or URL of a recording or of a
            directory of recordings, which may have been moved, converted or deleted. A run takes
            precedence over a path of the same spelling; write `./NAME` for the path.
        store: A directory or URL. By default `ASC_STORE`, or `./asc-store`.

    Raises:
        InputError: If `target` is neither a run nor audio that exists or was ever listed.
    """
    opened_store = Store(store).require_existing()
    if isinstance(target, str) and _is_run_reference(target, opened_store):
        run = opened_store.runs.resolve_run(target, "record", lambda run: True)
        return build_run_lineage(opened_store, run)
    return build_recording_lineage(opened_store, os.fspath(target))


def _is_run_reference(target: str, store: Store) -> bool:
    """Return whether `target` names a run, or is spelt as one and does not look like a file."""
    if not (match := re.fullmatch(rf"({NAME_PATTERN})(@\d+)?", target)):
        return False
    if store.runs.get_last_number(match[1]) or store.runs.get_last_promotion_number(match[1]):
        return True
    return not has_audio_suffix(target) and not Path(target).exists()
