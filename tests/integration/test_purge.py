"""Purging a store with a model, an alias, an embedded archive and a batch directory."""

import itertools
import os
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet
import pytest
import soundfile
import xarray
import yaml

from asc_pipeline import InputError, Store, embed, load_model, predict_batch
from asc_pipeline.analysis.erasure.shard_erasure import list_tables
from asc_pipeline.api.erasure import purge_audio
from asc_pipeline.errors import AscError
from asc_pipeline.experiments.pipeline import run_in_process
from asc_pipeline.experiments.request import RunRequest
from asc_pipeline.schemas.keys import digest_bytes
from asc_pipeline.storage.filesystem import cache, objects
from asc_pipeline.storage.garbage_collection import collect_garbage
from asc_pipeline.storage.leases import acquire_lease
from asc_pipeline.storage.manifests import read_manifest
from asc_pipeline.storage.reader import FeatureReader
from asc_pipeline.storage.verification import verify_store
from tests.byte_search import find_traces
from tests.scenes import write_class_directories, write_recipe, write_tone

TARGET = "data/high/0-0 private.wav"  # It sorts first, so the report shows it as an example.
COPIES = ("archive/duplicate.wav", "archive/converted.flac")
OPTIONS = {"store": "store", "progress": False}


@pytest.fixture(scope="module")
def recipe(frozen_recipe):
    """The frozen recipe with one branch, which halves the number of tables."""
    tree = yaml.safe_load(Path(frozen_recipe).read_text())
    tree |= {section: {"mel": tree[section]["mel"]} for section in ("spectrograms", "branches")}
    return write_recipe(Path(frozen_recipe).with_name("one-branch.yaml"), tree)


def train_model(recipe):
    parameters = {"data": "data", "recipe": recipe, "name": "site", "workers": 1, **OPTIONS}
    return run_in_process(RunRequest.from_parameters(parameters))


@pytest.fixture(scope="module")
def original(tmp_path_factory, recipe):
    root = tmp_path_factory.mktemp("purge") / "work"
    write_class_directories(root / "data", 4)
    (root / "data/high/0-0.wav").rename(root / TARGET)
    (root / "data/low/corrupt.wav").write_bytes(b"RIFF and nothing else")
    for seed in range(2):
        write_tone(root / f"archive/other-{seed}.wav", "low", 100 + seed)
    shutil.copy(root / TARGET, root / COPIES[0])
    soundfile.write(root / COPIES[1], *soundfile.read(root / TARGET))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        patch.setattr("asc_pipeline.extraction.hashing.SETTLING_SECONDS", -1)
        result = train_model(recipe)
        store = Store("store")
        store.runs.add_promotion(store.runs.resolve_with_model("site"), "production", 1)
        predict_batch("site", "archive", "batch", workers=1, **OPTIONS)
        embed("archive", model="site", name="archive", workers=1, **OPTIONS)
    shutil.copytree(root, root.with_name("backup"))
    hashes = {digest_bytes((root / path).read_bytes()) for path in (TARGET, *COPIES)}
    names = [Path(path).name for path in (TARGET, *COPIES)]
    return SimpleNamespace(root=root, hashes=hashes, traces=[*hashes, *names], model=result.model)


def restore_files(original):
    os.chdir(original.root.parent)
    shutil.rmtree(original.root)
    shutil.copytree(original.root.with_name("backup"), original.root)
    os.chdir(original.root)


@pytest.fixture
def project(original, monkeypatch):
    monkeypatch.chdir(original.root.parent)
    restore_files(original)
    return original


def read_feature_rows(store_url="store"):
    return {
        (table.url, key): FeatureReader([location]).read(np.arange(location.patch_count)).tobytes()
        for table in list_tables(Store(store_url))
        for key, location in table.locations.items()
    }


def read_table_rows():
    paths = sorted([*Path("store").rglob("*.parquet"), *Path("batch").glob("*.parquet")])
    return [row for path in paths for row in pyarrow.parquet.read_table(path).to_pylist()]


def read_files(directory="."):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def test_purge_removes_every_trace_and_keeps_other_rows(project):
    features, rows, audio = read_feature_rows(), read_table_rows(), read_files("data")
    assert {trace for _, trace in find_traces(["store", "batch"], project.traces)} == {
        *project.traces
    }
    result = purge_audio(TARGET, yes=True, **OPTIONS)
    assert find_traces(["store", "batch"], project.traces) == []
    expected_features = {key: row for key, row in features.items() if key[1] not in project.hashes}
    assert read_feature_rows() == expected_features
    assert result.feature_row_count == len(features) - len(expected_features)
    assert read_table_rows() == [
        row for row in rows if (row.get("key") or row["content"]) not in project.hashes
    ]
    shard_bytes = b"".join(read_files("store/tables").values())
    patches = [row for key, row in features.items() if key[1] in project.hashes and len(row) > 99]
    assert not any(row[:64] in shard_bytes for row in patches)
    assert verify_store(Store("store")).damaged == []
    assert read_files("data") == audio


def test_dry_run_reports_and_changes_nothing(project):
    files = read_files()
    result = purge_audio(TARGET, **OPTIONS)
    assert read_files() == files
    expected_urls = sorted(str(project.root / path) for path in (TARGET, *COPIES))
    assert result.recordings == result.remaining_files == expected_urls
    assert result.affected_runs == ["site@1", "archive@1"]
    assert [(model.run, model.aliases) for model in result.trained_models] == [
        ("site@1", ["production"])
    ]
    assert result.batch_row_counts == {str(project.root / "batch"): 1}
    assert [note.code for note in result.notes] == ["trained-on-purged-audio", "audio-still-exists"]


def test_model_keeps_its_alias_directory_and_predictions(project):
    expected = load_model("production", store="store").predict("archive/other-0.wav", workers=1)
    purge_audio(TARGET, yes=True, **OPTIONS)
    for reference in ("production", project.model):
        actual = load_model(reference, store="store").predict("archive/other-0.wav", workers=1)
        assert actual[0].probabilities == expected[0].probabilities


def test_report_loses_only_the_figures_of_the_recording(project):
    (report_path,) = Path("store").rglob("report.html")
    figures = report_path.read_text().split("<figure")[1:]
    purge_audio(TARGET, yes=True, **OPTIONS)
    retained_count = sum("private" not in figure for figure in figures)
    assert 0 < report_path.read_text().count("<figure") == retained_count < len(figures)


def test_replacement_shard_opens_in_xarray_and_serves_earlier_readers(project):
    patches = Store("store").patches("site", "mel")
    expected = Store("store").patches("site", "mel").to_numpy()[-1]
    table_key = Store("store").runs.resolve_with_model("site").tables["patches/mel"]
    shards_directory = Path("store/tables", table_key, "packs")
    old_shard = xarray.open_zarr(next(shards_directory.iterdir())).load()
    purge_audio(TARGET, yes=True, **OPTIONS)
    np.testing.assert_array_equal(patches[-1], expected)
    new_shard = xarray.open_zarr(next(shards_directory.iterdir()))
    assert new_shard.attrs == old_shard.attrs
    np.testing.assert_array_equal(new_shard.frequency, old_shard.frequency)


def test_later_jobs_recompute_no_audio(project, recipe):
    for path in (TARGET, *COPIES):
        Path(path).unlink()
    assert purge_audio(TARGET, yes=True, **OPTIONS).remaining_files == []
    result = train_model(recipe)
    assert (result.work["patches"].computed, result.work["embed"].computed) == (0, 0)
    assert predict_batch("site@1", "archive", "batch", workers=1, **OPTIONS).labelled == 0
    assert find_traces(["store", "batch"], project.traces) == []


def test_deleted_file_is_found_in_shards_after_gc(project, recipe):
    content_hash = digest_bytes(Path("data/low/0-1.wav").read_bytes())
    Path("data/low/0-1.wav").unlink()
    shutil.rmtree("store/aliases")
    shutil.rmtree("batch")
    train_model(recipe)
    assert collect_garbage(Store("store"), keep=1, grace_days=0).runs == ["site@1"]
    assert str(project.root / "data/low/0-1.wav") in purge_audio("data/low", **OPTIONS).recordings
    assert purge_audio("data/low/0-1.wav", yes=True, **OPTIONS).feature_row_count
    assert find_traces(["store"], [content_hash, "low/0-1.wav"]) == []


def test_skipped_file_loses_its_name_and_decoding_error(project):
    traces = ["corrupt.wav", digest_bytes(Path("data/low/corrupt.wav").read_bytes())]
    result = purge_audio("data/low/corrupt.wav", yes=True, **OPTIONS)
    assert (result.affected_runs, result.trained_models) == (["site@1"], [])
    assert find_traces(["store"], traces) == []


def test_deleted_directory_selects_only_its_recordings(project):
    shutil.rmtree("data/low")
    purge_audio("data/low", yes=True, **OPTIONS)
    store = Store("store")
    labels = read_manifest(store.url, store.runs.resolve_with_model("site"))["label"]
    assert "low" not in labels
    assert labels.count("high") == 4


def test_unmatched_file_with_the_same_stem_is_reported(project):
    write_tone(Path("archive/other-0.flac"), "high", 200)
    result = purge_audio("archive/other-0.flac", **OPTIONS)
    assert result.notes[-1].values == {"files": [str(project.root / "archive/other-0.wav")]}


def test_view_of_a_run_without_clips_raises_input_error(project):
    purge_audio("archive", yes=True, **OPTIONS)
    with pytest.raises(InputError):
        Store("store").vectors("archive")


class SimulatedKill(BaseException):
    pass


def test_killed_purge_leaves_a_valid_store_and_resumes(project, monkeypatch):
    """Kill each attempt after twice as many writes as the previous one, until one finishes."""
    features = {
        key: row for key, row in read_feature_rows().items() if key[1] not in project.hashes
    }
    for path in (TARGET, *COPIES):
        Path(path).unlink()
    for attempt in itertools.count():
        write_counter = itertools.count()

        def check_write(url, counter=write_counter, max_count=3 * 2**attempt):
            if "leases/" not in url and next(counter) >= max_count:
                raise SimulatedKill

        monkeypatch.setattr(objects, "check_write", check_write)
        try:
            result = purge_audio(TARGET, yes=True, **OPTIONS)
            break
        except SimulatedKill:
            assert load_model("production", store="store").run == "site@1"
    assert attempt > 3
    assert result.affected_runs == ["site@1", "archive@1"]
    assert find_traces(["store", "batch"], project.traces) == []
    assert read_feature_rows() == features
    assert verify_store(Store("store")).damaged == []
    assert len(list(Path("store/results").iterdir())) == 2
    assert Path(project.model, "model.json").exists()


def test_purge_waits_for_a_running_job_without_blocking_its_batch(project):
    purge = threading.Thread(target=purge_audio, args=[TARGET], kwargs={"yes": True, **OPTIONS})
    with acquire_lease(str(project.root / "store"), "run"):
        purge.start()
        purge.join(0.3)
        with acquire_lease(str(project.root / "batch"), "batch"):
            assert purge.is_alive()
            assert not Path("store/purges").exists()
    purge.join()
    assert find_traces(["store", "batch"], project.traces) == []


@pytest.mark.parametrize(
    ("audio", "batch"),
    [([TARGET, "elsewhere/0-1.wav"], ()), ([], ()), ("", ()), (TARGET, "archive")],
)
def test_invalid_input_erases_nothing(project, audio, batch):
    files = read_files()
    with pytest.raises(InputError):
        purge_audio(audio, yes=True, batch=batch, **OPTIONS)
    assert read_files() == files


def test_corrupt_run_file_stops_the_purge(project):
    next(Path("store").rglob("report.html")).write_text("corrupt")
    files = read_files()
    with pytest.raises(AscError, match=r"report\.html"):
        purge_audio(TARGET, yes=True, **OPTIONS)
    assert read_files() == files


def test_purge_on_s3_clears_a_named_batch_and_the_local_cache(
    project, upload, monkeypatch, tmp_path
):
    monkeypatch.setenv("ASC_CACHE", str(tmp_path))
    shutil.rmtree("store/batches")
    patch_table_key = Store("store").runs.resolve_with_model("site").tables["patches/mel"]
    for table_directory in Path("store/tables").iterdir():  # One table saves most requests.
        if table_directory.name != patch_table_key:
            shutil.rmtree(table_directory)
    store_url, batch_url, audio_url = (
        upload(project.root / name, name) for name in ("store", "batch", "archive")
    )
    features = read_feature_rows(store_url)  # Caches the shards.
    with cache.open_local_copy(objects.stat_file(f"{audio_url}/duplicate.wav")):
        pass
    purge_audio(
        f"{audio_url}/duplicate.wav", yes=True, batch=batch_url, store=store_url, progress=False
    )
    assert find_traces([store_url, batch_url], project.traces) == []
    cached_bytes = b"".join(read_files(tmp_path).values())
    assert Path(TARGET).read_bytes() not in cached_bytes
    patches = [row for key, row in features.items() if key[1] in project.hashes and len(row) > 99]
    assert not any(row[:64] in cached_bytes for row in patches)
    assert verify_store(Store(store_url)).damaged == []
