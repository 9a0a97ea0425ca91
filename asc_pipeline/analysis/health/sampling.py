"""Read the stored features of a bounded sample of each site's recent segments."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas
from numpy.typing import NDArray

from asc_pipeline.analysis.health.failure_rates import compute_day_ages
from asc_pipeline.extraction.sketch import Sketch
from asc_pipeline.inference.batch.entries import Entry
from asc_pipeline.inference.batch.placement import Placement
from asc_pipeline.schemas.health import FeatureSource
from asc_pipeline.storage.reader import FeatureReader, Values
from asc_pipeline.storage.store import Store
from asc_pipeline.storage.tables import ClipLocation

HISTORY_DAY_COUNT = 42  # Of the days that have recordings
DAILY_SAMPLE_COUNT = 24
VECTOR_WIDTH = 256
BATCH_SEGMENT_COUNT = 512
EMPTY_ENTRY = Entry(
    "", "", "", "", None, "", None, None, 0, None, Placement(None, None, {}, "", None)
)


class SegmentSample(NamedTuple):
    """Sampled segments of one site, oldest first. A value that is not stored is NaN.

    Attributes:
        times: (segment,), by the recorder's clock.
        day_ages: (segment,), as from `compute_day_ages`.
        levels: (segment,), in dB.
        vectors: (segment, `VECTOR_WIDTH`), a projection of the deep features.
        unfamiliar_fractions: (segment,), of the segment's observation.
    """

    times: pandas.DatetimeIndex
    day_ages: NDArray[np.int64]
    levels: NDArray[np.float32]
    vectors: NDArray[np.float32]
    unfamiliar_fractions: NDArray[np.float32]


class FeatureSampler:
    """A reader of the tables of `source`. Without `source`, samples have no levels or vectors."""

    def __init__(self, source: FeatureSource | None) -> None:
        self._statistics_locations: Mapping[str, ClipLocation] = {}
        self._feature_locations: Mapping[str, ClipLocation] = {}
        if source:
            store = Store(source.store).require_existing()
            self._statistics_locations = store.get_table(source.statistics_table).locations
            self._feature_locations = store.get_table(source.table).locations
            self._sketch = Sketch((source.table,), (source.step_count,), source.statistics_table)

    def read_sample(self, observations: pandas.DataFrame) -> SegmentSample:
        """Return up to `DAILY_SAMPLE_COUNT` segments a day of one site's timed `observations`."""
        selected = _select_positions(observations)
        levels = np.full(len(selected), np.nan, np.float32)
        vectors = np.full((len(selected), VECTOR_WIDTH), np.nan, np.float32)
        positions = list(
            zip(selected["source"], selected["content"], selected["offset"], strict=True)
        )
        for indices, values in _read_segments(positions, self._statistics_locations):
            levels[indices] = [statistics[0, 0] for statistics in values]
        for indices, values in _read_segments(positions, self._feature_locations):
            vectors[indices] = self._sketch([values])[:, :VECTOR_WIDTH]
        return SegmentSample(
            pandas.DatetimeIndex(selected["time"]),
            selected["day_age"].to_numpy(),
            levels,
            vectors,
            (selected["unfamiliar_seconds"] / selected["seconds"]).to_numpy(np.float32),
        )


def _select_positions(observations: pandas.DataFrame) -> pandas.DataFrame:
    """Return an observation for each sample, with its `offset` in the file in seconds.

    The samples of a day are evenly spaced in its recorded time.
    """
    day_ages, seconds = compute_day_ages(observations["time"]), observations["seconds"].to_numpy()
    end_positions = np.cumsum(seconds)
    start_positions = end_positions - seconds
    _, first_indices, counts = np.unique(-day_ages, return_index=True, return_counts=True)
    day_starts = start_positions[first_indices][-HISTORY_DAY_COUNT:, None]
    day_ends = end_positions[first_indices + counts - 1][-HISTORY_DAY_COUNT:, None]
    fractions = (np.arange(DAILY_SAMPLE_COUNT) + 0.5) / DAILY_SAMPLE_COUNT
    positions = (day_starts + (day_ends - day_starts) * fractions).ravel()
    indices = np.searchsorted(end_positions, positions)
    selected, elapsed = observations.iloc[indices], positions - start_positions[indices]
    return selected.assign(
        day_age=day_ages[indices],
        offset=selected["start"].fillna(0) + elapsed,
        time=selected["time"] + pandas.to_timedelta(elapsed // 60 * 60, unit="s"),
    )


def _read_segments(
    positions: Sequence[tuple[str, str, float]], locations: Mapping[str, ClipLocation]
) -> Iterator[tuple[list[int], list[Values]]]:
    """Yield batches of the indices in `positions` that `locations` has, and their values."""
    segments = {
        index: segment
        for index, position in enumerate(positions)
        if locations and (segment := _locate_segment(*position, locations))
    }
    for indices in batched(segments, BATCH_SEGMENT_COUNT, strict=False):
        reader = FeatureReader([segments[index] for index in indices])
        yield list(indices), list(reader.iterate_segment_values())


def _locate_segment(
    source: str, content_hash: str, offset: float, locations: Mapping[str, ClipLocation]
) -> ClipLocation | None:
    """Return the location of the segment at `offset` seconds into a row's file, if it is stored."""
    clip = EMPTY_ENTRY._replace(source=source).to_clip()
    for is_repaired in (True, False):
        if location := locations.get(clip.with_content_hash(content_hash, is_repaired).key):
            index = bisect_right(
                location.segments, offset - (clip.start or 0), key=attrgetter("start")
            )
            return location.select_segment(max(0, index - 1))
    return None
