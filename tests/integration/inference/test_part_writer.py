"""The job that writes a part, when a cluster runs it more than once."""

import pandas

from asc_pipeline import predict_batch
from asc_pipeline.inference.batch.part_writer import PartWriter
from tests.scenes import write_class_directories


def test_part_writer_run_twice_writes_each_row_once(model, tmp_path, monkeypatch):
    """Dask repeats even a finished job if the worker that holds its result is killed."""
    write_part = PartWriter.__call__

    def write_part_twice(writer, context):
        write_part(writer, context)
        return write_part(writer, context)

    monkeypatch.setattr(PartWriter, "__call__", write_part_twice)
    incoming_directory = write_class_directories(tmp_path / "incoming", 1, seed=1)
    predict_batch(model, incoming_directory, tmp_path / "out", progress=False)
    expected_paths = sorted(map(str, incoming_directory.glob("*/*.wav")))
    assert sorted(pandas.read_parquet(tmp_path / "out")["path"]) == expected_paths
