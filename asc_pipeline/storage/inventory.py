"""Classification of a store's files into items, such as shards, artifacts and runs.

A file that matches no pattern belongs to a user or to a newer release, and is never touched.
"""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from pydantic import BaseModel

from asc_pipeline.schemas.clips import FileInfo
from asc_pipeline.schemas.records import (
    Artifact,
    BatchRecord,
    MetadataCacheRecord,
    PromotionRecord,
    ShardRecord,
)
from asc_pipeline.storage import layout
from asc_pipeline.storage.checksummed_io import read_record
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.record_log import RecordIndex
from asc_pipeline.storage.runs import NAME_PATTERN, StoredRunRecord
from asc_pipeline.storage.shard_metadata import COORDINATE_NAMES


class ItemKind(Enum):
    """The kinds of item in a store."""

    SHARD = auto()
    INDEX = auto()
    METADATA_CACHE = auto()
    ARTIFACT = auto()
    BLOB = auto()
    CHECKPOINT = auto()
    RUN = auto()
    PROMOTION = auto()
    BATCH = auto()
    RESULT = auto()
    TEMPORARY = auto()


ID_PATTERN = "[0-9a-f]{32}"
_TABLE = rf"{layout.TABLES_DIRECTORY}/({ID_PATTERN})"
_RECORD_LOG = rf"(?:{layout.TABLES_DIRECTORY}/{ID_PATTERN}|{'|'.join(layout.METADATA_CACHE_PATHS)})"
_ARRAY = f"(?:values|{'|'.join(COORDINATE_NAMES)})"
_ZARR_FILE = rf"(?:(?:{_ARRAY}/)?zarr\.json|{_ARRAY}/c(?:\.0)+)"
_ARTIFACT = rf"{layout.ARTIFACTS_DIRECTORY}/[a-z]+/{ID_PATTERN}"
_TENSOR_SUFFIX = rf"\.{ID_PATTERN}\.safetensors"
_RESULT_FILE = "|".join(
    map(re.escape, [*layout.RESULT_FILENAMES.values(), layout.RUN_BACKUP_FILENAME])
)

# A pattern's groups identify the item. An item's record is listed before its data.
PATH_PATTERNS = [
    (ItemKind.SHARD, rf"{_TABLE}/{layout.RECORDS_DIRECTORY}/({ID_PATTERN})\.json"),
    (ItemKind.SHARD, rf"{_TABLE}/{layout.SHARDS_DIRECTORY}/({ID_PATTERN})\.zarr/{_ZARR_FILE}"),
    (ItemKind.INDEX, rf"({_RECORD_LOG}/{layout.INDEX_DIRECTORY}/{ID_PATTERN}\.json)"),
    (ItemKind.METADATA_CACHE, rf"({_RECORD_LOG}/{layout.RECORDS_DIRECTORY}/{ID_PATTERN}\.json)"),
    (ItemKind.ARTIFACT, rf"({_ARTIFACT}\.json)"),
    (ItemKind.BLOB, rf"({_ARTIFACT}{_TENSOR_SUFFIX})"),
    (ItemKind.CHECKPOINT, rf"({layout.CHECKPOINTS_DIRECTORY}/{ID_PATTERN}/\d+{_TENSOR_SUFFIX})"),
    (ItemKind.RUN, rf"({layout.RUNS_DIRECTORY}/{NAME_PATTERN}/\d+\.json)"),
    (ItemKind.PROMOTION, rf"({layout.ALIASES_DIRECTORY}/{NAME_PATTERN}/\d+\.json)"),
    (ItemKind.BATCH, rf"({layout.BATCHES_DIRECTORY}/{ID_PATTERN}\.json)"),
    (ItemKind.RESULT, rf"({layout.RESULTS_DIRECTORY}/{ID_PATTERN}/(?:{_RESULT_FILE}))"),
    (ItemKind.TEMPORARY, rf"((?:{'|'.join(layout.STORE_DIRECTORIES)})/.*\.asc-{ID_PATTERN}\.tmp)"),
]
RECORD_TYPES: dict[ItemKind, type[BaseModel]] = {
    ItemKind.SHARD: ShardRecord,
    ItemKind.INDEX: RecordIndex[ShardRecord | MetadataCacheRecord],
    ItemKind.METADATA_CACHE: MetadataCacheRecord,
    ItemKind.BATCH: BatchRecord,
    ItemKind.ARTIFACT: Artifact,
    ItemKind.RUN: StoredRunRecord,
    ItemKind.PROMOTION: PromotionRecord,
}


@dataclass(frozen=True)
class StoredItem:
    """Files that are verified and removed together.

    Attributes:
        identifier: A shard's table key and name, or any other item's path in the store.
        files: The item's files, with any record first.
    """

    kind: ItemKind
    identifier: tuple[str, ...]
    files: list[FileInfo]

    @property
    def url(self) -> str:
        """Return the URL of the first file."""
        return self.files[0].url

    @property
    def has_record(self) -> bool:
        """Return whether the first file is a record. An uncommitted shard has none."""
        if self.kind is ItemKind.SHARD:
            return self.url.endswith(f"/{layout.RECORDS_DIRECTORY}/{self.identifier[1]}.json")
        return self.kind in RECORD_TYPES

    def read_record(self) -> BaseModel | None:
        """Read the item's record, if any. Raise `CorruptDataError` or `NewerFormatError`."""
        return read_record(self.url, RECORD_TYPES[self.kind]) if self.has_record else None


def list_stored_items(root: str) -> list[StoredItem]:
    """Return all items of the store at `root`, from one listing."""
    patterns = [(kind, re.compile(pattern)) for kind, pattern in PATH_PATTERNS]
    ranked_files: dict[tuple[ItemKind, tuple[str, ...]], list[tuple[int, FileInfo]]]
    ranked_files = defaultdict(list)
    for file in objects.find_files(root):
        path = file.url.removeprefix(root + "/")
        for rank, (kind, pattern) in enumerate(patterns):
            if match := pattern.fullmatch(path):
                ranked_files[kind, match.groups()].append((rank, file))
                break
    return [
        StoredItem(kind, identifier, [file for _, file in sorted(files)])
        for (kind, identifier), files in ranked_files.items()
    ]


def remove_item(root: str, item: StoredItem) -> None:
    """Remove the files of `item`, record first, and any local directories that become empty."""
    for file in item.files:
        objects.remove_file(file.url)
    if urls.is_local(root):
        for file in item.files:
            directory = Path(file.url).parent
            with suppress(OSError):  # Stops at the first directory that is not empty.
                while Path(root) in directory.parent.parents:
                    directory.rmdir()
                    directory = directory.parent
