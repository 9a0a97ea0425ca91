"""Validation of `asc.toml`, the conversion of its values, and its JSON Schema."""

import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest

from asc_pipeline.cli.configuration.keys import list_command_keys
from asc_pipeline.cli.configuration.loading import load_command_values
from asc_pipeline.cli.configuration.schema import generate_config_schema, get_commands
from asc_pipeline.errors import InputError

COMMANDS = get_commands()
SCHEMA_VALIDATOR = jsonschema.Draft202012Validator(generate_config_schema())
REPOSITORY_ROOT = Path(__file__).parents[4]


@pytest.fixture
def load_values(tmp_path):
    def load_text(text, command_name="run", encoding="utf-8"):
        (tmp_path / "asc.toml").write_text(text, encoding)
        values = load_command_values(f"{tmp_path}/asc.toml", COMMANDS, command_name)
        return {value.key.name: value.value for value in values}

    return load_text


@pytest.mark.parametrize(
    ("command_name", "line", "expected"),
    [
        ("run", "workers = 4", 4),
        ("run", "folds = [1, 2]", "1,2"),
        ("run", "by = 'city'", ["city"]),
        ("run", "set = {svm.c = 0.5, a = [1, 2], b = true}", ["svm.c=0.5", "a=[1, 2]", "b=true"]),
        ("run", "column = {label = 'Espèce'}", ["label=Espèce"]),
        ("predict", "threshold = 0.6", ["0.6"]),
        ("predict", "threshold = {owl = 0.6}", ["owl=0.6"]),
        ("predict", "min_confidence = 1", 1.0),
        ("predict", "format = 'csv'", "csv"),
        ("run", "data = 'clips/**/*.wav'", "{base}/clips/**/*.wav"),
        ("run", "data = 's3://bucket/a.csv'", "s3://bucket/a.csv"),
        ("run", "data = '/data'", "/data"),
        ("run", "data = '~/data'", f"{Path.home()}/data"),
        ("run", "store = '.'", "{base}"),
        ("run", "labels = ['a.csv']", ["{base}/a.csv"]),
        ("run", "recipe = 'fast'", "fast"),
        ("run", "recipe = 'own.yaml'", "{base}/own.yaml"),
        (
            "run",
            "set = ['a.source=./w', 'b.source=org/w']",
            ["a.source={base}/w", "b.source=org/w"],
        ),
        ("run", "group_pattern = '^(.+)/a'", "^(.+)/a"),
        ("predict", "model = 'city@2'", "city@2"),
        ("predict", "model = './export'", "{base}/export"),
        ("predict", "out = 'labels.csv/'", "{base}/labels.csv/"),
        ("search", "like = 'a.wav@1-2'", ["{base}/a.wav@1-2"]),
        ("serve", "predict = 'incoming'", "{base}/incoming"),
        ("serve", "if_no_worse = 'check'", "{base}/check"),
        ("serve", "cron = '*/5 * * * *'", "*/5 * * * *"),
        ("demo", "folder = 'demo'", "{base}/demo"),
    ],
)
def test_load_command_values_converts_value(load_values, tmp_path, command_name, line, expected):
    text = f"[{command_name}]\n{line}"
    (value,) = load_values(text, command_name).values()
    assert json.dumps(value).replace(str(tmp_path), "{base}") == json.dumps(expected)
    SCHEMA_VALIDATOR.validate(tomllib.loads(text))


@pytest.mark.parametrize(
    ("text", "expected_pattern"),
    [
        ("stor = 'a'", "'stor'.* store"),
        ("[run]\nrecipie = 'a'", r"'recipie' in \[run\].* recipe"),
        ("[gc]\nKeep = 1", r"'Keep' in \[gc\].* keep"),
        ("[run]\ncron = 'a'", r"'cron' in \[run\].*\[serve\]"),
        ("[serv]", r"'serv'.*\[serve\]"),
        ("out = 'a'", r"'out'.*\[predict\]"),
        ("crone = 'a'", r"'crone'.* cron .*\[serve\]"),
        ("predict = 'a'", r"\[predict\].*\[serve\]"),
        ("cache_gb = 1", "ASC_CACHE_GB"),
        ("workers = 0", "workers.* 1, got 0"),
        ("workers = true", "workers.*integer"),
        ("trust_code = 'false'", "trust_code.*boolean"),
        ("[run]\nname = 1.10", r"\[run\] name.*string"),
        ("[run]\ndata = ['a']", r"\[run\] data.*string"),
        ("[predict]\nformat = 'xls'", r"\[predict\] format.*'csv'"),
    ],
)
def test_loader_and_schema_reject_invalid_key(load_values, text, expected_pattern):
    with pytest.raises(InputError, match=rf"asc\.toml: .*{expected_pattern}"):
        load_values(text)
    assert not SCHEMA_VALIDATOR.is_valid(tomllib.loads(text))


@pytest.mark.parametrize(
    ("text", "expected_pattern"),
    [
        ("\nstore = asc", "line 2"),
        ('store = "C:\\data"', "single quotes"),
        ("store = ''", "store"),
        ("[gc]\ngrace_days = inf", "grace_days"),
        ("group-by = 'a'\ngroup_by = 'b'", "group_by"),
        ("[download]\ndirectory = 's3://bucket'", "directory"),
        pytest.param("a = " + "[" * 5000, "asc.toml", id="nesting"),
    ],
)
def test_load_command_values_rejects_invalid_file(load_values, text, expected_pattern):
    with pytest.raises(InputError, match=expected_pattern):
        load_values(text)


def test_load_command_values_omits_credentials_from_error(load_values):
    with pytest.raises(InputError) as error:
        load_values("workers = 's3://user:secret@bucket'")
    assert "secret" not in str(error.value)


def test_load_command_values_accepts_hyphens_and_python_names(load_values):
    values = load_values("group-by = 'site'\n[run]\noverrides = ['svm.c=1']")
    assert values == {"group_by": "site", "set": ["svm.c=1"]}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_load_command_values_decodes_byte_order_mark(load_values, encoding):
    assert load_values("[run]\r\nname = 'é'\r\n", encoding=encoding) == {"name": "é"}


def test_top_level_option_does_not_set_argument_of_same_name(load_values):
    assert load_values("labels = 'a.csv'", "precision") == {}


def test_every_parameter_has_distinct_key():
    for command in COMMANDS.values():
        assert len(list_command_keys(command)) == len(command.params)


def test_documented_files_are_valid(load_values):
    texts = [(REPOSITORY_ROOT / "deploy/asc.toml").read_text("utf-8")]
    for page in ("configuration", "cloud"):
        page_text = (REPOSITORY_ROOT / f"docs/{page}.md").read_text("utf-8")
        texts += re.findall(r"```toml\n(.*?)```", page_text, re.DOTALL)
    for text in texts:
        assert {"store", "data", "cron"} <= load_values(text, "serve").keys()
        SCHEMA_VALIDATOR.validate(tomllib.loads(text))
