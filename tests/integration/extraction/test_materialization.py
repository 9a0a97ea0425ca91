"""Deep features computed directly from audio, and from stored patches."""

import numpy as np

from asc_pipeline import load_model
from asc_pipeline.datasets.loaders.sources import load_audio
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.extraction import shard_jobs
from asc_pipeline.extraction.materialization import resolve_dataset
from asc_pipeline.extraction.session import open_session
from asc_pipeline.storage.reader import FeatureReader

OPTIONS = ExecutionOptions(workers=1, progress=False)


def compute_table(session, data_directory, table):
    """Compute the 18 rows of `table`, and return their values."""
    resolved = resolve_dataset(load_audio([data_directory]), session.store, session.executor)
    resolved, computed_keys = session.materialize_tables(resolved, [table], "")
    assert len(computed_keys[table.key]) == 18
    clip_keys = [clip.key for clip in resolved.dataset.clips]
    reader = FeatureReader(session.store.get_table(table.key).locate_clips(clip_keys))
    return reader.read(np.arange(reader.shape[0]))


def test_materialize_tables_from_stored_patches_matches_direct_features(
    run, data_directory, tmp_path, monkeypatch
):
    embedder = load_model(run(data_directory).model).embedders["mel"]

    with open_session(tmp_path / "direct", OPTIONS) as session:
        direct_features = compute_table(session, data_directory, embedder)
        assert not session.store.get_table(embedder.patch_table.key).locations
    with open_session(tmp_path / "staged", OPTIONS) as session:
        compute_table(session, data_directory, embedder.patch_table)
        monkeypatch.setattr(shard_jobs, "open_audio_file", None)  # Any further decoding fails.
        staged_features = compute_table(session, data_directory, embedder)

    np.testing.assert_allclose(direct_features, staged_features, rtol=0.02, atol=0.01)
