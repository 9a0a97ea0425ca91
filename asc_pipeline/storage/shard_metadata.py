"""The Zarr metadata and coordinates that make a shard self-describing. zarr encodes them."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.storage.layout import SETTINGS_ATTRIBUTE
from asc_pipeline.storage.shards import DIMENSIONS

GROUP_METADATA_PATH = "zarr.json"
VALUES_METADATA_PATH = "values/zarr.json"
PATCH_COORDINATE_NAMES = ("clip", "path", "start")
COORDINATE_NAMES = (*PATCH_COORDINATE_NAMES, "frequency")

# Consolidated metadata spares xarray a request for each array, and is not yet in Zarr's standard.
warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")


class TableDescription(NamedTuple):
    """The metadata that all shards of a table share."""

    settings: dict[str, Any]
    frequencies: Sequence[float] | None = None  # Of a patch's rows, in Hz, where they have one


def build_zarr_metadata(
    shape: tuple[int, ...],
    description: TableDescription,
    patch_coordinates: Mapping[str, NDArray[Any]],
) -> dict[str, bytes]:
    """Return every file of a shard except its data file, by path within the Zarr group."""
    import zarr
    from zarr.storage import MemoryStore

    files: dict[str, Any] = {}
    group = zarr.create_group(
        MemoryStore(files), attributes={SETTINGS_ATTRIBUTE: description.settings}
    )
    create_values_array(group, shape, {"coordinates": " ".join(patch_coordinates)})
    coordinates = {name: ("patch", values) for name, values in patch_coordinates.items()}
    if description.frequencies is not None:
        coordinates["frequency"] = ("frequency", np.array(description.frequencies))
    for name, (dimension, values) in coordinates.items():
        units = {"start": {"units": "s"}, "frequency": {"units": "Hz"}}.get(name, {})
        group.create_array(
            name,
            data=values,
            chunks=values.shape,
            chunk_key_encoding={"name": "default", "separator": "."},
            dimension_names=[dimension],
            attributes=dict(units),
            config={"write_empty_chunks": True},
        )
    zarr.consolidate_metadata(group.store)
    return {path: buffer.to_bytes() for path, buffer in files.items()}


def read_patch_coordinates(files: Mapping[str, bytes]) -> dict[str, NDArray[Any]]:
    """Decode the (patch,) coordinate arrays from the `files` of `build_zarr_metadata`."""
    import zarr
    from zarr.core.buffer.cpu import Buffer

    buffers = {path: Buffer.from_bytes(content) for path, content in files.items()}
    return {
        name: np.asarray(zarr.open_array(buffers, path=name)[:]) for name in PATCH_COORDINATE_NAMES
    }


def create_values_array(group: Any, shape: tuple[int, ...], attributes: dict[str, Any]) -> Any:
    """Create in `group` the float16 array `values`, with one shard and a chunk for each patch."""
    from zarr.codecs import Crc32cCodec

    return group.create_array(
        "values",
        shape=shape,
        dtype="float16",
        shards=shape,
        chunks=(1, *shape[1:]),
        compressors=Crc32cCodec(),
        fill_value=np.nan,  # What other readers get for a missing shard, rather than zeros.
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=DIMENSIONS[len(shape)],
        attributes=attributes,
    )
