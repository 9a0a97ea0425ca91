"""The rows that the heads are fitted to: training segments and their augmented samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from asc_pipeline.datasets.splits.training_sets import Example, TrainingSet
from asc_pipeline.execution.array_cache import ArrayCache
from asc_pipeline.experiments.steps.pooled_features import iterate_pooled_features
from asc_pipeline.models.heads.array_namespace import Float32Array
from asc_pipeline.models.heads.windows import FeatureTiming, compute_window_vectors
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.recipe import PoolingConfig
from asc_pipeline.storage.reader import FeatureReader
from asc_pipeline.storage.store import Store
from asc_pipeline.storage.tables import ClipLocation


class AugmentedTable(NamedTuple):
    """The key of a table of augmented samples, and the training clips that they come from."""

    table: str
    training_set: TrainingSet


class SegmentIndex(NamedTuple):
    """A clip's index in `TrainingFeatures.examples`, and a segment's index in that clip."""

    clip_index: int
    segment_index: int


@dataclass(frozen=True)
class TrainingFeatures:
    """One network's deep features of a fold's training clips, then of their augmented samples."""

    table: str
    training_set: TrainingSet
    augmented: AugmentedTable | None = None
    timing: FeatureTiming = FeatureTiming()  # noqa: RUF009

    @property
    def original_count(self) -> int:
        """The number of leading `examples` that are not augmented."""
        return len(self.training_set.items)

    @property
    def examples(self) -> list[Example]:
        """The training clips, and then each augmented clip once more, for all of its samples."""
        augmented_examples = self.augmented.training_set.items if self.augmented else []
        return self.training_set.items + augmented_examples

    def get_augmentation_inputs(self) -> list[Any]:
        """Return the key inputs of the augmentation: none without it, so older keys stay valid."""
        if not self.augmented:
            return []
        return [self.augmented.table, self.augmented.training_set.audio_digest]

    def locate_clips(self, store: Store) -> list[ClipLocation]:
        """Return the location in `store` of each of `examples`."""
        locations = store.get_table(self.table).locate_clips(self.training_set.keys)
        if self.augmented:
            augmented_table = store.get_table(self.augmented.table)
            locations += augmented_table.locate_clips(self.augmented.training_set.keys)
        return locations

    def index_segments(self, locations: Sequence[ClipLocation]) -> dict[str, SegmentIndex]:
        """Map a name for each segment of `locations`, the result of `locate_clips`, to its index.

        A name does not depend on other clips, so a sample by its digest is stable as data grows.
        """
        original_count = self.original_count
        return {
            f"{clip.key}/{clip_index >= original_count}/{segment_index}": SegmentIndex(
                clip_index, segment_index
            )
            for clip_index, clip in enumerate(locations)
            for segment_index in range(len(clip.segments))
        }


def select_segments(
    locations: Sequence[ClipLocation], indices: Sequence[SegmentIndex]
) -> list[ClipLocation]:
    """Return a single-segment location for each of `indices`."""
    return [locations[clip].select_segment(segment) for clip, segment in indices]


def iterate_training_vectors(
    locations: Sequence[ClipLocation],
    pooling: PoolingConfig,
    timing: FeatureTiming,
    *,
    patch_count: int,
    seed: int,
    cache: ArrayCache,
) -> Iterator[Float32Array]:
    """Yield each segment's (window, feature), `pooling.orders` times.

    A clip's random patch orders depend on `seed` and its key, and not on other clips.
    """
    is_shuffled = pooling.method == "concatenate"
    if not is_shuffled and not pooling.step:
        for clip_vectors in iterate_pooled_features(locations, pooling, timing, cache):
            yield from clip_vectors[:, None]
        return
    segments = FeatureReader(locations).iterate_segments()
    for clip in locations:
        rng = None
        if is_shuffled:
            rng = np.random.default_rng(int(compute_digest([seed, clip.key]), 16))
        for segment in islice(segments, len(clip.segments)):
            for _ in range(pooling.orders):
                yield compute_window_vectors(
                    segment, pooling, timing, patch_count=patch_count, rng=rng
                )
