"""`verify` and `gc` on the stores of real runs."""

import shutil
import threading
from pathlib import Path

import pytest

from asc_pipeline import AscError, Store, load_model, promote
from asc_pipeline.storage.garbage_collection import collect_garbage
from asc_pipeline.storage.leases import acquire_lease
from asc_pipeline.storage.verification import verify_store
from tests.file_corruption import flip_bit, truncate_file
from tests.scenes import get_computed_counts, write_class_directories

CORRUPTIBLE_PATTERNS = [
    "tables/*/packs/*/values/c.*",
    "tables/*/records/*.json",
    "artifacts/pca/*.safetensors",
    "artifacts/weights/*.safetensors",
    "artifacts/svm/*.json",
    "memos/hashes/records/*.json",
    "results/*/report.html",
    "runs/*/*.json",
]


@pytest.fixture(autouse=True)
def disable_settling_delay(monkeypatch):
    monkeypatch.setattr("asc_pipeline.extraction.hashing.SETTLING_SECONDS", -1)


@pytest.mark.parametrize("corrupt_file", [flip_bit, truncate_file])
def test_verify_finds_corruption_and_run_recomputes_after_repair(
    run, data_directory, store, corrupt_file
):
    expected = run(data_directory).scores
    for pattern in CORRUPTIBLE_PATTERNS:
        assert verify_store(Store(store)).damaged == []
        for path in sorted(Path(store).glob(pattern)):
            corrupt_file(path)
        assert verify_store(Store(store)).damaged, pattern
        assert verify_store(Store(store), repair=True).repaired
        assert verify_store(Store(store)).damaged == []
        assert run(data_directory).scores.confusion == expected.confusion
        assert load_model("test", store=store).predict(data_directory / "low")[0].label == "low"


@pytest.mark.parametrize("corrupt_file", [flip_bit, truncate_file, Path.unlink])
def test_run_recomputes_corrupt_cached_results(run, data_directory, store, corrupt_file):
    expected = run(data_directory)
    for pattern in CORRUPTIBLE_PATTERNS[:5]:
        for path in sorted(Path(store).glob(pattern)):
            corrupt_file(path)
    repaired_result = run(data_directory, overrides={"svm.c": 10.001})
    assert repaired_result.scores.log_loss == pytest.approx(expected.scores.log_loss, rel=0.01)
    assert load_model("test", store=store).predict(data_directory / "low")[0].label == "low"


def test_repair_of_corrupt_report_keeps_model(run, data_directory, store):
    flip_bit(Path(run(data_directory).report))
    verify_store(Store(store), repair=True)
    assert load_model("test@1", store=store).classes == ["high", "low", "middle"]


def test_repair_never_puts_an_older_model_in_production(run, data_directory, store):
    for c in (1, 2):
        promote(run(data_directory, overrides={"svm.c": c}).run, "production", store=store)
    truncate_file(Path(store, "aliases/production/2.json"))
    verify_store(Store(store), repair=True)
    with pytest.raises(AscError, match="Promote a run to it again"):
        load_model("production", store=store)


def test_gc_frees_only_what_no_kept_run_needs(run, data_directory, store, tmp_path):
    run(data_directory)
    promote("test", "production", store=store)
    run(write_class_directories(tmp_path / "second", seed=2))
    third = write_class_directories(tmp_path / "third", seed=3)
    run(third)
    run(third, folds=[1])
    user_files = [
        Path(store, name) for name in ("notes.txt", "tables/mine.json", "results/a/report.html")
    ]
    for path in user_files:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    before = set(Path(store).rglob("*"))
    planned = collect_garbage(Store(store), keep=1, grace_days=0, dry_run=True)
    assert set(Path(store).rglob("*")) == before
    assert collect_garbage(Store(store), keep=1, grace_days=0) == planned.model_copy(
        update={"dry_run": False}
    )
    assert planned.runs == ["test@2"] and planned.bytes > 100_000
    assert all(path.exists() for path in user_files)
    assert verify_store(Store(store)).damaged == []
    assert get_computed_counts(run(data_directory)) == get_computed_counts(run(third)) == {}
    assert get_computed_counts(run(tmp_path / "second"))["patches"] == 18


def test_gc_retains_unreferenced_items_during_grace_period(run, data_directory, store):
    run(data_directory)
    shutil.rmtree(Path(store, "runs"))
    assert collect_garbage(Store(store)).objects == 0
    collect_garbage(Store(store), grace_days=0)
    assert [path.name for path in Path(store).rglob("*") if path.is_file()] == ["asc-store.json"]


def test_gc_and_run_leases_are_mutually_exclusive(run, data_directory, store):
    run(data_directory)
    with acquire_lease(store, "run"), pytest.raises(AscError, match="in use"):
        collect_garbage(Store(store))
    waited, entered = threading.Event(), threading.Event()

    def acquire_run_lease():
        with acquire_lease(store, "run", lambda message: waited.set()):
            entered.set()

    with acquire_lease(store, "gc"):
        threading.Thread(target=acquire_run_lease).start()
        assert waited.wait(30) and not entered.is_set()
    assert entered.wait(30)
