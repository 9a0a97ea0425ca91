"""Errors and diagnostics for the settings that a task does not use."""

import re

import pytest

from asc_pipeline import InputError
from asc_pipeline.experiments.recipes.loading import read_recipe
from asc_pipeline.experiments.recipes.unused_settings import adapt_recipe

DEFAULT_RECIPE = read_recipe("fast")


def adapt_default_recipe(task, *overrides):
    return adapt_recipe(read_recipe(DEFAULT_RECIPE, overrides), task, overrides)


@pytest.mark.parametrize("task", ["tags", "events"])
def test_adapt_recipe_gives_the_same_recipe_if_the_task_is_set_in_it(task):
    assert adapt_default_recipe(task, f"task={task}") == adapt_default_recipe(task)


@pytest.mark.parametrize("task", ["classes", "tags", "events"])
def test_adapt_recipe_leaves_an_adapted_recipe_unchanged_with_no_diagnostic(task):
    adapted, diagnostics = adapt_default_recipe(task)
    assert diagnostics == []
    assert adapt_recipe(adapted, task, ()) == (adapted, [])


@pytest.mark.parametrize(
    ("task", "override"),
    [
        ("classes", "pooling.step=0.25"),
        ("classes", "branches.cqt.network.steps=4"),
        ("tags", "pooling.step=0.25"),
        ("tags", "svm.c=10.0"),
        ("tags", "pca.components=32"),
        ("tags", "stress_test=5"),
        ("tags", "robustness.seconds=2.0"),
        ("events", "svm.c=10.0"),
        ("events", "pooling.step=0.1"),
        ("events", "pooling.method=mean-max"),
        ("events", "branches.cqt.network.steps=4"),
    ],
)
def test_adapt_recipe_rejects_an_override_that_the_task_does_not_use(task, override):
    with pytest.raises(InputError, match=re.escape(override)):
        adapt_default_recipe(task, override)


@pytest.mark.parametrize("task", ["classes", "tags"])
def test_adapt_recipe_reports_an_override_of_another_tasks_section(task):
    _, (diagnostic,) = adapt_default_recipe(task, "detection.step=0.1")
    assert "detection.step=0.1" in diagnostic


def test_adapt_recipe_reports_an_unused_setting_of_the_recipe():
    _, (diagnostic,) = adapt_recipe(read_recipe(DEFAULT_RECIPE, ["svm.c=10"]), "tags", ())
    assert (diagnostic.code, diagnostic.values["keys"]) == ("unused-settings", ["svm.c"])
    assert "svm.c=10.0 (set detection.penalty instead)" in diagnostic


def test_adapt_recipe_applies_a_new_step_to_an_adapted_recipe():
    overrides = ["detection.step=0.125"]
    adapted, _ = adapt_recipe(
        read_recipe(adapt_default_recipe("events")[0], overrides), "events", overrides
    )
    assert adapted == adapt_default_recipe("events", *overrides)[0]
