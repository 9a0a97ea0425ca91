"""The format of `--help`."""

import pytest
from typer.testing import CliRunner

from asc_pipeline.cli.main import app


@pytest.mark.parametrize("command", [[], ["predict"], ["serve"]])
def test_help_shows_no_type_for_flags(command):
    output = CliRunner().invoke(app, [*command, "--help"]).output
    assert "help" in output and "<bool>" not in output
