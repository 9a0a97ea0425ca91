"""Exports a run's patches or deep features as one labelled Zarr store that xarray can open."""

import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import xarray
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from asc_pipeline.errors import InputError
from asc_pipeline.execution.jobs import Executor
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.shard_metadata import TableDescription
from asc_pipeline.storage.views import build_zarr_dataset

EXPORT_ATTRIBUTE = "asc_pipeline"  # The root attribute that identifies an export
METADATA_FILENAME = "zarr.json"
EXPORTED_ARRAY_NAMES = {"values", "path", "label", "group", "split", "fold", "start", "frequency"}


def check_export_target(url: str, group_names: Sequence[str]) -> None:
    """Raise `InputError` unless `url` is new, empty, or an export with unmodified groups."""
    display_url = urls.redact_url(url)
    if urls.get_suffix(url) != ".zarr":
        raise InputError(f"Expected --out to end in .zarr, got {display_url}.")
    if objects.resolve_file(url) or (
        objects.list_names(url) and EXPORT_ATTRIBUTE not in _read_attributes(url)
    ):
        raise InputError(
            f"{display_url} exists, and is not an earlier export. Choose another --out."
        )
    for group_name in group_names:
        entry_names = set(objects.list_names(f"{url}/{group_name}"))
        if added_names := entry_names - EXPORTED_ARRAY_NAMES - {METADATA_FILENAME}:
            raise InputError(
                f"{display_url}/{group_name} contains {min(added_names)}, which an export would "
                "delete. Choose another --out."
            )


def export_zarr(
    executor: Executor,
    run: str,
    groups: Mapping[str, tuple[xarray.DataArray, TableDescription]],
    url: str,
) -> None:
    """Write `groups` of the run `run` to `url`, replacing any earlier groups of the same names."""
    zarr_store = _open_zarr_store(url)
    with warnings.catch_warnings(action="ignore"):
        # This also removes an earlier export's consolidated metadata, until this one is complete.
        root_metadata = {
            "zarr_format": 3,
            "node_type": "group",
            "attributes": _read_attributes(url) | {EXPORT_ATTRIBUTE: {"run": run}},
        }
        objects.write_bytes(f"{url}/{METADATA_FILENAME}", json.dumps(root_metadata).encode())
        for group_name, (values, description) in groups.items():
            dataset = build_zarr_dataset(values, *description)
            with (
                objects.translate_storage_errors("write", url),
                executor.progress.open_bar(f"Writing {group_name}", 1),
            ):
                _write_group(dataset, zarr_store, url, group_name, executor)
        with objects.translate_storage_errors("write", url):
            zarr.consolidate_metadata(zarr_store)


def _write_group(
    dataset: xarray.Dataset, zarr_store: Any, url: str, group_name: str, executor: Executor
) -> None:
    """Write one group, with a Dask graph that reads and writes its chunks."""
    compressors = [BloscCodec(cname="lz4", shuffle="shuffle"), Crc32cCodec()]
    delayed_write = dataset.to_zarr(
        zarr_store,
        group=group_name,
        mode="w",
        compute=False,
        consolidated=False,
        zarr_format=3,
        encoding={"values": {"compressors": compressors}},
    )
    # A missing chunk would read as NaN, so the group has no metadata until all are written.
    metadata_url = f"{url}/{group_name}/{METADATA_FILENAME}"
    group_metadata = objects.read_bytes(metadata_url) or b""
    objects.remove_file(metadata_url)
    delayed_write.compute(**executor.get_dask_options())
    objects.write_bytes(metadata_url, group_metadata)


def _read_attributes(url: str) -> dict[str, Any]:
    """Return the root attributes at `url`, or none if its metadata is missing or invalid."""
    try:
        metadata = json.loads(objects.read_bytes(f"{url}/{METADATA_FILENAME}") or b"{}")
        return dict(metadata.get("attributes", {}))
    except ValueError, AttributeError:
        return {}


def _open_zarr_store(url: str) -> Any:
    if urls.is_local(url):
        return zarr.storage.LocalStore(url)
    return zarr.storage.FsspecStore.from_url(url, {"use_listings_cache": False})
