"""How a command selects the configuration file, and ranks it against other sources."""

import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from asc_pipeline.cli.main import app
from asc_pipeline.errors import InputError

GROUP = typer.main.get_command(app)


@pytest.fixture
def parse_command(tmp_path, monkeypatch):
    """A function that writes `asc.toml`, and returns the parameters that a command receives."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ASC_CONFIG", raising=False)
    for command in GROUP.commands.values():
        monkeypatch.setattr(command, "callback", lambda **parameters: parameters)

    def parse_line(line, text=None):
        if text is not None:
            Path("asc.toml").write_text(text)
        return GROUP.main(line.split(), "asc", standalone_mode=False)

    return parse_line


@pytest.mark.parametrize("line", ["--config job/a.toml serve", "serve --config=job/a.toml"])
def test_config_option_replaces_default_file(parse_command, tmp_path, capsys, line):
    Path("job").mkdir()
    Path("job/a.toml").write_text("[serve]\ndata = 'clips'\ncron = '0 2 * * *'")
    parameters = parse_command(line, "workers = 2")
    assert (parameters["data"], parameters["workers"]) == (f"{tmp_path}/job/clips", None)
    assert capsys.readouterr() == ("", f"Using {tmp_path}/job/a.toml (data, cron).\n")


def test_config_option_overrides_variable(parse_command, monkeypatch):
    monkeypatch.setenv("ASC_CONFIG", "missing.toml")
    assert parse_command("gc --config asc.toml", "[gc]\nkeep = 7")["keep"] == 7
    with pytest.raises(InputError, match=r"missing\.toml"):
        parse_command("gc")


@pytest.mark.parametrize("line", ["--no-config gc", "gc --no-config"])
def test_no_config_skips_invalid_file(parse_command, line):
    assert parse_command(line, "invalid")["keep"] == 3


def test_help_skips_invalid_file(parse_command):
    assert parse_command("gc --help", "invalid") == 0


def test_store_precedence_is_flag_variable_table_top_level(parse_command, monkeypatch):
    text = "store = '/top'\n[gc]\nstore = '/table'"
    assert parse_command("runs", text)["store"] == "/top"
    assert parse_command("gc")["store"] == "/table"
    monkeypatch.setenv("ASC_STORE", "/variable")
    assert parse_command("gc")["store"] is None  # `Store` then reads the variable.
    assert parse_command("gc --store /flag")["store"] == "/flag"


@pytest.mark.parametrize(
    ("line", "text", "expected"),
    [
        ("predict", "[predict]\nmodel = 'a'\naudio = '/b'", {"model": "a", "audio": ["/b"]}),
        ("predict c", "[predict]\nmodel = 'a'\naudio = '/b'", {"model": "c", "audio": ["/b"]}),
        ("predict c d", "[predict]\naudio = '/b'", {"audio": ["d"]}),
        ("predict a b", "timeline = true", {"timeline": True}),
        ("predict a b --no-timeline", "timeline = true", {"timeline": False}),
        ("run a --set b=2", "set = ['a=1']", {"overrides": ["b=2"]}),
        ("run a --group-by b", "group_pattern = 'c'", {"group_pattern": None}),
        ("run --from a@1", "[run]\ndata = 'b'\nset = 'c=1'", {"data": None, "overrides": None}),
        ("embed a --model b", "recipe = 'fast'", {"model": "b", "recipe": None}),
        ("embed a", "recipe = 'fast'\n[embed]\nmodel = 'b'", {"model": "b", "recipe": None}),
        ("embed a --recipe c", "[embed]\nmodel = 'b'", {"model": None, "recipe": "c"}),
    ],
)
def test_command_merges_arguments_and_file(parse_command, line, text, expected):
    parameters = parse_command(line, text)
    assert {name: parameters[name] for name in expected} == expected


@pytest.mark.parametrize("key", ["trust_code", "overwrite"])
def test_consent_flag_requires_named_file(parse_command, capsys, key):
    assert parse_command("predict a b", f"{key} = true")[key] is False
    assert f"Note: {key}" in capsys.readouterr().err
    assert parse_command("predict a b --config asc.toml")[key] is True


def test_command_without_file_does_not_import_reader(tmp_path):
    script = (
        "import sys; from asc_pipeline.cli.main import app; app(['recipes'], standalone_mode=False)"
        "\nassert 'asc_pipeline.cli.configuration.loading' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
