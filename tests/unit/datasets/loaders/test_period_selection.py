"""The clips that a period selects, and the directories and files that it accesses."""

import os
import uuid
from functools import partial
from pathlib import Path

import pytest

from asc_pipeline.datasets.loaders.period_selection import load_period
from asc_pipeline.datasets.loaders.sources import load_audio
from asc_pipeline.datasets.recording_metadata.periods import Period
from asc_pipeline.errors import InputError
from asc_pipeline.storage.filesystem import objects
from tests.recorder_files import build_chunk, build_wav


def write_files(root, paths, timestamp=None):
    header = build_chunk(b"guan", f"GUANO|Version: 1.0\nTimestamp: {timestamp}".encode())
    for path in paths:
        objects.write_bytes(
            f"{root}/{path}", build_wav([0] * 8, header=header if timestamp else b"")
        )


def select_period(location, since="2026-05-02", until="2026-05-02"):
    """Return the selected files' names, and the codes of the diagnostics."""
    load_dataset = partial(load_audio, [location], None, ())
    dataset = load_period(load_dataset, Period.from_bounds(since, until))
    return [Path(clip.path).name for clip in dataset.clips], {note.code for note in dataset.notes}


@pytest.fixture
def read_names(monkeypatch):
    """The names of the files that are read."""
    names, read_bytes = set(), objects.read_bytes

    def record_read(url, *offsets):
        names.add(Path(url).name)
        return read_bytes(url, *offsets)

    monkeypatch.setattr(objects, "read_bytes", record_read)
    return names


def test_dated_directories_outside_period_are_not_listed(tmp_path, monkeypatch, read_names):
    days = ["2025/05/02", "2026/04/02", "2026/05/01", "2026/05/02", "2026/05/03"]
    write_files(tmp_path, [f"pond/{day}/{day.replace('/', '')}_120000.wav" for day in days])
    listed_paths, scandir = [], os.scandir
    monkeypatch.setattr(
        os, "scandir", lambda path: listed_paths.append(Path(path)) or scandir(path)
    )
    assert select_period(tmp_path)[0] == ["20260502_120000.wav"]
    expected_paths = ["", "pond", "pond/2026", "pond/2026/05", "pond/2026/05/02"]
    assert sorted(set(listed_paths)) == [tmp_path / path for path in expected_paths]
    assert read_names == set()


@pytest.mark.parametrize(
    "other_path",
    [
        "pond/2026-05-01/20260502_030000.wav",  # A directory for each night
        "pond/2026-04-20_STUDY/20260502_030000.wav",
        "2001/20260502_030000.wav",  # A numbered site
    ],
)
def test_directory_with_other_date_is_listed(tmp_path, other_path):
    paths = ["pond/2026-05-02/20260502_220000.wav", "pond/2026-05-02/20260503_030000.wav"]
    write_files(tmp_path, [*paths, other_path])
    assert sorted(select_period(tmp_path)[0]) == ["20260502_030000.wav", "20260502_220000.wav"]


def test_directories_dated_by_deployment_are_all_listed(tmp_path):
    paths = ["marsh/2026-05-02/20260520_120000.wav", "pond/2026-04-01/20260502_120000.wav"]
    write_files(tmp_path, paths)
    assert select_period(tmp_path)[0] == ["20260502_120000.wav"]


def test_header_is_read_only_if_name_leaves_time_open(tmp_path, read_names):
    write_files(tmp_path, ["a.wav"], "2026-05-02T06:00:00")
    write_files(tmp_path, ["b.wav", "20260503_a.wav", "20260503_060000.wav"], "2026-05-03T06:00:00")
    assert select_period(tmp_path)[0] == ["a.wav"]
    assert read_names == {"a.wav", "b.wav"}


def test_header_that_contradicts_its_directory_is_reported(tmp_path):
    write_files(tmp_path, ["2026-05-02/a.wav", "2026-04-01/b.wav"], "2026-05-20T06:00:00")
    names, codes = select_period(tmp_path, until="2026-05-31")
    assert names == ["a.wav"]
    assert "misdated-directories" in codes


def test_bound_with_offset_uses_offset_in_header(tmp_path):
    write_files(tmp_path, ["2026-05-01/20260501_220000.wav"], "2026-05-01T22:00:00-04:00")
    write_files(tmp_path, ["2026-05-01/20260501_230000.wav"])
    names, codes = select_period(tmp_path, "2026-05-02T00:00Z", None)
    assert names == ["20260501_220000.wav"]
    assert "assumed-time-zone" in codes


def test_recording_without_time_needs_date_within_period(tmp_path):
    write_files(tmp_path, ["a.wav", "2026-05-02/b.wav"])
    assert select_period(tmp_path) == (["b.wav"], {"period-selection", "excluded-unknown-times"})
    with pytest.raises(InputError, match="2 recordings with no known time"):
        select_period(tmp_path, since="2026-05-02T12:00")


def test_table_time_takes_precedence_over_path(tmp_path):
    write_files(tmp_path, ["2020-01-01/20200101_000000.wav", "20260502_000000.wav"])
    (tmp_path / "clips.csv").write_text(
        "path,datetime\n2020-01-01/20200101_000000.wav,2026-05-02 06:00\n"
        "20260502_000000.wav,2026-05-03 06:00\n"
    )
    assert select_period(tmp_path / "clips.csv")[0] == ["20200101_000000.wav"]


@pytest.mark.parametrize("pattern", ["", "/po*/**/*.wav"])
def test_period_in_bucket_other_than_s3(pattern):
    root = f"memory://{uuid.uuid4().hex}/archive"
    write_files(root, [f"pond/2026-05-0{day}/2026050{day}_120000.wav" for day in (1, 2, 3)])
    assert select_period(root + pattern)[0] == ["20260502_120000.wav"]
