"""Shards of format 1, which have no coordinates and no digests of their Zarr metadata."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.errors import CorruptDataError
from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.shard_metadata import (
    GROUP_METADATA_PATH,
    VALUES_METADATA_PATH,
    create_values_array,
)
from asc_pipeline.storage.shards import Shard


def create_empty_coordinates(patch_count: int) -> dict[str, NDArray[Any]]:
    """Return placeholder coordinates for a shard that stores none."""
    empty_strings = np.full(patch_count, "", "T")
    return {"clip": empty_strings, "path": empty_strings, "start": np.full(patch_count, np.nan)}


def verify_zarr_metadata(shard: Shard) -> None:
    """Raise `CorruptDataError` unless the Zarr metadata of `shard` describes its data file."""
    for path in (GROUP_METADATA_PATH, VALUES_METADATA_PATH):
        url = f"{shard.url}/{path}"
        if not _matches_shape(objects.read_bytes(url), shard.shape):
            raise CorruptDataError(url, "is missing or modified")


def _matches_shape(document: bytes | None, shape: tuple[int, ...]) -> bool:
    """Return whether a group's or an array's `zarr.json` describes `values` of `shape`."""
    import zarr

    expected = create_values_array(zarr.create_group({}), shape, {}).metadata
    ignored_fields = {"fill_value": 0}  # The fill value is NaN, which does not equal itself.
    try:
        metadata = json.loads(document or b"")
        consolidated = metadata.get("consolidated_metadata", {}).get("metadata", {})
        actual = type(expected).from_dict(consolidated.get("values", metadata))
        return actual.to_dict() | ignored_fields == expected.to_dict() | ignored_fields
    except ValueError, TypeError, KeyError, AttributeError:
        return False
