"""`asc features --out X.zarr`, read back with plain xarray."""

import numpy as np
import pytest
import xarray

from asc_pipeline import InputError, Store, features
from asc_pipeline.storage.reader import FeatureReader


@pytest.fixture
def export_patches(run, data_directory, frozen_recipe, store):
    return lambda output_url: features(
        data_directory, recipe=frozen_recipe, store=store, name="a", out=output_url, progress=False
    )


@pytest.mark.parametrize("root_fixture", ["tmp_path", "bucket"])
def test_export_zarr_writes_labelled_group_per_spectrogram(
    export_patches, data_directory, store, root_fixture, request
):
    output_url = f"{request.getfixturevalue(root_fixture)}/city.zarr"
    export_patches(output_url)
    (data_directory / "low/0-0.wav").unlink()
    export_patches(output_url)

    exported = xarray.open_zarr(output_url, group="stft")
    stored_patches = Store(store).patches("a", "stft")
    assert exported["values"].shape == (34, 1, 48, 48)
    assert np.array_equal(exported["values"], stored_patches)
    for coordinate in ("path", "label", "start"):
        assert list(exported[coordinate].values) == list(stored_patches[coordinate].values)
    low_patches = exported["values"][exported["label"].values == "low"]
    low_spectrum = low_patches.mean(["patch", "channel", "time"])
    assert float(low_spectrum.idxmax("frequency")) == pytest.approx(400, abs=60)
    assert exported.attrs["asc_pipeline"]["spectrogram"]["window"] == 128


def test_export_zarr_over_foreign_store_raises(export_patches, tmp_path):
    xarray.Dataset({"custom": ("x", [1])}).to_zarr(tmp_path / "foreign.zarr", consolidated=False)
    with pytest.raises(InputError, match=r"foreign\.zarr exists.*--out"):
        export_patches(tmp_path / "foreign.zarr")


def test_export_zarr_over_extended_group_raises(export_patches, tmp_path):
    export_patches(tmp_path / "a.zarr")
    (tmp_path / "a.zarr/mel/custom").mkdir()
    with pytest.raises(InputError, match=r"mel contains custom.*--out"):
        export_patches(tmp_path / "a.zarr")


def test_export_zarr_after_failure_leaves_group_unopenable(export_patches, tmp_path, monkeypatch):
    export_patches(tmp_path / "a.zarr")
    monkeypatch.setattr(FeatureReader, "read", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        export_patches(tmp_path / "a.zarr")
    with pytest.raises((FileNotFoundError, KeyError)):
        xarray.open_zarr(tmp_path / "a.zarr", group="mel", consolidated=False)
