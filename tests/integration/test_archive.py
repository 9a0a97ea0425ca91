"""Embed an archive once, then relabel, search and summarise it from the store."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas
import pytest
import xarray
from aiobotocore.client import AioBaseClient

import asc_pipeline
from asc_pipeline import InputError, Store, evaluate, load_model, predict_batch, summary
from asc_pipeline.audio.decoding import decoder
from asc_pipeline.storage import compaction
from asc_pipeline.storage.garbage_collection import collect_garbage
from asc_pipeline.storage.verification import verify_store
from tests.archives import write_recording
from tests.scenes import (
    BAND_OVERRIDES,
    get_computed_counts,
    write_class_directories,
    write_tone,
)


@pytest.fixture
def archive(tmp_path):
    write_recording(
        tmp_path / "archive/north/20260501_065958.WAV", ["low"] * 3 + ["high"] * 3 + ["low"] * 2
    )
    write_recording(
        tmp_path / "archive/south/S4A_20260502_060000.wav", ["middle"] * 5 + ["high", None, None], 1
    )
    return tmp_path / "archive"


@pytest.fixture
def options(frozen_recipe, store):
    return {
        "recipe": frozen_recipe,
        "overrides": BAND_OVERRIDES,
        "store": store,
        "progress": False,
        "workers": 1,
    }


@pytest.fixture
def model(run, data_directory):
    return load_model(run(data_directory, overrides=BAND_OVERRIDES | {"flags.unfamiliar": 0}).model)


def test_embed_is_incremental_and_keeps_no_patches(archive, options, store, tmp_path):
    embed = partial(asc_pipeline.embed, archive, name="reserve", **options)
    assert get_computed_counts(embed()) == {"embed": 4} and embed().run == "reserve@1"
    write_tone(archive / "north/new.wav", "low", 5)
    assert get_computed_counts(embed(out=tmp_path / "x.zarr")) == {"embed": 2}
    assert not list(Path(store).rglob("c.0.0.0.0"))
    vectors = Store(store).vectors("reserve")
    assert vectors.shape == (17, 2 * 6 * 64) and vectors["start"].values[:3].tolist() == [0, 1, 2]
    exported = xarray.open_zarr(tmp_path / "x.zarr", group="mel")["values"]
    first_patches = exported[
        (exported["start"] < 1).values & (exported["path"] == vectors["path"][0].item()).values
    ]
    assert np.allclose(first_patches.mean("patch"), vectors[0, : 6 * 64], atol=1e-4)
    (usage,) = collect_garbage(Store(store), keep=1, grace_days=0).archives
    assert (usage.name, round(3600 * usage.hours)) == ("reserve@2", 17)
    assert get_computed_counts(embed()) == {}


def test_predict_batch_after_retraining_decodes_no_audio(
    model, run, data_directory, archive, store, tmp_path, monkeypatch
):
    predict = partial(
        predict_batch, audio=archive, out=tmp_path / "out", timeline=True, progress=False
    )
    predict(model)
    test_directory = write_class_directories(tmp_path / "check", 2, seed=1)
    retrained = load_model(run(data_directory, overrides=BAND_OVERRIDES | {"svm.c": 1}).model)
    asc_pipeline.embed(test_directory, model=retrained, progress=False)
    collect_garbage(Store(store), keep=1, grace_days=0)
    assert load_model("test@1", store=store).run == "test@1"  # The output directory refers to it.
    expected = [entry.confidence for entry in retrained.predict(archive, timeline=True)]
    with monkeypatch.context() as patch:
        patch.setattr(decoder, "open_recording", None)
        assert predict(retrained, relabel=True).labelled == 2
        assert len(retrained.predict(test_directory)) == 6
    assert pandas.read_parquet(tmp_path / "out")["confidence"].tolist() == pytest.approx(expected)
    assert evaluate(retrained, test_directory, progress=False).accuracy == 1
    shutil.rmtree(tmp_path / "out")
    assert collect_garbage(Store(store), keep=1, grace_days=0).runs == ["test@1"]


@pytest.fixture
def search(archive, options):
    return partial(asc_pipeline.search, archive, **options)


@pytest.fixture
def example_path(tmp_path):
    return write_tone(tmp_path / "example.wav", "high", 5)


def test_search_merges_neighbouring_segments(search, example_path):
    matches = search(like=example_path, top=2).matches
    time_ranges = [(Path(match.path).parent.name, match.start, match.end) for match in matches]
    assert sorted(time_ranges) == [("north", 3, 6), ("south", 5, 6)]


def test_search_ranks_counter_example_below_time_range_example(search, archive, example_path):
    time_range_example = f"{archive}/south/S4A_20260502_060000.wav@1-2"
    best_match = search(like=[time_range_example, example_path], unlike=example_path).matches[0]
    assert (best_match.start, best_match.end) == (0, 5)


def test_search_with_device_augmentation_finds_example(search, example_path):
    overrides = BAND_OVERRIDES | {"robustness.copies": 3}
    assert search(like=example_path, top=2, overrides=overrides).matches[0].start in (3, 5)


def test_search_rejects_time_range_past_end_of_example(search, example_path):
    with pytest.raises(InputError, match="runs past"):
        search(like=f"{example_path}@3-4")


def test_summary_reports_recorded_and_flagged_time(model, archive, tmp_path):
    output_directory = tmp_path / "out"
    predict_batch(model, archive, output_directory, timeline=True, clock_zone="UTC", progress=False)
    rows = summary(output_directory, by="site,hour").rows
    assert [
        [row[name] for name in ("site", "hour", "label", "flag", "seconds", "recorded")]
        for row in rows
    ] == [
        ["north", 6, "low", None, 2, 2],
        ["north", 7, "high", None, 3, 6],
        ["north", 7, "low", None, 3, 6],
        ["south", 6, "high", None, 1, 8],
        ["south", 6, "middle", None, 5, 8],
        ["south", 6, None, "silent", 2, 8],
    ]
    local_rows = summary(output_directory, by="weekday,hour", timezone="America/Los_Angeles").rows
    assert {(row["weekday"], row["hour"]) for row in local_rows} == {
        ("Thursday", 23),
        ("Friday", 0),
        ("Friday", 23),
    }
    with pytest.raises(InputError, match="'habitat'"):
        summary(output_directory, by="habitat")


def test_predict_batch_compacts_shards_and_parts_while_reader_is_open(
    model, store, tmp_path, monkeypatch
):
    monkeypatch.setattr(compaction, "MAX_SMALL_SHARD_COUNT", 4)
    early_vectors = Store(store).vectors("test")
    expected, output_directory = early_vectors.values, tmp_path / "out"
    for night in range(6):
        write_tone(tmp_path / f"incoming/{night}.wav", "low", [9, night])
        assert (
            predict_batch(model, tmp_path / "incoming", output_directory, progress=False).labelled
            == 1
        )
    assert len(Store(store).get_table(model.embedders["mel"].key).list_shards()) < 5
    assert (
        len(list(output_directory.glob("part*"))) < 4
        and len(pandas.read_parquet(output_directory)) == 6
    )
    assert (
        early_vectors.values == expected
    ).all()  # Its shards have been merged since it listed them.
    assert verify_store(Store(store)).damaged == []


def test_embed_and_search_work_on_s3(archive, options, bucket, upload, tmp_path):
    audio, options = upload(archive), options | {"store": f"{bucket}/store"}
    assert get_computed_counts(asc_pipeline.embed(audio, **options)) == {"embed": 4}
    result = asc_pipeline.search(audio, like=write_tone(tmp_path / "a.wav", "middle", 5), **options)
    assert result.matches[0].path == f"{audio}/south/S4A_20260502_060000.wav"


def test_predict_batch_on_s3_requests_no_unchanged_recording(
    model, bucket, upload, tmp_path, monkeypatch
):
    audio = upload(write_class_directories(tmp_path / "done", 10, seed=8))
    predict = partial(predict_batch, model, audio, out=f"{bucket}/labels", progress=False)
    assert predict().labelled == 30
    upload(write_class_directories(tmp_path / "new", 1, seed=9))
    requested_keys, make_api_call = [], AioBaseClient._make_api_call

    def record_request(client, operation, parameters):
        requested_keys.append(parameters.get("Key", operation))
        return make_api_call(client, operation, parameters)

    monkeypatch.setattr(AioBaseClient, "_make_api_call", record_request)
    assert predict().labelled == 3
    assert {Path(key).name for key in requested_keys if key.startswith("audio/")} == {"9-0.wav"}
    assert len(requested_keys) < 30


def test_renamed_batch_directory_keeps_features_and_accepts_later_clock_zone(
    model, archive, store, tmp_path
):
    predict_batch(model, archive, tmp_path / "out", timeline=True, progress=False)
    output_directory = (tmp_path / "out").rename(tmp_path / "renamed")
    predict_batch(model, archive, output_directory, timeline=True, progress=False)
    assert [usage.name for usage in collect_garbage(Store(store)).archives] == [
        str(output_directory)
    ]
    rows = summary(output_directory, by="hour", timezone="UTC", clock_zone="Europe/Paris").rows
    assert {row["hour"] for row in rows} == {4, 5}
