"""`promote` from an exported directory."""

import shutil
from pathlib import Path

import pytest

from asc_pipeline import InputError, RefusedError, Store, export, load_model, promote
from asc_pipeline.experiments.reporting.run_table import list_runs
from asc_pipeline.storage.garbage_collection import collect_garbage
from asc_pipeline.storage.verification import verify_store
from tests.scenes import SAMPLE_RATE, generate_tone, write_class_directories


@pytest.fixture
def export_directory(model, tmp_path):
    export(model, tmp_path / "export")
    return tmp_path / "export"


def predict_tone(model):
    return model.predict(generate_tone("low", 100), sample_rate=SAMPLE_RATE).predictions


def list_references(store):
    return [row["run"] for row in list_runs(Store(store), "", pytest.fail)]


def test_imported_model_predicts_as_export_after_gc(export_directory, store):
    expected_predictions = predict_tone(load_model(export_directory))
    assert promote(export_directory, "production", store=store).run == "imported-test@1"
    shutil.rmtree(export_directory)
    assert collect_garbage(Store(store), keep=1, grace_days=0).objects == 0
    assert verify_store(Store(store)).damaged == []
    imported_model = load_model("production", store=store)
    assert imported_model.run == "imported-test@1"
    assert predict_tone(imported_model) == expected_predictions


def test_gc_keeps_weights_that_expired_import_shares(export_directory, load_shared_model, store):
    promote(export_directory, "production", store=store)
    retrained_model = load_shared_model(retrained=True)
    export(retrained_model, export_directory)
    promote(export_directory, "production", store=store)
    assert collect_garbage(Store(store), keep=1, grace_days=0).runs == ["imported-test@1"]
    assert predict_tone(load_model("production", store=store)) == predict_tone(retrained_model)


def test_repeated_import_reuses_run(export_directory, store):
    for alias in ("staging", "production"):
        promote(export_directory, alias, store=store)
    assert list_references(store) == ["imported-test@1"]


def test_repeated_import_restores_corrupt_model(export_directory, model, store):
    promote(export_directory, "production", store=store)
    next(Path(store).glob("artifacts/*/*")).write_bytes(b"corrupt")
    assert verify_store(Store(store), repair=True).damaged
    promote(export_directory, "production", store=store)
    assert predict_tone(load_model("production", store=store)) == predict_tone(model)


def test_invalid_export_creates_no_store(export_directory, store, tmp_path):
    next(export_directory.glob("*.safetensors")).write_bytes(b"corrupt")
    for directory, expected_cause in [(export_directory, "checksum"), (tmp_path, "model.json")]:
        with pytest.raises(InputError, match=expected_cause):
            promote(directory, "production", store=store)
    assert not Path(store).exists()


def test_if_no_worse_compares_export_with_run_of_same_name(export_directory, run, store, tmp_path):
    # This store's own test@1 has two classes swapped, so it scores 1/3 where the export scores 1.
    swapped_directory = write_class_directories(tmp_path / "swapped", seed=1)
    for old_name, new_name in [("low", "unused"), ("high", "low"), ("unused", "high")]:
        (swapped_directory / old_name).rename(swapped_directory / new_name)
    run(swapped_directory)
    promote("test@1", "production", store=store)
    options = {"store": store, "min_clips": 6, "progress": False}

    with pytest.raises(RefusedError, match="--min-clips"):  # The baseline's training clips
        promote(export_directory, "production", if_no_worse=swapped_directory, **options)
    assert list_references(store) == ["test@1"]

    check_directory = write_class_directories(tmp_path / "check", per_class=2, seed=2)
    result = promote(export_directory, "production", if_no_worse=check_directory, **options)
    assert {entry.run: entry.accuracy for entry in result.evaluations} == pytest.approx(
        {"imported-test@1": 1, "test@1": 1 / 3}
    )
    assert load_model("test", store=store).run == "test@1"

    export("test@1", tmp_path / "worse", store=store)
    with pytest.raises(RefusedError, match="accuracy"):
        promote(tmp_path / "worse", "production", if_no_worse=check_directory, **options)
    assert list_references(store) == ["test@1", "imported-test@1"]
