"""Fixtures for the loaders' tests."""

import pytest

from asc_pipeline.datasets.loaders.sources import DatasetSource, load_dataset
from tests.scenes import write_tone


@pytest.fixture
def load_with_audio(tmp_path):
    """Return a function that writes text files beside `audio/{a,b,c}.WAV` and loads a source."""
    for stem in "abc":
        write_tone(tmp_path / f"audio/{stem}.WAV", "low", ord(stem), seconds=3)

    def load_source(contents_by_path, source_path="", **options):
        for path, content in contents_by_path.items():
            (tmp_path / path).parent.mkdir(exist_ok=True)
            (tmp_path / path).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_dataset(DatasetSource(tmp_path / source_path, **options), labelled=True)

    return load_source
