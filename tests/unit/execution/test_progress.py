"""Messages on stderr and in the `asc_pipeline` logger."""

import logging
import sys

import pytest

from asc_pipeline.execution.progress import Progress


@pytest.fixture(autouse=True)
def info_level(caplog):
    caplog.set_level(logging.INFO, "asc_pipeline")


@pytest.mark.parametrize(("show", "expected_stderr"), [(True, "100% done\n"), (False, "")])
def test_print_message_logs_whether_or_not_shown(show, expected_stderr, caplog, capsys):
    Progress(show=show).print_message("100% done")
    assert caplog.messages == ["100% done"]
    assert capsys.readouterr().err == expected_stderr


def test_print_message_with_stderr_handler_prints_once(capsys, monkeypatch):
    handlers = [logging.StreamHandler(sys.stderr)]
    monkeypatch.setattr(logging.getLogger("asc_pipeline"), "handlers", handlers)
    Progress().print_message("Waiting.")
    assert capsys.readouterr().err == "Waiting.\n"


def test_print_message_without_log_is_only_shown(caplog, capsys):
    Progress().print_message("secret", log=False)
    assert (caplog.messages, capsys.readouterr().err) == ([], "secret\n")
