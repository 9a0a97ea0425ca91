"""An incremental run gives the results of a fresh one, and computes only what a change requires."""

import os
import random
import shutil
import signal
from pathlib import Path

import pytest

from asc_pipeline import InputError, Store, load_model, plan
from asc_pipeline.extraction import job_planning
from asc_pipeline.extraction.stream import FeatureStream
from asc_pipeline.models.training.trainer import Trainer
from asc_pipeline.storage.filesystem import cache
from tests.scenes import (
    SAMPLE_RATE,
    generate_tone,
    get_computed_counts,
    write_class_directories,
    write_tone,
)

CHANGE_KINDS = ["add", "edit", "rename", "relabel", "delete", "recipe", "spectrogram"]


def apply_change(kind, directory, rng, overrides):
    """Make one change. Return the new overrides, and how many clips need new patches."""
    files = sorted(directory.glob("*/*.wav"))
    file, seed = rng.choice(files), rng.randrange(100, 10**6)
    if kind == "add":
        write_tone(file.with_name(f"new{seed}.wav"), file.parent.name, seed)
    elif kind == "edit":  # To another class's sound, and with the same size and time
        original_stat = file.stat()
        write_tone(file, "shrill", seed)
        os.utime(file, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
        assert file.stat().st_size == original_stat.st_size
    elif kind == "rename":
        file.rename(file.with_name(f"moved{seed}.wav"))
    elif kind == "relabel":
        file.rename(directory / ("low" if file.parent.name == "high" else "high") / f"{seed}.wav")
    elif kind == "delete":
        file.unlink()
    else:
        setting = {
            "recipe": {"svm.c": 0.01, "svm.scheme": "rest"},
            "spectrogram": {"spectrograms.mel.shift": 20},
        }
        overrides = overrides | setting[kind]
    return overrides, {"add": 1, "edit": 1, "spectrogram": len(files)}.get(kind, 0)


@pytest.mark.parametrize(("recipe_kind", "seed"), [("frozen", 0), ("trained", 2)])
def test_run_after_each_change_matches_run_on_empty_store(
    run, request, monkeypatch, tmp_path, recipe_kind, seed
):
    monkeypatch.setattr("asc_pipeline.extraction.hashing.SETTLING_SECONDS", -1)
    directory, rng = write_class_directories(tmp_path / "data", 6), random.Random(seed)
    overrides = {"branches.stft": None, "label_expansion": None, "stress_test": 0}
    overrides |= {"training.max_epochs": 10, "training.patience": None, "training.batch_size": 4}

    def run_and_predict(store):
        recipe = request.getfixturevalue(f"{recipe_kind}_recipe")
        result = run(directory, recipe=recipe, store=store, overrides=overrides)
        table = Store(store).predictions("test").sort_values("key")
        prediction = load_model("test", store=store).predict(
            generate_tone("shrill", 0), sample_rate=SAMPLE_RATE
        )
        probabilities = [
            *table.filter(like="p(").to_numpy().ravel(),
            *prediction[0].probabilities.values(),
        ]
        return (
            get_computed_counts(result),
            table[["path", "label", "fold"]].to_numpy().tolist(),
            probabilities,
        )

    *_, previous_probabilities = run_and_predict(tmp_path / "incremental")
    for kind in rng.sample(CHANGE_KINDS, len(CHANGE_KINDS)):
        overrides, clip_count = apply_change(kind, directory, rng, overrides)
        work, rows, probabilities = run_and_predict(tmp_path / "incremental")
        _, fresh_rows, fresh_probabilities = run_and_predict(tmp_path / kind)
        assert (rows, probabilities) == (
            fresh_rows,
            pytest.approx(fresh_probabilities, abs=0.002),
        ), kind
        # An answer served from original_stat the change would be caught, since it is not this one.
        assert (probabilities == pytest.approx(previous_probabilities, abs=0.004)) == (
            kind == "rename"
        ), kind
        assert work.get("patches", 0) == clip_count
        assert {"rename": {}, "recipe": {"svm": 3}}.get(kind, work) == work
        assert recipe_kind == "trained" or work.get("embed", 0) == clip_count
        previous_probabilities = probabilities
    assert max(previous_probabilities) > 0.6  # Otherwise all models would agree trivially.


def test_rerun_computes_nothing_and_new_c_computes_only_svms(run, data_directory, trained_recipe):
    first = run(data_directory, recipe=trained_recipe)
    assert get_computed_counts(first)["superclasses"] == 6
    second = run(data_directory, recipe=trained_recipe)
    assert (get_computed_counts(second), second.run, second.systems) == (
        {},
        "test@1",
        first.systems,
    )
    assert get_computed_counts(
        run(data_directory, recipe=trained_recipe, overrides=["svm.c=3"])
    ) == {"svm": first.work["svm"].computed}


def test_run_after_single_fold_runs_fits_only_final_model(run, data_directory):
    run(data_directory, labelled=False)
    parts = [run(data_directory, folds=[fold]) for fold in (1, 2)]
    assert [(list(part.folds), part.model) for part in parts] == [(["1"], None), (["2"], None)]
    assert get_computed_counts(run(data_directory)) == {"pca": 2, "svm": 1}


def test_run_after_single_fold_run_is_recorded_again(run, data_directory, store):
    full_result = run(data_directory)
    run(data_directory, folds=[1])
    assert run(data_directory).run == run(data_directory).run == "test@3"
    assert len(Store(store).predictions("test")) == full_result.clips


def test_run_reuses_moved_store_and_moved_data(run, data_directory, store, tmp_path):
    run(data_directory)
    result = run(
        shutil.move(data_directory, tmp_path / "a"), store=shutil.move(store, tmp_path / "b")
    )
    assert get_computed_counts(result) == {}
    assert Path(result.report).is_relative_to(tmp_path / "b")


def test_plan_predicts_work_reasons_and_bytes(run, data_directory, store, frozen_recipe):
    options = {"recipe": frozen_recipe, "store": store, "name": "test", "progress": False}
    expected = plan(data_directory, **options)
    assert not Path(store).exists()
    assert run(data_directory).work == expected.work
    written_bytes = sum(
        path.stat().st_size for path in Path(store).glob("tables/*/packs/*/values/c*")
    )
    assert written_bytes < expected.bytes
    write_class_directories(data_directory, 4, seed=1)
    write_tone(data_directory / "low/0-0.wav", "low", 99)
    changed_plan = plan(data_directory, **options, overrides=["svm.c=2"])
    assert changed_plan.reasons["patches"] == ["12 new clips, 1 edited"]
    assert changed_plan.reasons["svm"] == ["12 new clips, 1 edited", "svm.c changed"]
    assert changed_plan.bytes == pytest.approx(written_bytes * 13 / 18, rel=0.3)


def test_resumed_training_matches_uninterrupted_training(
    run, data_directory, trained_recipe, monkeypatch, tmp_path
):
    steps, run_step = [], Trainer.run_step

    def count_step(*arguments):
        steps.append(run_step(*arguments))
        if len(steps) == interrupt_step_count:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Trainer, "run_step", count_step)
    interrupt_step_count = None
    expected = run(data_directory, recipe=trained_recipe, store=tmp_path / "uninterrupted")
    step_count, interrupt_step_count = len(steps), len(steps) + 1
    with pytest.raises(KeyboardInterrupt):
        run(data_directory, recipe=trained_recipe)
    assert run(data_directory, recipe=trained_recipe).scores == expected.scores
    assert len(steps) == 2 * step_count


def test_file_replaced_during_read_is_not_stored_under_old_hash(run, data_directory, monkeypatch):
    file, extract_features = data_directory / "low/0-0.wav", FeatureStream.__call__
    original = file.read_bytes()

    def replace_file_and_extract(self, sound, clip, *rest):
        if clip.path == "low/0-0.wav":
            write_tone(file, "high", 0)
        return extract_features(self, sound, clip, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(FeatureStream, "__call__", replace_file_and_extract)
        assert [skipped.reason for skipped in run(data_directory).skipped] == [
            "it changed while it was being read"
        ]
    file.write_bytes(original)
    assert get_computed_counts(run(data_directory))["patches"] == 1


def test_run_lists_unreadable_files_every_time_and_fails_above_limit(run, data_directory):
    for name in ("cut.wav", "copy.wav"):
        (data_directory / "low" / name).write_bytes(
            (data_directory / "low/0-0.wav").read_bytes()[:30]
        )
    first, second = run(data_directory), run(data_directory)
    assert sorted(skipped.path for skipped in first.skipped) == ["low/copy.wav", "low/cut.wav"]
    assert (second.run, second.skipped, second.clips, get_computed_counts(second)) == (
        "test@1",
        first.skipped,
        18,
        {},
    )
    for index in range(6):
        (data_directory / f"low/empty{index}.wav").touch()
    with pytest.raises(InputError, match="8 of 26 clips cannot be read"):
        run(data_directory)


def test_first_run_downloads_each_file_once_with_small_cache(
    run, data_directory, upload, monkeypatch, tmp_path
):
    downloaded_urls, download_file = [], cache.download_file
    monkeypatch.setattr(
        cache,
        "download_file",
        lambda url, target: downloaded_urls.append(url) or download_file(url, target),
    )
    monkeypatch.setattr(job_planning, "MAX_SHARD_CLIP_COUNT", 3)
    monkeypatch.setenv("ASC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("ASC_CACHE_GB", "0.0001")  # Six of the 18 clips
    audio = upload(data_directory)
    assert get_computed_counts(run(audio, overrides={"stress_test": 0}))["patches"] == 18
    assert get_computed_counts(run(audio, overrides={"stress_test": 0})) == {}
    assert len(downloaded_urls) == 18


def test_run_warns_when_grouping_differs_from_previous_run(run, data_directory, store, capsys):
    run(data_directory, group_pattern=r"-(\d)")
    assert set(Store(store).patches("test", "mel")["group"].values) == set("012345")
    run(data_directory, progress=True)
    assert "test@1 had 2 stratified folds, grouped by" in capsys.readouterr().err
    patches = Store(store).patches("test", "mel")
    assert list(patches["group"].values) == list(patches["path"].values)
