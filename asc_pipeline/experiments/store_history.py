"""Read what a store has recorded about the recordings that review tables refer to."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import chain
from typing import Any

from asc_pipeline.datasets.corrections.audio_overlap import parse_clip_key
from asc_pipeline.datasets.corrections.decisions import Decision
from asc_pipeline.datasets.recording_identity import Identity, RecordingHistory
from asc_pipeline.datasets.tabular.sheets import is_table
from asc_pipeline.errors import CorruptDataError
from asc_pipeline.extraction.file_metadata_cache import load_file_metadata
from asc_pipeline.schemas.clips import FileInfo
from asc_pipeline.schemas.records import RunRecord
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.manifests import read_manifest
from asc_pipeline.storage.store import Store

ManifestRow = dict[str, Any]


class StoreHistory(RecordingHistory):
    """A `RecordingHistory` that is backed by a store's file metadata and its runs' manifests."""

    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._manifests: dict[str, dict[str, list[ManifestRow]]] = {}

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """The stored acoustic fingerprints, by content hash."""
        scan_result = load_file_metadata([], self._store)
        metadata_items = [*scan_result.legacy_metadata.items(), *scan_result.audio_metadata.items()]
        return {
            content_hash: metadata.acoustic_fingerprint
            for content_hash, metadata in metadata_items
            if metadata.acoustic_fingerprint is not None
        }

    def load_identities(self, files: Sequence[FileInfo]) -> Mapping[FileInfo, Identity]:
        """Return the content hash and the fingerprint of each file that the store has scanned."""
        content_hashes = load_file_metadata(files, self._store).hashes
        return {
            file: Identity(content_hash, self.fingerprints[content_hash])
            for file, content_hash in content_hashes.items()
            if content_hash in self.fingerprints
        }

    def migrate_decisions(self, decisions: Sequence[Decision]) -> Sequence[Decision]:
        """Add its recording's identity to each reviewed row that has no content hash."""
        return [
            self._migrate_decision(row) if row.is_reviewed and not row.content else row
            for row in decisions
        ]

    def find_urls(self, identities: Iterable[Identity]) -> Mapping[Identity, Sequence[str]]:
        """Return the URLs at which the latest archive runs may have found each recording."""
        identities_by_hash = {identity.content: identity for identity in identities}
        urls_by_identity: dict[Identity, list[str]] = defaultdict(list)
        newest_runs = {run.name: run for run in reversed(self._runs) if run.scope == "archive"}
        for run in newest_runs.values():
            source_roots = _list_roots(run)
            roots = [urls.normalize_url("."), *source_roots, *map(urls.get_parent, source_roots)]
            for row in chain.from_iterable(self.load_manifest(run).values()):
                if identity := identities_by_hash.get(parse_clip_key(row["key"]).content):
                    urls_by_identity[identity] += [
                        urls.join_url(root, row["path"]) for root in roots
                    ]
        return urls_by_identity

    def load_manifest(self, run: RunRecord) -> dict[str, list[ManifestRow]]:
        """Return the rows of the run's manifest by file name; none if it is missing or corrupt."""
        if run.reference not in self._manifests:
            rows_by_name = self._manifests[run.reference] = defaultdict(list)
            if self._store and "manifest" in run.files:
                with suppress(CorruptDataError):
                    columns = read_manifest(self._store.url, run)
                    for cells in zip(*columns.values(), strict=True):
                        row = dict(zip(columns, cells, strict=True))
                        rows_by_name[urls.get_name(row["path"])].append(row)
        return self._manifests[run.reference]

    @cached_property
    def _runs(self) -> list[RunRecord]:
        """The store's readable runs, newest first."""
        if not self._store or not self._store.exists:
            return []
        return self._store.runs.list_runs(on_unreadable=lambda message: None)[::-1]

    def _migrate_decision(self, row: Decision) -> Decision:
        """Complete `row` from the manifest of the run that its item was listed from."""
        try:
            reviewed_at = datetime.fromisoformat(row.get_cell("reviewed_at")).astimezone(UTC)
        except ValueError:  # A spreadsheet has rewritten it.
            return row
        for run in self._runs:
            if row.is_dataset_clip:
                is_source = run.reference == row.get_cell("run")
            else:
                roots = tuple(f"{root}/" for root in _list_roots(run))
                is_source = run.scope == "archive" and row.path.startswith(roots)
            if not is_source or run.created > reviewed_at + timedelta(seconds=1):
                continue
            if manifest_row := self._find_manifest_row(run, row):
                content_hash = parse_clip_key(manifest_row["key"]).content
                cells = row.cells
                if run.scope == "archive":
                    manifest_cells = {
                        name: cell for name, cell in manifest_row.items() if isinstance(cell, str)
                    }
                    cells = manifest_cells | {name: cell for name, cell in cells.items() if cell}
                return row._replace(
                    content=content_hash,
                    fingerprint=self.fingerprints.get(content_hash, ""),
                    group=row.group or manifest_row["group"] or "",
                    cells=cells,
                )
        return row

    def _find_manifest_row(self, run: RunRecord, row: Decision) -> ManifestRow | None:
        """Return the clip with the longest path that ends the row's, and the nearest start."""
        matches = [
            manifest_row
            for manifest_row in self.load_manifest(run).get(urls.get_name(row.path), ())
            if f"/{row.path}".endswith("/" + re.sub(r"^(?:\.*/)+", "", manifest_row["path"]))
        ]

        def rank_match(manifest_row: ManifestRow) -> tuple[int, bool, float]:
            offset = (row.start or 0) - (manifest_row["start"] or 0)
            return len(manifest_row["path"]), offset >= 0, -abs(offset)

        return max(matches, key=rank_match, default=None)


def _list_roots(run: RunRecord) -> list[str]:
    """Return the directories of the tables, globs and directories that an archive was listed by."""
    sources = re.split(r" (?=/|[A-Za-z]:/|\w+://)", run.data)
    roots = (re.split(r"/[^/]*[*?]", source)[0] for source in sources)
    return [urls.get_parent(root) if is_table(root) else root for root in roots]
