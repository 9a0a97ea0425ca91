"""Find the files of a data set that hold the same recording, so that folds keep them together."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from asc_pipeline.datasets.splits.training_overlap import group_duplicate_recordings
from asc_pipeline.execution.jobs import JobContext
from asc_pipeline.extraction.cached_step import CachedStep, StepOutput
from asc_pipeline.extraction.file_metadata_cache import AUDIO_METADATA_VERSION
from asc_pipeline.storage.store import Store


@dataclass(frozen=True)
class FindDuplicatesStep(CachedStep):
    """Groups files by acoustic fingerprint. It stores no arrays, only the metadata `copy_of`."""

    stage = "copies"

    acoustic_fingerprints: Mapping[str, str]  # By content hash

    def get_key_inputs(self) -> list[Any]:
        """Return the content hashes, which determine the fingerprints."""
        return [AUDIO_METADATA_VERSION, sorted(self.acoustic_fingerprints)]

    def compute(self, store: Store, context: JobContext) -> StepOutput:
        """Return no arrays, and the result of `compute_metadata`."""
        return {}, self.compute_metadata()

    def compute_metadata(self) -> dict[str, Any]:
        """Return `copy_of`, the mapping that `group_duplicate_recordings` gives."""
        return {"copy_of": group_duplicate_recordings(self.acoustic_fingerprints)}
