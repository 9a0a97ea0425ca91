"""Runs on tags and events: incomplete labels, adapted recipes, trained networks and leakage."""

import pytest

from asc_pipeline import InputError, Store, export, load_model
from asc_pipeline.experiments import run_inputs
from asc_pipeline.experiments.recipes.loading import load_recipe
from asc_pipeline.experiments.reporting.comparison import compare_runs
from tests.scenes import (
    BAND_OVERRIDES,
    get_computed_counts,
    write_annotated_dataset,
    write_soundscape,
    write_tagged_dataset,
)
from tests.stored_artifacts import list_fitted_artifacts

OVERRIDES = BAND_OVERRIDES | {"stress_test": 0}
EVENT_OVERRIDES = BAND_OVERRIDES | {"audio.segment_seconds": 4, "detection.step": 0.125}


@pytest.fixture
def edit_clips(monkeypatch):
    """Return a function that makes later runs see `edit(clip)` in place of each clip."""
    load_dataset = run_inputs.load_dataset

    def install_edit(edit):
        def load_edited(*arguments, **options):
            dataset = load_dataset(*arguments, **options)
            return dataset.with_clips(map(edit, dataset.clips))

        monkeypatch.setattr(run_inputs, "load_dataset", load_edited)

    return install_edit


def test_run_neither_learns_nor_scores_an_unchecked_tag_as_absent(run, store, tmp_path, edit_clips):
    def hide_low(clip):
        tags = tuple(tag for tag in clip.tags if tag != "low")
        partly_labelled = clip._replace(
            tags=tags, label=";".join(tags), complete_for=("high", "middle")
        )
        return partly_labelled if int(clip.path.rpartition("/")[2][:-4]) >= 24 else clip

    edit_clips(hide_low)
    result = run(write_tagged_dataset(tmp_path / "tagged", 56), overrides=OVERRIDES)
    assert result.scores.per_class["low"].f1 == 1
    assert Store(store).predictions("test")["unknown_classes"].map(len).sum() == 32
    assert compare_runs(Store(store), "test", "test").scores.accuracies == (1, 1)


@pytest.mark.parametrize("task", ["classes", "tags"])
def test_run_calibrates_only_on_clips_that_people_labelled(
    run, store, data_directory, edit_clips, task
):
    edit_clips(lambda clip: clip._replace(model_labelled=clip.path.endswith(("4.wav", "5.wav"))))
    run(data_directory, task=task, overrides=OVERRIDES)
    heads = [
        Store(store).artifacts.fetch_current(*entry[:2])
        for entry in list_fitted_artifacts(store)
        if entry[0] == "svm"
    ]
    assert max(head.metadata["calibrated"] for head in heads) == 12


def test_run_reuses_detector_for_another_svm_setting(run, frozen_recipe, tmp_path):
    table = write_tagged_dataset(tmp_path / "tagged", 16)
    run(table)
    result = run(table, recipe=load_recipe(frozen_recipe, ["svm.c=3"]))
    assert get_computed_counts(result) == {}
    assert any("svm.c=3" in note for note in result.notes)


def test_run_adapts_a_recipe_that_names_events_and_accepts_its_export(run, tmp_path):
    data_directory = write_annotated_dataset(tmp_path / "data", 4, seconds=4)
    result = run(data_directory, overrides=EVENT_OVERRIDES | {"task": "events"})
    assert get_computed_counts(run(data_directory, overrides=EVENT_OVERRIDES)) == {}

    export(result.model, tmp_path / "export")
    new_directory = write_annotated_dataset(tmp_path / "new", 4, seed=1, seconds=4)
    export_result = run(new_directory, recipe=next((tmp_path / "export").glob("*.yaml")))
    assert load_model(export_result.model).card.parts.pooling.step == 0.125


@pytest.mark.parametrize("task", ["tags", "events"])
def test_run_trains_network_only_without_label_expansion(run, trained_recipe, tmp_path, task):
    if task == "tags":
        data_path = write_tagged_dataset(tmp_path / "data", 48)
    else:
        data_path = write_annotated_dataset(tmp_path / "data", 8)
    with pytest.raises(InputError, match="--set label_expansion=null"):
        run(data_path, recipe=trained_recipe)
    assert not (tmp_path / "store").exists()

    overrides = {
        "label_expansion": None,
        "branches.stft": None,
        "branches.mel.network": {"kind": "resnet", "depth": 18, "stages": [1], "bands": [6]},
        "training.patches_per_epoch": 200,
    }
    result = run(data_path, recipe=trained_recipe, overrides=overrides, folds=[1])
    assert result.mean_average_precision > 0.8


def write_fold_table(directory, task, test_seed, test_label):
    """Write nine recordings in three folds. Only fold 1 depends on the last two arguments."""
    rows = ["path,start,end,label,fold" if task == "events" else "path,labels,fold"]
    for index in range(9):
        fold_number = 1 + index % 3
        is_test_clip = fold_number == 1
        events = write_soundscape(
            directory / f"{index}.wav", [index, test_seed if is_test_clip else 0], 4
        )
        events = [(test_seed, 2, test_label)] if is_test_clip else events[index % 2 :]
        for start, end, label in events:
            cells = f"{start},{end},{label}" if task == "events" else label
            rows.append(f"{index}.wav,{cells},{fold_number}")
    table_path = directory / "clips.csv"
    table_path.write_text("\n".join(rows))
    return table_path


@pytest.mark.parametrize("task", ["tags", "events"])
def test_run_fits_nothing_to_audio_or_labels_of_test_fold(run, tmp_path, task):
    overrides = EVENT_OVERRIDES | {"robustness.copies": 1}
    artifacts = []
    for seed, label in enumerate(["low", "aardvark"]):
        table_path, store = write_fold_table(tmp_path, task, seed, label), tmp_path / f"store{seed}"
        run(table_path, task=task, overrides=overrides, store=store, folds=[1])
        artifacts.append(list_fitted_artifacts(store))
    assert artifacts[0] == artifacts[1]
    assert {"svm", "flags"} < {stage for stage, *_ in artifacts[0]}  # `svm` has the thresholds.
