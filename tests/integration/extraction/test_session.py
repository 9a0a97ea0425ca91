"""Leases and write access in each mode of a session."""

from contextlib import contextmanager
from pathlib import Path

import pytest

import asc_pipeline
from asc_pipeline.errors import PermanentStorageError
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.extraction.cached_step import CachedStep
from asc_pipeline.extraction.session import open_session
from asc_pipeline.storage.filesystem import write_guards
from tests.scenes import write_class_directories

OPTIONS = ExecutionOptions(workers=1, progress=False)


class EmptyStep(CachedStep):
    stage = "empty"
    mode = "disk"

    def get_key_inputs(self):
        return []

    def compute(self, store, context):
        return {}, {}


@contextmanager
def revoke_write_access(store):
    """Refuse every write below `store`. Unlike file permissions, this also applies to root."""

    def refuse_write():
        raise PermanentStorageError("Permission denied")

    with (
        pytest.MonkeyPatch.context() as patch,
        write_guards.guard_process_writes(write_guards.WriteGuard(store, "", refuse_write)),
    ):
        patch.setattr(write_guards, "LEASE_DIRECTORY_NAMES", ())
        yield


@pytest.mark.parametrize(
    ("mode", "expected_count"), [("write", 1), ("auto", 1), ("read", 0), ("plan", 0)]
)
def test_open_session_holds_lease_only_for_writing(store, mode, expected_count):
    with open_session(store, OPTIONS, mode=mode):
        assert len(list(Path(store).glob("leases/*"))) == expected_count
    assert not list(Path(store).glob("leases/*"))
    assert Path(store).exists() == bool(expected_count)


def test_run_step_in_read_mode_returns_only_stored_results(store):
    with (
        open_session(store, OPTIONS, mode="read") as session,
        pytest.raises(PermanentStorageError, match="--store"),
    ):
        session.run_step(EmptyStep(), "empty")
    with open_session(store, OPTIONS) as session:
        assert session.run_step(EmptyStep(), "empty").computed
    with open_session(store, OPTIONS, mode="read") as session:
        assert not session.run_step(EmptyStep(), "empty").computed


def test_open_session_in_auto_mode_without_write_access_is_read_only(store):
    with open_session(store, OPTIONS):
        pass
    with revoke_write_access(store), open_session(store, OPTIONS, mode="auto") as session:
        assert session.read_only
        assert not session.store.writable


def test_search_and_suggest_on_read_only_store_need_embedded_audio(
    run, data_directory, store, tmp_path
):
    run_name = run(data_directory).run
    archive = write_class_directories(tmp_path / "archive", 2, seed=7)
    example = data_directory / "low/0-0.wav"
    options = {"store": store, "workers": 1, "progress": False}

    def query_archive():
        matches = asc_pipeline.search(archive, like=example, model=run_name, **options)
        suggestions = asc_pipeline.suggest(run_name, archive, **options)
        return matches.matches, suggestions.suggestions

    expected = query_archive()
    assert all(expected)
    with revoke_write_access(store):
        assert query_archive() == expected
        write_class_directories(archive, 1, seed=8)
        with pytest.raises(PermanentStorageError, match="read-only"):
            query_archive()
