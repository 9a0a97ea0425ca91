"""Promotion refuses regressions, and reports a promotion that had no baseline."""

import shutil

import pytest

from asc_pipeline import InputError, RefusedError, Store, load_model, promote
from asc_pipeline.storage.garbage_collection import collect_garbage
from tests.scenes import write_class_directories, write_tone


@pytest.fixture
def check_directory(tmp_path):
    return write_class_directories(tmp_path / "check", 7, seed=1)


def test_promote_compares_with_best_earlier_run(run, data_directory, store, check_directory):
    # The check set has two more kinds of "low", which the training data then loses one at a time.
    for kind, pitch_hz in (("shrill", 2600), ("deep", 150)):
        for index in range(6):
            write_tone(data_directory / f"low/{kind}{index}.wav", pitch_hz, index)
        for index in range(2):
            write_tone(check_directory / f"low/{kind}{index}.wav", pitch_hz, 50 + index)

    def retrain_and_promote(mislabelled_kind=None):
        for path in data_directory.glob(f"low/{mislabelled_kind}*") if mislabelled_kind else ():
            shutil.move(path, data_directory / "high")
        run(data_directory)
        collect_garbage(Store(store), keep=1, grace_days=0)
        return promote(
            "test",
            "production",
            store=store,
            if_no_worse=check_directory,
            margin=0.1,
            progress=False,
        )

    assert [
        retrain_and_promote(mislabelled_kind).evaluations[0].accuracy
        for mislabelled_kind in (None, "shrill")
    ] == [1, 0.92]
    with pytest.raises(RefusedError, match="84.0%, against 100.0% for test@1"):
        retrain_and_promote("deep")
    promote("test@2", "production", store=store)  # An unchecked promotion resets the baseline.
    assert retrain_and_promote().run == "test@3"


def test_promote_rejects_new_alias_similar_to_existing_one(
    run, data_directory, store, check_directory
):
    run(data_directory)
    run(data_directory, name="other")
    first_result = promote(
        "test", "production", store=store, if_no_worse=check_directory, progress=False
    )
    assert [(note.code, note.values) for note in first_result.notes] == [
        ("new-alias", {"alias": "production"})
    ]
    for alias in ("prod", "producton", "Production"):
        with pytest.raises(InputError, match="Did you mean 'production'"):
            promote("test", alias, store=store, if_no_worse=check_directory)
    for name, alias in (("test", "staging"), ("other", "production-b")):
        assert promote(name, alias, store=store, if_no_worse=check_directory, progress=False).notes


def test_promote_refuses_each_regression_and_allows_rollback(
    run, data_directory, store, check_directory
):
    def promote_with_check(if_no_worse=check_directory):
        promote("test", "production", store=store, if_no_worse=if_no_worse)
        return load_model("production", store=store).run

    run(data_directory)
    assert promote_with_check() == "test@1"
    run(data_directory, overrides=["svm.c=1"])
    with pytest.raises(RefusedError, match="only 0 of the clips.*--min-clips"):
        promote_with_check(data_directory)
    assert promote_with_check() == "test@2"
    run(data_directory / "*i*/*.wav")
    with pytest.raises(RefusedError, match="lost the class low"):
        promote_with_check()
    for old_name, new_name in (("low", "x"), ("high", "low"), ("x", "high")):
        (data_directory / old_name).rename(data_directory / new_name)
    run(data_directory)
    with pytest.raises(RefusedError, match="33.3%, against 100.0%"):
        promote_with_check()
    assert load_model("production", store=store).run == "test@2"
    promote("test@1", "production", store=store)
    assert load_model("production", store=store).run == "test@1"
