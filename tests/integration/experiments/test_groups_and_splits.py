"""Inferred groups, test folds and fixed splits, as the store's views give them."""

import shutil

import numpy as np
import soundfile
import xarray

import asc_pipeline
from asc_pipeline import Store
from asc_pipeline.storage import manifests
from tests import scenes


def write_recording(directory, recording):
    """Write three 3 s clips that share a random background spectrum, under neutral names."""
    generator, sample_count = np.random.default_rng(recording), 3 * scenes.SAMPLE_RATE
    gains = 10 ** generator.normal(0, 0.4, 40)
    response = np.interp(np.arange(sample_count // 2 + 1), np.geomspace(30, 12000, 40), gains)
    (directory := directory / "ab"[recording % 2]).mkdir(parents=True, exist_ok=True)
    for part in range(3):
        samples = np.fft.irfft(np.fft.rfft(generator.normal(0, 0.02, sample_count)) * response)
        soundfile.write(directory / f"{3 * recording + part}.wav", samples, scenes.SAMPLE_RATE)


def get_values_by_path(view, coordinate):
    return dict(zip(view["path"].values, view[coordinate].values, strict=True))


def test_run_infers_same_audio_groups_incrementally_and_fresh(run, store, tmp_path):
    directory, fresh_store = tmp_path / "data", tmp_path / "fresh"
    for recording in range(8):
        write_recording(directory, recording)
        if recording == 6:
            run(directory)
    result = run(directory)
    assert run(directory, store=fresh_store).accuracy == result.accuracy
    assert any("matching background sound" in note for note in result.notes)
    predictions = Store(store).predictions("test")
    recordings = predictions["path"].str.extract(r"(\d+)")[0].astype(int) // 3
    assert predictions["group"].nunique() == 8
    assert set(predictions.groupby(recordings)["fold"].nunique()) == {1}
    columns = ["path", "group", "fold"]
    assert Store(fresh_store).predictions("test")[columns].equals(predictions[columns])
    assert run(directory, group_by="file").grouping.endswith("grouped by file")


def test_store_views_give_test_fold_of_each_clip(run, data_directory, store):
    run(data_directory)
    opened_store = Store(store)
    expected = dict(opened_store.predictions("test")[["path", "fold"]].values)
    views = (
        opened_store.patches("test", "mel"),
        opened_store.embeddings("test", "mel"),
        opened_store.vectors("test"),
    )
    for view in views:
        assert get_values_by_path(view, "fold") == expected
        assert set(view["split"].values) == {"train"}


def test_split_is_exported_and_recovered_from_old_manifest(
    run, data_directory, store, tmp_path, monkeypatch
):
    root = tmp_path / "split"
    shutil.copytree(data_directory, root / "train")
    scenes.write_class_directories(root / "test", per_class=2, seed=1)
    run(root)
    view = Store(store).patches("test", "mel")
    expected = {path: path.partition("/")[0] for path in view["path"].values}
    assert get_values_by_path(view, "split") == expected

    output = tmp_path / "features.zarr"
    asc_pipeline.features(root, out=output, **run.keywords | {"name": "features"})
    assert get_values_by_path(xarray.open_zarr(output, group="mel"), "split") == expected

    read_manifest = manifests.read_manifest

    def read_old_manifest(*arguments):
        columns = read_manifest(*arguments)
        return {name: columns[name] for name in columns.keys() - {"split", "fold"}}

    monkeypatch.setattr(manifests, "read_manifest", read_old_manifest)
    assert Store(store).patches("test", "mel").coords.equals(view.coords)


def test_vectors_of_archive_match_events_run(run, store, tmp_path):
    directory = scenes.write_annotated_dataset(tmp_path / "data", count=4, seconds=4)
    run(directory, overrides={"detection.step": 0.1})
    asc_pipeline.embed(
        directory, model="test", name="archive", store=store, progress=False, workers=1
    )
    np.testing.assert_allclose(Store(store).vectors("archive"), Store(store).vectors("test"))
