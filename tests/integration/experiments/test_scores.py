"""A run's scores and notes describe the model that it saves."""

import numpy as np
import pytest

from asc_pipeline import load_model
from asc_pipeline.experiments import fold_plan
from asc_pipeline.storage.artifacts import load_arrays
from tests.scenes import write_class_directories


def test_accuracy_is_within_its_interval_with_uneven_folds(run, tmp_path):
    rows = []
    for index, file in enumerate(sorted(write_class_directories(tmp_path, 20).glob("*/*.wav"))):
        # Folds 1 and 2 are small and correct; half of fold 3 is mislabelled.
        class_index = index % 20
        label = "other" if class_index >= 12 else file.parent.name
        rows.append(f"{file},{label},{min(3, 1 + class_index // 2)}")
    (tmp_path / "t.csv").write_text("\n".join(["path,label,fold", *rows]))
    result = run(tmp_path / "t.csv")
    low, high = result.scores.interval
    assert low < result.accuracy == result.scores.accuracy < high
    assert result.mean_of_folds == pytest.approx(np.mean(list(result.folds.values())))


def test_folds_and_final_model_use_same_svm_scheme(run, data_directory, store, monkeypatch):
    # More rows than a fold trains on, and fewer than the final model does
    monkeypatch.setattr(fold_plan, "MAX_PAIRWISE_ROW_COUNT", 15)
    result = run(data_directory, overrides={"svm.scheme": "pairs"})
    assert result.notes[0].code == "svm-scheme-changed"
    assert run(data_directory, overrides={"svm.scheme": "rest"}).work["svm"].computed == 0
    model = load_model(result.model)
    assert "pairs" not in load_arrays(model.directory, model.card.parts.svm)


def test_run_without_validation_groups_notes_only_that_cause(run, trained_recipe, data_directory):
    rows = [
        f"{file},{file.parent.name},{file.stem > '0-2'}" for file in data_directory.glob("*/*.wav")
    ]
    (data_directory / "t.csv").write_text("\n".join(["path,label,group", *rows]))
    result = run(
        data_directory / "t.csv",
        recipe=trained_recipe,
        folds=[1],
        overrides={"branches.stft": None},
    )
    codes = {note.code for note in result.notes}
    assert "no-validation-groups" in codes
    assert "no-superclasses" not in codes
