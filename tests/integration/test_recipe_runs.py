"""Runs with each kind of network, and the outputs that users read from the store."""

import numpy as np
import pytest

from asc_pipeline import InputError, Store, load_model
from asc_pipeline.experiments.recipes.loading import load_recipe
from asc_pipeline.inference.model_export import write_model_directory
from tests import scenes
from tests.scenes import get_computed_counts, write_class_directories, write_recipe, write_tone

PLUGIN_SOURCE = """
import numpy as np
from torch import nn

def spectrum(samples, sample_rate, size):
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    return 10 * np.log10(abs(np.fft.rfft(frames)).T ** 2 + 1e-10)

def network():
    return nn.Sequential(nn.AdaptiveAvgPool2d((None, 1)), nn.Flatten(), nn.Linear(33, 8))
"""


@pytest.mark.parametrize(
    ("network", "extra_overrides", "headline"),
    [
        ({"kind": "vgg", "width": 0.25}, {"training.max_epochs": 50}, "mel/svm-le"),
        (
            {"kind": "resnet", "depth": 18, "stages": [1]},
            {"pca": None, "svm": None},
            "mel/softmax-le",
        ),
        (
            {"kind": "xception", "width": 0.0625},
            {"svm": None, "label_expansion": None, "training.models": 3, "training.mixup": 0.4},
            "mel/softmax",
        ),
    ],
)
def test_run_learns_with_each_architecture(
    run, trained_recipe, tmp_path, network, extra_overrides, headline
):
    overrides = {
        "branches.stft": None,
        "branches.mel.network": network,
        "training.max_epochs": 12,
        "training.patience": None,
    }
    result = run(
        write_class_directories(tmp_path / "data", 16),
        recipe=trained_recipe,
        folds=[1],
        overrides=overrides | extra_overrides,
    )
    assert (result.headline, result.accuracy > 0.8) == (headline, True)


def test_run_with_two_classes_skips_label_expansion(run, trained_recipe, data_directory):
    result = run(data_directory / "*i*/*.wav", recipe=trained_recipe, folds=[1])
    assert "nothing to cluster" in result.notes[0]
    assert result.systems["mel+stft/svm-le"] == result.systems["mel+stft/svm"]


def test_run_with_plugin_tracks_its_source_and_requires_trust_to_predict(
    run, data_directory, store, tmp_path
):
    plugin_path = tmp_path / "mine.py"
    plugin_path.write_text(PLUGIN_SOURCE)
    spectrogram = {
        "kind": "custom",
        "target": "mine.py:spectrum",
        "options": {"size": 64},
        "hop": 64,
    }
    branch = {"spectrogram": "own", "network": {"kind": "custom", "target": "mine.py:network"}}
    recipe_settings = {
        "spectrograms": {"own": spectrogram},
        "branches": {"own": branch},
        "label_expansion": None,
    }
    recipe = write_recipe(tmp_path / "mine.yaml", scenes.TRAINED_RECIPE | recipe_settings)
    run(data_directory, recipe=recipe)
    assert get_computed_counts(run(data_directory, recipe=recipe)) == {}
    computed_counts = get_computed_counts(
        run(data_directory, recipe=recipe, overrides=["branches.own.network.version=2"])
    )
    assert (computed_counts["train"], computed_counts.get("patches")) == (3, None)
    plugin_path.write_text(PLUGIN_SOURCE.replace("33, 8", "33, 9"))
    assert get_computed_counts(run(data_directory, recipe=recipe))["patches"] == 18
    assert Store(store).embeddings("test", "own").shape == (18, 9)
    plugin_path.unlink()
    assert (
        "--trust-code"
        in scenes.run_cli("predict", "test", data_directory, "--store", store, status=2).stderr
    )
    output = scenes.run_cli(
        "predict", "test@1", data_directory / "low", "--store", store, "--trust-code", "--json"
    )
    assert {entry["label"] for entry in output["predictions"]} == {"low"}


def test_run_with_exported_network_never_scores_its_training_clips(
    run, trained_recipe, data_directory, tmp_path
):
    write_model_directory(run(data_directory, recipe=trained_recipe).model, tmp_path / "model")
    recipe = tmp_path / "model/extractor.yaml"
    assert run(data_directory, recipe=recipe).accuracy is None
    result = run(
        write_class_directories(data_directory, 4, seed=1), recipe=recipe, group_pattern=r"-(\d)"
    )
    assert (result.clips, result.scores.clips, result.work["train"].computed) == (30, 12, 0)
    assert "trained on 18 clips" in " ".join(result.notes)
    digest_overrides = {
        f"branches.{name}.network.digest": "0" * 32 for name in load_recipe(recipe).branches
    }
    with pytest.raises(InputError, match="pins the digest"):
        run(data_directory, recipe=recipe, overrides=digest_overrides)


def test_run_rejects_weights_with_wrong_sha256(run, data_directory):
    with pytest.raises(InputError, match="has the SHA-256"):
        run(data_directory, overrides={"branches.mel.weights.sha256": "f" * 64})


def test_store_reads_patches_of_unlabelled_time_ranges(run, store, tmp_path):
    write_tone(tmp_path / "long.wav", "low", 0, seconds=5)
    (tmp_path / "clips.csv").write_text("path,start,end\nlong.wav,1,3.2\nlong.wav,4,\n")
    run(tmp_path / "clips.csv", labelled=False)

    patches = Store(store).patches("test", "stft")

    assert patches.dims == ("patch", "channel", "frequency", "time")
    assert patches.shape == (7, 1, 48, 48)
    np.testing.assert_allclose(patches["start"], [1, 1.512, 2, 2.512, 2.824, 4, 4.512])
    assert np.array_equal(patches[[4, 1]], patches.values[[4, 1]])
    assert int(patches[3].mean("time").argmax("frequency")[0]) in (4, 5)  # 400 Hz of 4,000


def test_store_keeps_model_and_scores_after_features_only_run(run, data_directory, store, tmp_path):
    run(data_directory)
    write_tone(tmp_path / "unlabelled/long.wav", "low", 0, seconds=5)
    run(tmp_path / "unlabelled", labelled=False)

    assert load_model("test", store=store).run == "test@1"
    assert Store(store).embeddings("test", "mel", fold=2).dims == ("patch", "feature")
    table = Store(store).predictions("test")
    assert len(table) == 18
    assert np.allclose(table.filter(like="p(").sum(axis=1), 1)


def test_run_with_test_split_fits_one_model_and_scores_by_column(run, data_directory):
    rows = [
        f"{path},{path.parent.name},{'test' if index % 3 == 0 else 'train'},s{index % 2}"
        for index, path in enumerate(sorted(data_directory.glob("*/*.wav")))
    ]
    (data_directory / "clips.csv").write_text("\n".join(["path,label,split,Sensor", *rows]))

    result = run(data_directory / "clips.csv", by=["sensor"])

    assert (list(result.folds), result.work["svm"].computed) == (["test"], 1)
    clip_counts = {sensor: subset.clips for sensor, subset in result.scores.by["Sensor"].items()}
    assert clip_counts == {"s0": 3, "s1": 3}
