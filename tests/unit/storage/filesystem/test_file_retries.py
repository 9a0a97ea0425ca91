"""Writes and removals of a file that another program has open, as Windows reports them."""

import os

import pytest

from asc_pipeline.errors import PermanentStorageError
from asc_pipeline.storage.filesystem import file_retries, objects


@pytest.fixture
def lock_file(monkeypatch, tmp_path):
    """Return a function that creates a file for which `os.<function_name>` fails at first."""
    monkeypatch.setattr(file_retries, "RETRY_DELAYS_SECONDS", (0, 0, 0))

    def create_locked_file(function_name, failure_count):
        function, failures = getattr(os, function_name), [PermissionError(13, "In use")]
        failures *= failure_count

        def call_unless_locked(*arguments, **options):
            if failures:
                raise failures.pop()
            return function(*arguments, **options)

        (path := tmp_path / "part").write_bytes(b"old")
        monkeypatch.setattr(os, function_name, call_unless_locked)
        return path

    return create_locked_file


def test_write_retries_while_target_is_open(lock_file):
    path = lock_file("replace", 3)
    objects.write_bytes(str(path), b"new")
    assert path.read_bytes() == b"new"


def test_remove_retries_while_file_is_open(lock_file):
    path = lock_file("unlink", 3)
    objects.remove_file(str(path))
    assert not path.exists()


def test_write_keeps_old_bytes_if_target_stays_open(lock_file):
    path = lock_file("replace", 4)
    with pytest.raises(PermanentStorageError, match="part"):
        objects.write_bytes(str(path), b"new")
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]
