"""A record is absent, corrupt or of a newer format, and the three are never confused."""

import json
from pathlib import Path

import pytest

from asc_pipeline import AscError, Store, load_model, promote
from asc_pipeline.errors import CorruptDataError, NewerFormatError
from asc_pipeline.schemas.keys import digest_bytes
from asc_pipeline.storage.garbage_collection import collect_garbage
from asc_pipeline.storage.verification import verify_store
from tests.file_corruption import flip_bit


def write_newer_record(path):
    """Give the record values that this release cannot interpret, with a valid checksum."""
    body = json.dumps(
        json.loads(path.read_bytes())["record"]
        | dict.fromkeys(("scope", "created", "shape", "blob"), "novel")
    )
    path.write_text(f'{{"checksum":"{digest_bytes(body.encode())}","record":{body}}}')


def read_all_files(store):
    return {path: path.read_bytes() for path in Path(store).rglob("*") if path.is_file()}


@pytest.fixture
def record(run, data_directory, store):
    """Return the path of the record of test@2, which is promoted to `production`."""
    run(data_directory)
    promote(run(data_directory, overrides={"svm.c": 1}).run, "production", store=store)
    return Path(store, "runs/test/2.json")


@pytest.mark.parametrize(
    ("corrupt_file", "error"),
    [(flip_bit, CorruptDataError), (write_newer_record, NewerFormatError)],
)
def test_load_model_with_unreadable_record_never_uses_older_run(record, store, corrupt_file, error):
    corrupt_file(record)
    for name in ("test", "test@2", "production"):
        with pytest.raises(error, match="runs/test/2.json"):
            load_model(name, store=store)
    with pytest.raises(error):
        promote("test", "other", store=store)
    assert load_model("test@1", store=store).run == "test@1"
    assert [problem.path for problem in verify_store(Store(store)).damaged] == [str(record)]


@pytest.mark.parametrize("corrupt_file", [flip_bit, write_newer_record])
def test_gc_removes_nothing_while_any_record_is_unreadable(record, store, corrupt_file):
    for pattern in ("runs/*/2.json", "aliases/*/*", "tables/*/records/*", "artifacts/svm/*.json"):
        path = min(Path(store).glob(pattern))
        original_bytes = path.read_bytes()
        corrupt_file(path)
        before = read_all_files(store)
        with pytest.raises(AscError, match=f"Nothing was removed.*{path.name}"):
            collect_garbage(Store(store), keep=1, grace_days=0)
        assert read_all_files(store) == before
        path.write_bytes(original_bytes)


def test_repair_does_not_modify_newer_record(record, store):
    write_newer_record(record)
    before = read_all_files(store)
    assert not verify_store(Store(store), repair=True).repaired
    assert read_all_files(store) == before


@pytest.mark.parametrize("corrupt_file", [flip_bit, Path.unlink])
def test_repair_restores_a_promoted_run(record, store, corrupt_file):
    corrupt_file(record)
    with pytest.raises(AscError, match="Nothing was removed"):
        collect_garbage(Store(store), grace_days=0)
    assert verify_store(Store(store), repair=True).repaired
    assert collect_garbage(Store(store), keep=1, grace_days=0).runs == ["test@1"]
    assert load_model("production", store=store).run == "test@2"


def test_repair_without_backup_writes_tombstone(record, store, run, data_directory):
    flip_bit(record)
    for backup_path in Path(store).glob("results/*/run.json"):
        backup_path.unlink()
    verify_store(Store(store), repair=True)
    with pytest.raises(AscError, match="lost to data corruption"):
        load_model("test", store=store)
    with pytest.raises(AscError, match="production points at test@2, which is lost"):
        collect_garbage(Store(store), grace_days=0)
    assert (
        run(data_directory, overrides={"svm.c": 1}).run
        == load_model("test", store=store).run
        == "test@3"
    )


def test_load_model_with_dropped_model_never_uses_older_run(record, store):
    flip_bit(Path(load_model("test", store=store).directory, "model.json"))
    verify_store(Store(store), repair=True)
    with pytest.raises(AscError, match="test@2 lost its final model"):
        load_model("test", store=store)


def test_format_version_is_raised_only_by_writes(record, store):
    marker = Path(store, "asc-store.json")
    marker.write_text('{"store": "asc-pipeline", "format": 1}')
    load_model("test", store=store), verify_store(Store(store)), collect_garbage(Store(store))
    assert json.loads(marker.read_text())["format"] == 1
    promote("test@1", "production", store=store)
    assert json.loads(marker.read_text())["format"] == 3


def test_repair_restores_deleted_newest_record(run, data_directory, store):
    run(data_directory), run(data_directory, overrides={"svm.c": 1})
    Path(store, "runs/test/2.json").unlink()
    assert verify_store(Store(store), repair=True).repaired
    assert load_model("test", store=store).run == "test@2"
