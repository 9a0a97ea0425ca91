"""Detect a lasting change in a site's sound, relative to the same hours of its own earlier days."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.analysis.health.failure_rates import find_onset_index
from asc_pipeline.analysis.health.sampling import SegmentSample

HOURS_PER_BIN = 3
BIN_COUNT = 24 // HOURS_PER_BIN
MIN_BASELINE_DAY_COUNT, MAX_BASELINE_DAY_COUNT = 4, 21
# Distances are in multiples of the typical distance of a baseline day from the others.
ANOMALY_DISTANCE = 2.0
MAX_BASELINE_MARGIN = 1.25  # An anomalous day is also this much further than any baseline day.
MIN_ANOMALOUS_DAY_COUNT = 2  # One day of rain or wind is not a fault.
MAX_ONE_DAY_FRACTION = 0.75  # Of the shift in two days; 0.5 if it is constant
# The smallest changes that count
MIN_LEVEL_CHANGE_DB = 8.0
MIN_UNFAMILIAR_CHANGE = 0.5
MIN_FEATURE_CHANGE = 0.5  # The RMS over the whitened features
MIN_SHRINKAGE = 0.05
MAX_WEEKLY_RATIO = 0.7  # Of a day's distances from the previous week's day and from the baseline

Matrix = NDArray[np.float32]
Quantity = Literal["level", "features", "unfamiliar"]


class Drift(NamedTuple):
    """A change that lasts until a site's last recording.

    Attributes:
        change: For `level`, in dB. For `unfamiliar`, a fraction. For `features`, a multiple of
            the site's typical difference between days.
    """

    quantity: Quantity
    change: float
    since: datetime


def compute_whitening_matrix(samples: Sequence[SegmentSample]) -> Matrix | None:
    """Return the matrix that whitens the variation of `vectors` within a site's day.

    A microphone changes directions in which the sound of a site hardly varies, and whitening
    amplifies those. Returns None if `samples` have no such variation.
    """
    scatter, distinct_count = np.zeros((1, 1)), 0
    for sample in samples:
        is_stored = ~np.isnan(sample.vectors[:, 0])
        vectors, day_ages = sample.vectors[is_stored], sample.day_ages[is_stored]
        # Differences between neighbours exclude any lasting change.
        differences = np.diff(vectors, axis=0)
        if (is_same_day := np.diff(day_ages) == 0).any() and differences[is_same_day].any():
            differences = differences[is_same_day]
        scatter = scatter + differences.T @ differences
        distinct_count += int(differences.any(axis=1).sum())
    if not distinct_count:
        return None
    variances, directions = np.linalg.eigh(scatter / (2 * distinct_count))
    shrinkage = np.clip(len(variances) / distinct_count, MIN_SHRINKAGE, 1)
    variances = (1 - shrinkage) * variances + shrinkage * variances.mean()
    return np.asarray(directions / np.sqrt(variances), np.float32)


def detect_drift(sample: SegmentSample, whitening_matrix: Matrix | None) -> Drift | None:
    """Return the drift of one site's level or deep features, if any.

    Without stored features, the fraction of audio that was flagged unfamiliar is used.
    """
    drift = _detect_change(sample, "level", sample.levels[:, None], MIN_LEVEL_CHANGE_DB)
    if drift:
        return drift
    if whitening_matrix is None or np.isnan(sample.vectors[-1, 0]):
        fractions = sample.unfamiliar_fractions[:, None]
        return _detect_change(sample, "unfamiliar", fractions, MIN_UNFAMILIAR_CHANGE)
    return _detect_change(sample, "features", sample.vectors @ whitening_matrix, MIN_FEATURE_CHANGE)


class _DailyProfiles:
    """The mean of (segment, dimension) `values` for each day and bin of hours, oldest day first."""

    def __init__(self, values: Matrix, day_ages: NDArray[np.int64], bins: NDArray[np.int64]):
        negative_ages, self.day_indices = np.unique(-day_ages, return_inverse=True)
        self.day_ages = (-negative_ages).tolist()
        self.counts = np.zeros((len(negative_ages), BIN_COUNT), np.float32)
        self.sums = np.zeros((*self.counts.shape, values.shape[1]), np.float32)
        np.add.at(self.counts, (self.day_indices, bins), 1)
        np.add.at(self.sums, (self.day_indices, bins), values)

    def compute_means(self, days: list[int]) -> Matrix:
        """Return the (bin, dimension) means over `days`, with NaN for a bin without segments."""
        counts = self.counts[days].sum(0)
        return (self.sums[days].sum(0) / np.where(counts, counts, np.nan)[:, None]).astype(
            np.float32
        )

    def compute_distances(self, days: list[int], baseline_days: list[int]) -> Matrix:
        """Return the RMS of each day's mean difference from the same hours of `baseline_days`.

        A day is excluded from its own baseline. Hours that the baseline lacks are ignored.
        """
        is_included = np.isin(days, baseline_days)[:, None]
        counts, sums = self.counts[days], self.sums[days]
        baseline_counts = self.counts[baseline_days].sum(0) - counts * is_included
        baseline_sums = self.sums[baseline_days].sum(0) - sums * is_included[..., None]
        is_shared = baseline_counts > 0
        expected_sums = baseline_sums * (counts / np.maximum(baseline_counts, 1))[..., None]
        differences = ((sums - expected_sums) * is_shared[..., None]).sum(1)
        shared_counts = np.maximum((counts * is_shared).sum(1), 1)
        return np.asarray(np.sqrt(np.square(differences).mean(1)) / shared_counts)


def _detect_change(
    sample: SegmentSample, quantity: Quantity, values: Matrix, min_change: float
) -> Drift | None:
    """Return the change in (segment, dimension) `values`, if the last days are all anomalous."""
    is_stored = ~np.isnan(values[:, 0])
    if not is_stored[-1]:
        return None
    values, times = values[is_stored], sample.times[is_stored]
    bins = times.hour.to_numpy() // HOURS_PER_BIN
    profiles = _DailyProfiles(values, sample.day_ages[is_stored], bins)
    baseline_days, anomalous_days = _classify_days(profiles, min_change)
    if len(anomalous_days) < MIN_ANOMALOUS_DAY_COUNT:
        return None
    residuals = np.nan_to_num(values - profiles.compute_means(baseline_days)[bins])
    shift = residuals[profiles.day_indices == anomalous_days[-1]].mean(0)
    if len(anomalous_days) == MIN_ANOMALOUS_DAY_COUNT and _is_within_one_day(
        residuals[np.isin(profiles.day_indices, anomalous_days)]
    ):
        return None
    # The first anomalous day has the smallest shift of a gradual change.
    first_shift = residuals[np.isin(profiles.day_indices, anomalous_days[:2])].mean(0)
    is_candidate = np.isin(profiles.day_indices, [anomalous_days[0] - 1, *anomalous_days[:2]])
    projections = residuals[is_candidate] @ first_shift
    onset_index = find_onset_index(projections, float(first_shift @ first_shift) / 2)
    change = float(shift[0])
    if quantity == "features":
        typical_distance = np.median(profiles.compute_distances(baseline_days, baseline_days))
        change = float(np.sqrt(np.square(shift).mean()) / max(typical_distance, 0.01))
    return Drift(quantity, change, times[is_candidate][onset_index].to_pydatetime())


def _is_within_one_day(residuals: Matrix) -> bool:
    """Return whether 24 hours hold most of the shift in two days' (segment, dimension) values.

    One day of rain makes two days anomalous if it spans their boundary.
    """
    projections = residuals @ residuals.mean(0)
    window_sums = np.convolve(projections, np.ones(len(projections) // 2), "valid")
    return bool(window_sums.max() > MAX_ONE_DAY_FRACTION * projections.sum())


def _classify_days(profiles: _DailyProfiles, min_change: float) -> tuple[list[int], list[int]]:
    """Return the baseline days, and the consecutive anomalous days that end with the last day.

    An anomalous day never joins the baseline, so a fault does not become normal by lasting.
    """
    day_count = len(profiles.day_ages)
    baseline_days = list(range(min(MIN_BASELINE_DAY_COUNT, day_count)))
    anomalous_days: list[int] = []
    for day in range(len(baseline_days), day_count):
        distances = profiles.compute_distances([*baseline_days, day], baseline_days)
        threshold = max(
            min_change,
            ANOMALY_DISTANCE * np.median(distances[:-1]),
            MAX_BASELINE_MARGIN * np.quantile(distances[:-1], 0.9),
        )
        if distances[-1] <= threshold:
            baseline_days, anomalous_days = [*baseline_days, day][-MAX_BASELINE_DAY_COUNT:], []
        elif _repeats_previous_week(profiles, day, anomalous_days, float(distances[-1])):
            anomalous_days = []
        else:
            anomalous_days.append(day)
    return baseline_days, anomalous_days


def _repeats_previous_week(
    profiles: _DailyProfiles, day: int, anomalous_days: list[int], baseline_distance: float
) -> bool:
    """Return whether `day` resembles the day a week earlier, unless a drift has already begun."""
    earlier_age = profiles.day_ages[day] + 7
    if earlier_age not in profiles.day_ages or len(anomalous_days) >= MIN_ANOMALOUS_DAY_COUNT:
        return False
    earlier_day = profiles.day_ages.index(earlier_age)
    return bool(
        profiles.compute_distances([day], [earlier_day])[0] < MAX_WEEKLY_RATIO * baseline_distance
    )
