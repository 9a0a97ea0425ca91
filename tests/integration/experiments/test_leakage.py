"""Nothing that is fitted depends on the test clips."""

from tests.scenes import write_class_directories, write_tone
from tests.stored_artifacts import list_fitted_artifacts


def test_run_fits_same_artifacts_when_test_audio_and_labels_change(run, trained_recipe, tmp_path):
    files = sorted(write_class_directories(tmp_path, 9).glob("*/*.wav"))

    def fit_first_fold(store_name, test_label=None):
        """Run in an empty store, so that everything is fitted again."""
        rows = ["path,label,fold"]
        for index, file in enumerate(files):
            fold = 1 + index % 3
            label = test_label if test_label and fold == 1 else file.parent.name
            rows.append(f"{file},{label},{fold}")
        table_path, store = tmp_path / "clips.csv", tmp_path / store_name
        table_path.write_text("\n".join(rows))
        overrides = ["robustness.copies=2"]
        run(table_path, recipe=trained_recipe, store=store, folds=[1], overrides=overrides)
        return list_fitted_artifacts(store)

    expected = fit_first_fold("original")
    for seed, test_file in enumerate(files[::3]):
        write_tone(test_file, "shrill", seed, seconds=3)
    assert {stage for stage, *_ in expected} == {"train", "superclasses", "pca", "svm", "flags"}
    assert fit_first_fold("changed", test_label="aardvark") == expected
