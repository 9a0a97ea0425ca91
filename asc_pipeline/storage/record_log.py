"""An append-only set of immutable records, with concurrent writers and indexed reads."""

import re
import uuid

from asc_pipeline.schemas.base import Schema
from asc_pipeline.schemas.clips import FileInfo
from asc_pipeline.storage.checksummed_io import encode_record, read_record_if_valid
from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.layout import INDEX_DIRECTORY, RECORDS_DIRECTORY

MAX_UNINDEXED_FILE_COUNT = 4


class RecordIndex[Record: Schema](Schema):
    """Copies of records, by name. A copy is used only while the record's own file exists."""

    records: dict[str, Record]


class RecordLog[Record: Schema]:
    """The records of `record_type` below `url`, one in each file, and their indexes."""

    def __init__(self, url: str, record_type: type[Record]) -> None:
        self.url, self.record_type = url, record_type

    def get_record_url(self, name: str) -> str:
        """Return the URL of the record `name`."""
        return f"{self.url}/{RECORDS_DIRECTORY}/{name}.json"

    def add_record(self, record: Record, name: str | None = None) -> None:
        """Write `record` under `name`, by default a random one."""
        objects.write_bytes(self.get_record_url(name or uuid.uuid4().hex), encode_record(record))

    def read_records(
        self, listing: list[FileInfo] | None = None, *, merge: bool
    ) -> dict[str, Record]:
        """Return every valid record, by name.

        Args:
            listing: The files below `url`, if the caller has already listed them.
            merge: Write a new index if that would save later readers requests.
        """
        listing = objects.find_files(self.url) if listing is None else listing
        record_files = self._select_files(listing, RECORDS_DIRECTORY)
        index_files = self._select_files(listing, INDEX_DIRECTORY)
        index_type = RecordIndex[self.record_type]  # type: ignore[name-defined]
        loaded_records: dict[str, Record] = {}
        for file in index_files.values():
            if index := read_record_if_valid(file.url, index_type):
                loaded_records |= index.records
        unindexed_names = [name for name in record_files if name not in loaded_records]
        unindexed_records = self._fetch_records(unindexed_names)
        loaded_records |= unindexed_records
        records = {name: loaded_records[name] for name in record_files if name in loaded_records}
        if merge and len(unindexed_records) + len(index_files) > MAX_UNINDEXED_FILE_COUNT:
            envelope = encode_record(index_type.model_construct(records=records))
            objects.write_bytes(f"{self.url}/{INDEX_DIRECTORY}/{uuid.uuid4().hex}.json", envelope)
            for file in index_files.values():
                objects.remove_file(file.url)
        return records

    def compact_records(self) -> None:
        """Write an index, if there are enough files for that to save requests."""
        listing = objects.find_files(self.url)
        if len(listing) > MAX_UNINDEXED_FILE_COUNT:
            self.read_records(listing, merge=True)

    def _fetch_records(self, names: list[str]) -> dict[str, Record]:
        """Read the records `names` from their own files, skipping corrupt ones."""
        records = objects.map_concurrently(
            lambda name: read_record_if_valid(self.get_record_url(name), self.record_type),
            names,
            storage_url=self.url,
        )
        return {name: record for name, record in zip(names, records, strict=True) if record}

    def _select_files(self, listing: list[FileInfo], directory: str) -> dict[str, FileInfo]:
        """Return the JSON files of `listing` that are in `directory`, by name."""
        pattern = re.compile(rf"/{directory}/([0-9a-f]{{32}})\.json")
        return {
            match[1]: file
            for file in listing
            if (match := pattern.fullmatch(file.url, len(self.url)))
        }
