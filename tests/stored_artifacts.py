"""Inspect the artifacts that a run recorded."""

from asc_pipeline import Store
from asc_pipeline.schemas.records import Artifact
from asc_pipeline.storage.checksummed_io import read_record


def list_fitted_artifacts(store):
    """Return the (stage, key, digest) of everything that the store's latest run fitted."""
    artifact_paths = Store(store).runs.list_runs()[-1].artifacts
    artifacts = [
        read_record(f"{store}/{path}", Artifact)
        for path in artifact_paths
        if path.endswith(".json")
    ]
    return sorted(
        (artifact.stage, artifact.key, artifact.blob.digest)
        for artifact in artifacts
        if artifact.stage not in ("score", "copies")
    )
