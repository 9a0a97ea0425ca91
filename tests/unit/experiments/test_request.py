"""Every keyword of an entry point reaches the `RunRequest`, and no credential leaves it."""

import inspect
import json

import pytest

from asc_pipeline import tasks
from asc_pipeline.api import training
from asc_pipeline.experiments.request import RunRequest
from asc_pipeline.flows import experiment

PARAMETERS = {
    "data": "/project/clips.csv",
    "recipe": "light",
    "overrides": {"svm.c": 3},
    "store": "/project/store",
    "name": "nightly",
    "folds": ["2"],
    "by": ["site"],
    "audio_root": "/project/audio",
    "group_by": "site",
    "group_pattern": r"(\d+)",
    "columns": {"label": "species"},
    "task": "tags",
    "labels": ["/project/review.csv"],
    "cluster": "tcp://127.0.0.1:8786",
    "workers": 3,
    "device": "cpu",
    "progress": False,
}


class RequestCapturedError(Exception):
    """Stops an entry point as soon as it has built its request, which is the argument."""


def capture_request(request):
    raise RequestCapturedError(request)


def test_to_parameters_inverts_from_parameters_through_json():
    serialized = json.dumps(RunRequest.from_parameters(PARAMETERS).to_parameters())
    assert json.loads(serialized) == PARAMETERS


def test_to_parameters_omits_credentials():
    url = "sftp://user:secret@localhost/file"
    parameters = {"data": url, "recipe": url, "audio_root": url, "labels": [url]}
    assert "secret" not in json.dumps(RunRequest.from_parameters(parameters).to_parameters())


@pytest.mark.parametrize(
    ("module", "entry_point", "consumer_name"),
    [
        (training, training.run, "load_run_inputs"),
        (training, training.features, "load_run_inputs"),
        (training, training.plan, "plan_run"),
        (experiment, experiment.run.fn, "load_run_inputs"),
        (experiment, experiment.features.fn, "load_run_inputs"),
        (tasks, tasks.materialize_patches.fn, "load_run_inputs"),
    ],
)
def test_entry_point_passes_every_keyword_to_request(
    module, entry_point, consumer_name, monkeypatch
):
    names = inspect.signature(entry_point).parameters.keys() - {"out", "labelled", "from_run"}
    keywords = {name: PARAMETERS[name] for name in names}
    monkeypatch.setattr(module, consumer_name, capture_request)
    with pytest.raises(RequestCapturedError) as captured:
        entry_point(**keywords)
    assert captured.value.args[0].to_parameters() == keywords


@pytest.mark.parametrize(
    ("module", "entry_point", "consumer_name"),
    [
        (training, training.run, "load_run_inputs"),
        (training, training.plan, "plan_run"),
        (experiment, experiment.run.fn, "load_run_inputs"),
    ],
)
def test_entry_point_passes_from_run_without_data_or_recipe(
    module, entry_point, consumer_name, monkeypatch
):
    monkeypatch.setattr(module, consumer_name, capture_request)
    with pytest.raises(RequestCapturedError) as captured:
        entry_point(from_run="birds@3")
    request = captured.value.args[0]
    assert (request.source.url, request.recipe) == ("", None)
    assert request.to_parameters()["from_run"] == "birds@3"
