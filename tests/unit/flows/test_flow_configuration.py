"""Flow parameters from `asc.toml`."""

import inspect

import pytest

from asc_pipeline.cli.configuration.schema import get_commands
from asc_pipeline.errors import InputError
from asc_pipeline.flows.configuration import apply_config, load_flow_parameters
from asc_pipeline.flows.experiment import run
from asc_pipeline.flows.nightly import nightly


@apply_config("serve", required=("data", "store"))
def get_parameters(data="", store="", recipe="fast", config=None):
    return data, store, recipe


@pytest.fixture
def config_path(tmp_path):
    path = tmp_path / "asc.toml"
    path.write_text(
        "store = '/store'\njson = true\n[run]\nset = {svm.c = 2}\n"
        "[serve]\ndata = 'clips'\nrecipe = 'zheng2018'\ncron = '0 2 * * *'"
    )
    return path


def test_apply_config_fills_defaults(config_path, tmp_path):
    assert get_parameters(config=config_path) == (f"{tmp_path}/clips", "/store", "zheng2018")


def test_apply_config_prefers_arguments_then_environment(config_path, monkeypatch):
    monkeypatch.setenv("ASC_STORE", "/variable")
    assert get_parameters("a", config=config_path)[:2] == ("a", "/variable")
    assert get_parameters("a", "b", "c", config_path) == ("a", "b", "c")


def test_apply_config_treats_empty_string_as_unset(config_path):
    assert get_parameters("a", "b", "", "") == ("a", "b", "fast")
    assert get_parameters("a", "b", "", config_path) == ("a", "b", "zheng2018")


def test_apply_config_rejects_missing_required_parameter():
    with pytest.raises(InputError, match="store"):
        get_parameters("a")


def test_load_flow_parameters_returns_keywords_of_flow(config_path):
    expected = {"store": "/store", "overrides": ["svm.c=2"]}
    assert load_flow_parameters(config_path, "run", run) == expected


def test_nightly_has_parameter_for_every_serve_key():
    serve_names = {parameter.name for parameter in get_commands()["serve"].params}
    assert serve_names - inspect.signature(nightly).parameters.keys() == {
        "cron",
        "timezone",
        "port",
    }
