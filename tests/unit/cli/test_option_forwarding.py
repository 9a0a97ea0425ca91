"""Every option of every command reaches the function below it.

The options are read from the Typer app, so a new one is tested without any change here. A new
command needs an entry in `COMMANDS`.
"""

import dataclasses
import inspect
import pkgutil
from annotationlib import Format
from collections.abc import Mapping
from types import SimpleNamespace
from typing import get_args
from unittest.mock import MagicMock

import pytest
import typer.main
from pydantic import BaseModel

from asc_pipeline.cli import printing
from asc_pipeline.cli.main import app
from asc_pipeline.storage.store import Store

CLICK_COMMANDS = typer.main.get_command(app).commands


@dataclasses.dataclass(frozen=True)
class CommandSetup:
    """How to observe one command. Options are identified by their Python parameter names.

    Attributes:
        callees: The functions to replace with recorders, as paths below `asc_pipeline`.
        renamed: The options that a callee names differently, which are matched by value alone.
        values: The value of each option that does not accept arbitrary text.
        prerequisites: The other command-line arguments that an option needs.
    """

    callees: list[str]
    renamed: set[str] = dataclasses.field(default_factory=set)
    values: dict[str, str] = dataclasses.field(default_factory=dict)
    prerequisites: dict[str, list[str]] = dataclasses.field(default_factory=dict)


TABLE_WRITERS = [
    "inference.outputs.tables.check_table_output",
    "inference.outputs.tables.write_table",
]
FILE_WRITER = "storage.filesystem.outputs.write_output_file"
MODEL_LOADER = "inference.model.load_model"
BATCH_OPTIONS = ("relabel", "time_pattern", "site_pattern", "clock_zone", "clock_corrections")
COMMANDS = {
    "demo": CommandSetup(
        ["api.training.run", "datasets.loaders.synthetic.write_scenes"], {"directory"}
    ),
    "run": CommandSetup(["api.training.run"]),
    "report": CommandSetup(["api.reports.fetch_report"]),
    "plan": CommandSetup(["api.training.plan"]),
    "features": CommandSetup(["api.training.features"]),
    "recipes": CommandSetup(
        ["experiments.recipes.loading.read_recipe"],
        prerequisites={"overrides": ["fast"]},
    ),
    "download": CommandSetup(
        ["datasets.loaders.downloads.load_catalog", "datasets.loaders.downloads.download_dataset"],
        prerequisites={"directory": ["value-name"]},
    ),
    "predict": CommandSetup(
        [
            MODEL_LOADER,
            FILE_WRITER,
            "api.batch_prediction.predict_batch",
            "inference.batch.validation.check_has_clips",
            "inference.outputs.tables.encode_predictions",
            "analysis.timeline_plot.plot_timeline",
        ],
        {"plot", "requested_format"},
        {"plot": "value-plot.png", "thresholds": "0.61", "requested_format": "csv"},
        {name: ["--out", "labels/"] for name in BATCH_OPTIONS}
        | {
            name: ["--out", "labels.csv"]
            for name in ("top", "probabilities", "requested_format", "overwrite")
        },
    ),
    "summary": CommandSetup(
        [
            "api.archive.summary",
            "analysis.summaries.daily_plot.plot_daily_pattern",
            FILE_WRITER,
            *TABLE_WRITERS,
        ],
        {"plot", "out"},
        {"plot": "value-plot.png"},
    ),
    # The next four are observed below `api`, which covers its option objects too.
    "search": CommandSetup(
        [
            "api.archive.load_query",
            "api.archive.open_archive_session",
            "api.archive.search_archive",
            *TABLE_WRITERS,
        ],
        {"top", "out"},
    ),
    "embed": CommandSetup(["api.archive.run_embedding"]),
    "suggest": CommandSetup(
        ["api.labelling.list_suggestions", "api.labelling.read_decisions", *TABLE_WRITERS],
        {"top", "labels", "out"},
    ),
    "review": CommandSetup(
        [
            "api.labelling.build_review_queue",
            "api.labelling.DecisionTable",
            "api.labelling.Review",
            "web.review.server.ReviewServer",
        ],
        {"labels", "precision"},
    ),
    "precision": CommandSetup(["api.labelling.precision"], {"target_precision"}),
    "evaluate": CommandSetup([MODEL_LOADER, "inference.evaluation.evaluate"]),
    "promote": CommandSetup(["inference.promotion.promote"]),
    "export": CommandSetup(["api.export_model.export"], {"directory"}),
    "api": CommandSetup(["api.endpoint.serve_api"]),
    "health": CommandSetup(["api.health.check_health"]),
    "lineage": CommandSetup(["api.lineage.get_lineage"]),
    "purge": CommandSetup(["api.erasure.purge_audio"]),
    "serve": CommandSetup(["api.scheduling.serve"]),
    "runs": CommandSetup(["experiments.reporting.run_table.list_runs"]),
    "compare": CommandSetup(["experiments.reporting.comparison.compare_runs"]),
    "ui": CommandSetup(["api.scheduling.serve_history"]),
    "verify": CommandSetup(["storage.verification.verify_store"]),
    "gc": CommandSetup(["storage.garbage_collection.collect_garbage"]),
}
OUTPUT_FORMAT_FLAGS = {"--all", "--json", "--csv"}  # These select a printer, and are not forwarded.


def create_return_value(function_name):
    """Return a result that lets the command finish."""
    if function_name == "load_catalog":
        return {"value-name": SimpleNamespace(title="value-name", terms="", citation="", parts=[])}
    result = MagicMock(damaged=[], moved=0, labelled=0, unchanged=0)
    result.read_result.return_value.decided = 0
    return result


def flatten_argument(name, value):
    """Yield `(name, text)` for `value`, or for each value nested in it under its own name."""
    if isinstance(value, MagicMock):
        return
    if isinstance(value, Store):
        yield name, value.url
    elif dataclasses.is_dataclass(value) or isinstance(value, BaseModel | SimpleNamespace):
        yield from flatten_argument(name, vars(value))
    elif isinstance(value, Mapping):
        for key, nested_value in value.items():
            yield from flatten_argument(key, nested_value)
    elif isinstance(value, list | tuple):
        for element in value:
            yield from flatten_argument(name, element)
    else:
        yield name, str(value)


class CallRecorder:
    """Replaces a command's callees, and records their arguments by parameter name."""

    def __init__(self, command_name, monkeypatch):
        self.command = CLICK_COMMANDS[command_name]
        self.setup = COMMANDS[command_name]
        self._calls, self._results = [], []
        for path in self.setup.callees:
            monkeypatch.setattr(f"asc_pipeline.{path}", self._create_stub(f"asc_pipeline.{path}"))

    def _create_stub(self, path):
        function = pkgutil.resolve_name(path)
        signature = inspect.signature(function, annotation_format=Format.STRING)

        def record_call(*arguments, **keywords):
            self._calls.append(signature.bind(*arguments, **keywords).arguments)
            self._results.append(create_return_value(function.__name__))
            if function.__name__ == "serve_api":
                self._calls[-1]["ready"](MagicMock())
            if on_ready := self._calls[-1].get("on_ready"):
                on_ready("url", None)
            return self._results[-1]

        return record_call

    def get_value(self, parameter):
        """Return a value that is not the default, and that no other parameter has."""
        if getattr(parameter, "is_flag", False):
            return "True"
        index = self.command.params.index(parameter)
        annotation = parameter.type_descriptor.annotation
        value_types = {annotation, *get_args(annotation)}
        if int in value_types:
            return str(101 + index)
        if float in value_types:
            return f"0.3{index:02}1"
        return self.setup.values.get(parameter.name, f"value-{parameter.name}")

    def format_parameter(self, parameter):
        """Return the command-line arguments that set `parameter`."""
        if parameter.param_type_name == "argument":
            return [self.get_value(parameter)]
        return [parameter.opts[0], *([] if parameter.is_flag else [self.get_value(parameter)])]

    def invoke_command(self, extra_arguments):
        """Run the command, and return the `(name, text)` of everything that its callees got."""
        self._calls.clear()
        self._results.clear()
        arguments = []
        for parameter in self.command.params:
            if parameter.required or "--json" in parameter.opts:
                arguments += self.format_parameter(parameter)
        self.command.main([*arguments, *extra_arguments], "asc", standalone_mode=False)
        for result in self._results:  # Such as `predict` on a loaded model
            for method_name, positional, keywords in getattr(result, "mock_calls", ()):
                self._calls.append({method_name: positional} | keywords)
        return set(flatten_argument("", self._calls))

    def is_forwarded(self, parameter):
        """Return whether a callee receives the parameter's value, under the expected name."""
        prerequisites = self.setup.prerequisites.get(parameter.name, [])
        own_arguments = [] if parameter.required else self.format_parameter(parameter)
        received = self.invoke_command([*prerequisites, *own_arguments])
        if (self.command.name, parameter.name) == ("predict", "probabilities"):
            return ("top", "None") in received
        expected_value = self.get_value(parameter)
        receiving_names = {name for name, text in received if expected_value in text}
        if parameter.param_type_name == "argument" or parameter.name in self.setup.renamed:
            return bool(receiving_names)
        return parameter.name in receiving_names


@pytest.fixture(autouse=True)
def print_json(monkeypatch, tmp_path):
    """The mock that replaces JSON output, so that results need not be serialisable."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Store, "require_existing", lambda store: store)
    monkeypatch.setattr(printing, "print_json", mock := MagicMock())
    return mock


def test_every_command_has_setup():
    assert COMMANDS.keys() == CLICK_COMMANDS.keys()


@pytest.mark.parametrize("command_name", COMMANDS)
def test_command_forwards_every_option(command_name, monkeypatch):
    recorder = CallRecorder(command_name, monkeypatch)
    dropped_options = [
        parameter.name
        for parameter in recorder.command.params
        if OUTPUT_FORMAT_FLAGS.isdisjoint(parameter.opts) and not recorder.is_forwarded(parameter)
    ]
    assert dropped_options == []


@pytest.mark.parametrize("command_name", [name for name in COMMANDS if name != "serve"])
def test_json_flag_prints_one_document(command_name, monkeypatch, print_json):
    CallRecorder(command_name, monkeypatch).invoke_command([])
    print_json.assert_called_once()
