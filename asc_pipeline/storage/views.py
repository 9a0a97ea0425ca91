"""Lazy xarray views of a table's rows."""

import json
import math
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import dask.array
import numpy as np
import xarray
from numpy.typing import NDArray

from asc_pipeline.errors import InputError
from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.layout import SETTINGS_ATTRIBUTE
from asc_pipeline.storage.manifests import Columns
from asc_pipeline.storage.reader import BLOCK_BYTES, FeatureReader
from asc_pipeline.storage.shard_metadata import GROUP_METADATA_PATH
from asc_pipeline.storage.shards import DIMENSIONS
from asc_pipeline.storage.tables import ClipLocation, FeatureTable


class LazyRows:
    """An array interface for Dask, which pushes slices down so that only they are read."""

    dtype = np.dtype(np.float32)  # Sums of float16 overflow.

    def __init__(self, reader: FeatureReader) -> None:
        self.reader, self.shape, self.ndim = reader, reader.shape, len(reader.shape)

    def __getitem__(self, index: tuple[slice | int, ...]) -> NDArray[np.float32]:
        selection = range(self.shape[0])[index[0]]
        values = self.reader.read(np.atleast_1d(np.asarray(selection, np.int64))).astype(self.dtype)
        return values[(0 if isinstance(selection, int) else slice(None), *index[1:])]


class LazyVectors:
    """An array interface for each segment's mean over patches, concatenated across tables."""

    dtype, ndim = np.dtype(np.float32), 2

    def __init__(
        self, readers: Sequence[FeatureReader], *, steps: Sequence[int], root: bool
    ) -> None:
        self.readers, self.root = readers, root
        self.widths = [
            reader.shape[1] // step_count for reader, step_count in zip(readers, steps, strict=True)
        ]
        self.bounds = [
            np.cumsum(
                [0, *(len(segment.patches) for row in reader.rows for segment in row.segments)]
            )
            for reader in readers
        ]
        self.shape = (len(self.bounds[0]) - 1, sum(self.widths))

    def __getitem__(self, index: tuple[slice | int, ...]) -> NDArray[np.float32]:
        selection = np.arange(self.shape[0])[index[0]]
        first_index, last_index = (
            np.min(selection, initial=self.shape[0] - 1),
            np.max(selection, initial=0),
        )
        branch_means = []
        for reader, bounds, width in zip(self.readers, self.bounds, self.widths, strict=True):
            patch_bounds = bounds[min(first_index, last_index) : last_index + 2]
            values = reader.read(np.arange(patch_bounds[0], patch_bounds[-1])).astype(self.dtype)
            values = values.reshape(len(values), -1, width).mean(1)  # Over any steps of time
            branch_means.append(
                np.add.reduceat(values, patch_bounds[:-1] - patch_bounds[0])
                / np.diff(patch_bounds)[:, None]
            )
        vectors = np.hstack(branch_means, dtype=self.dtype)[selection - first_index][..., index[1]]
        return np.copysign(np.sqrt(abs(vectors)), vectors) if self.root else vectors


def build_patch_array(table: FeatureTable, manifest: Columns) -> xarray.DataArray:
    """Return the patches of the clips of `manifest`, in its order, with their coordinates."""
    rows = _locate_clips(table, manifest)
    coordinates = _build_clip_coordinates(manifest, "patch", [row.patch_count for row in rows])
    starts = [
        (start or 0) + segment.start + offset
        for row, start in zip(rows, manifest["start"], strict=True)
        for segment in row.segments
        for offset in segment.patches
    ]
    coordinates["start"] = ("patch", np.array(starts))
    values = _create_dask_array(LazyRows(FeatureReader(rows)))
    return xarray.DataArray(values, coordinates, DIMENSIONS[values.ndim], name="values")


def build_vector_array(
    tables: Mapping[str, FeatureTable], manifest: Columns, *, steps: Sequence[int], root: bool
) -> xarray.DataArray:
    """Return a (segment, feature) array for the clips of `manifest`.

    Args:
        tables: The deep features, by branch.
        manifest: The clips, in the order of the result.
        steps: For each table, the number of time steps in a row, which are averaged.
        root: Take signed square roots.
    """
    readers = [FeatureReader(_locate_clips(table, manifest)) for table in tables.values()]
    rows = readers[0].rows
    coordinates = _build_clip_coordinates(manifest, "segment", [len(row.segments) for row in rows])
    rows_with_starts = list(zip(rows, manifest["start"], strict=True))
    times = np.array(
        [
            np.add(start or 0, segment[:2])
            for row, start in rows_with_starts
            for segment in row.segments
        ]
    )
    coordinates |= {"start": ("segment", times[:, 0]), "end": ("segment", times[:, 1])}
    vectors = LazyVectors(readers, steps=steps, root=root)
    coordinates["branch"] = ("feature", np.repeat(list(tables), vectors.widths))
    values = _create_dask_array(vectors)
    return xarray.DataArray(values, coordinates, ("segment", "feature"), name="values")


def read_step_count(table: FeatureTable) -> int:
    """Return how many time steps each row of deep features holds, from the table's metadata."""
    row = next(iter(table.locations.values()), None)
    document = objects.read_bytes(f"{row.shard.url}/{GROUP_METADATA_PATH}") if row else None
    settings = json.loads(document or b"{}").get("attributes", {}).get(SETTINGS_ATTRIBUTE, {})
    return settings.get("network", {}).get("steps") or 1


def _locate_clips(table: FeatureTable, manifest: Columns) -> list[ClipLocation]:
    if not manifest["key"]:
        raise InputError("The run has no clips left, since all its recordings were purged.")
    return table.locate_clips(manifest["key"])


def _create_dask_array(source: LazyRows | LazyVectors) -> dask.array.Array:
    rows_per_chunk = max(1, BLOCK_BYTES // 8 // math.prod(source.shape[1:]))
    return dask.array.from_array(
        source,
        chunks=(rows_per_chunk, *source.shape[1:]),
        name=f"patches-{uuid.uuid4().hex}",
        fancy=False,
        meta=np.empty((0,) * source.ndim, source.dtype),
    )


def _build_clip_coordinates(
    manifest: Columns, dimension: str, repeat_counts: list[int]
) -> dict[str, Any]:
    """Repeat each clip's manifest values `repeat_counts` times along `dimension`."""
    groups = [
        group or path for group, path in zip(manifest["group"], manifest["path"], strict=True)
    ]
    columns = {"path": manifest["path"], "label": manifest["label"], "group": groups}
    columns |= {"split": manifest["split"], "fold": manifest["fold"]}
    return {
        name: (dimension, np.repeat(np.array(column, object), repeat_counts))
        for name, column in columns.items()
    }


def build_zarr_dataset(
    values: xarray.DataArray, settings: dict[str, Any], frequencies: Sequence[float] | None
) -> xarray.Dataset:
    """Convert a view to a dataset that Zarr can store. A missing label becomes an empty string."""
    text_coordinates = {
        name: ("patch", np.array([text or "" for text in values[name].values], object))
        for name in ("path", "label", "group", "split", "fold")
    }
    dataset = (
        values.assign_coords(text_coordinates)
        .to_dataset()
        .assign_attrs({SETTINGS_ATTRIBUTE: settings})
    )
    if frequencies is None:
        return dataset
    return dataset.assign_coords(frequency=("frequency", list(frequencies), {"units": "Hz"}))
