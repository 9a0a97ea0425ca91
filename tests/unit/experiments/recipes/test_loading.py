"""Loading, merging and validation of recipes."""

import pytest

from asc_pipeline.errors import InputError
from asc_pipeline.experiments.recipes.loading import (
    diff_recipes,
    format_recipe_yaml,
    list_built_in_recipes,
    load_recipe,
    read_recipe,
)


@pytest.mark.parametrize("name", list_built_in_recipes())
def test_format_recipe_yaml_round_trips(tmp_path, name):
    (tmp_path / "mine.yaml").write_text(format_recipe_yaml(read_recipe(name)), "utf-16")
    assert read_recipe(tmp_path / "mine.yaml") == read_recipe(name)


def test_load_recipe_merges_extends_and_overrides(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "extends: zheng2018\nbranches: {cqt: {network: {kind: resnet}}}"
    )
    recipe = load_recipe(tmp_path / "mine.yaml", ["svm.c=1e-2"])
    assert (recipe.branches["cqt"].network.depth, recipe.svm.c) == (50, 0.01)
    assert diff_recipes(recipe, load_recipe(recipe, {"seed": 4})) == {"seed": (0, 4)}


def test_load_recipe_removes_branch_that_is_set_to_null():
    recipe = load_recipe("fast", ["branches.speech=null"])
    assert list(recipe.get_used_spectrograms()) == ["stft", "cqt", "logmel"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.max_epoch=3", r"training.max_epoch is not a setting \(did you mean max_epochs"),
        ("svm.c=-1", "svm.c: input should be greater than 0, got -1"),
        ("svm.c=.nan", "svm.c: input should be a finite number"),
        ("spectrograms.stft.hop=0", "spectrograms.stft.hop: "),
        ("audio.sample_rate=8000", "above half the sample rate"),
        ("branches.stft.spectrogram=mel", "there are only stft, cqt, mfcc"),
        ("branches.mfcc=null", "fusions lists"),
        ("training.validation=0", "early stopping needs"),
        ("branches.stft.frozen=true", "needs weights"),
        ("svm.c", "Expected --set KEY=VALUE"),
    ],
)
def test_load_recipe_reports_invalid_override(override, message):
    with pytest.raises(InputError, match=message):
        load_recipe("zheng2018", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: fast\nseed: 1\nseed: 2", "line 3.*seed is repeated"),
        ("extends: mine.yaml", "extends itself"),
        ("extends: fats", "no recipe 'fats'"),
        ("seed: !!python/name:os.system", "not valid YAML"),
        ("", "not a recipe"),
        ("extends: &a [*a]", "limit of 10,000 values"),
        ("\n".join(f"k{index}: 1" for index in range(80_000)), "limit of 10,000 values"),
        (
            "\n".join(
                f"k{index}: &a{index} [{f'*a{index - 1},' * 9 if index else 0}]"
                for index in range(10)
            ),
            "limit of",
        ),
    ],
    ids=lambda text: text[:20],
)
def test_load_recipe_reports_invalid_file(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "mine.yaml")


def test_built_in_recipes_pin_weights_to_a_commit():
    revisions = [
        branch.weights.revision
        for recipe_name in list_built_in_recipes()
        for branch in read_recipe(recipe_name).branches.values()
        if branch.weights
    ]
    assert {len(revision) for revision in revisions} == {40}
