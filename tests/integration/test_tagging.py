"""Tags, from training to the summary of an archive."""

import pytest
from sklearn import metrics

from asc_pipeline import Store, evaluate, load_model, predict_batch, summary
from asc_pipeline.experiments.pipeline import run_in_process
from asc_pipeline.experiments.request import RunRequest
from tests.scenes import BAND_OVERRIDES, write_tagged_dataset


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("tagging")


@pytest.fixture(scope="module")
def result(directory, frozen_recipe):
    """The result of a run on three common tags, and one that a single clip has."""
    table_path = write_tagged_dataset(directory / "tagged")
    table_path.write_text(table_path.read_text().replace("\n7.wav,high;", "\n7.wav,rare;"))
    parameters = {"data": table_path, "recipe": frozen_recipe, "overrides": BAND_OVERRIDES}
    options = {"store": str(directory / "store"), "name": "test", "progress": False, "workers": 1}
    return run_in_process(RunRequest.from_parameters(parameters | options))


@pytest.fixture(scope="module")
def model(result):
    return load_model(result.model)


@pytest.fixture(scope="module")
def held_out_table(directory):
    return write_tagged_dataset(directory / "held_out", 24, seed=1)


def test_run_learns_tags_and_reports_rare_class(result):
    assert (result.task, result.accuracy) == ("tags", None)
    assert result.classes == ["high", "low", "middle", "rare"]
    assert result.scores.per_class["low"].f1 == 1
    assert "rare (1)" in result.notes[-1]


def test_run_scores_match_scikit_learn(result, directory):
    table = Store(directory / "store").predictions("test")
    targets, decisions = (
        [[class_name in labels for class_name in result.classes] for labels in table[column]]
        for column in ("classes", "predicted_classes")
    )
    probabilities = table[[f"p({class_name})" for class_name in result.classes]]

    assert len(table) == 32
    assert result.mean_average_precision == pytest.approx(
        metrics.average_precision_score(targets, probabilities)
    )
    assert result.scores.f1 == pytest.approx(metrics.f1_score(targets, decisions, average="micro"))
    assert result.scores.macro_f1 == pytest.approx(
        metrics.f1_score(targets, decisions, average="macro")
    )


def test_predict_returns_no_tags_or_several(model, held_out_table):
    untagged, tagged = model.predict([held_out_table.parent / f"{index}.wav" for index in (0, 3)])
    assert (untagged.label, untagged.labels) == (None, [])
    assert tagged.label is not None
    assert sorted(tagged.labels) == ["high", "low"]


def test_evaluate_scores_held_out_tags(model, held_out_table):
    assert evaluate(model, held_out_table, progress=False).mean_average_precision == 1


def test_summary_gives_fraction_of_clips_with_each_tag(model, held_out_table, tmp_path):
    predict_batch(model, held_out_table.parent, tmp_path / "out", progress=False)
    fractions = {row["label"]: row["share"] for row in summary(tmp_path / "out").rows}
    assert fractions == {"high": 0.5, "low": 0.5, "middle": 0.5}
