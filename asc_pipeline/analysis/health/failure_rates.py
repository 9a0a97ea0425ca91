"""Detect a rise in the fraction of a site's recordings that are silent or unreadable."""

from datetime import datetime
from typing import NamedTuple

import numpy as np
import pandas
from numpy.typing import NDArray

# A recording that starts slightly earlier each day must not give one day two of them.
DAY_BOUNDARY_MARGIN = pandas.Timedelta(minutes=5)
BASELINE_QUANTILE = 0.8  # Of the daily fractions, so that quiet weekends are normal
MAX_SILENT_FRACTION = 0.98  # Above this, a site is silent whatever its baseline is.
MIN_UNREADABLE_FRACTION, MIN_UNREADABLE_COUNT = 0.2, 3


class FailureRate(NamedTuple):
    """A high fraction of failed recordings in a site's last day, and its onset."""

    fraction: float
    baseline_fraction: float | None
    since: datetime | None


def compute_day_ages(times: pandas.Series) -> NDArray[np.int64]:
    """Return the number of 24-hour periods from each of `times` to the latest; 0 if unknown."""
    return ((times.max() - times + DAY_BOUNDARY_MARGIN).dt.days).fillna(0).to_numpy(np.int64)


def find_onset_index(values: NDArray[np.floating], threshold: float) -> int:
    """Return the start of the suffix of `values` with the greatest total excess over `threshold`.

    This is the change point of Page's CUSUM test.
    """
    return int(np.cumsum((values - threshold)[::-1])[::-1].argmax())


def detect_unreadable_files(observations: pandas.DataFrame) -> FailureRate | None:
    """Return the rate of unreadable files in one site's last day, unless they are isolated."""
    is_unreadable = observations["reason"].notna().to_numpy()
    recent = is_unreadable[compute_day_ages(observations["time"]) == 0]
    fraction = float(recent.mean())
    is_frequent = fraction >= MIN_UNREADABLE_FRACTION and recent.sum() >= MIN_UNREADABLE_COUNT
    if fraction <= 0.5 and not is_frequent:
        return None
    onset_index = find_onset_index(is_unreadable.astype(float), fraction / 2)
    return FailureRate(fraction, None, _get_time(observations, onset_index))


def detect_silence(observations: pandas.DataFrame) -> FailureRate | None:
    """Return the rate of silence in the last day of one site's readable `observations`.

    Returns None unless that is nearer to 1 than to the site's own baseline. Entire days are
    compared, so hours that are always quiet do not count.
    """
    fractions = (observations["silent_seconds"] / observations["seconds"]).fillna(0).to_numpy()
    day_ages = compute_day_ages(observations["time"])
    daily_fractions = pandas.Series(fractions).groupby(day_ages).mean()
    fraction = float(daily_fractions[0])
    if fraction <= 0.5:
        return None
    # The small offset makes a constant series start at its first value.
    midpoint = (fraction + daily_fractions.min()) / 2 - 1e-6
    onset_age = daily_fractions.index[::-1][
        find_onset_index(daily_fractions.to_numpy()[::-1], midpoint)
    ]
    earlier_fractions = daily_fractions[daily_fractions.index > onset_age]
    if earlier_fractions.empty:
        is_silent = fraction >= MAX_SILENT_FRACTION
        return FailureRate(fraction, None, _get_time(observations, 0)) if is_silent else None
    baseline_fraction = float(earlier_fractions.quantile(BASELINE_QUANTILE))
    if fraction < min((1 + baseline_fraction) / 2, MAX_SILENT_FRACTION):
        return None
    first_index = int(np.argmax(day_ages <= onset_age + 1))
    hours, is_earlier = observations["time"].dt.hour.to_numpy(), day_ages > onset_age
    hourly_fractions = pandas.Series(fractions[is_earlier]).groupby(hours[is_earlier]).median()
    expected_fractions = hourly_fractions.reindex(hours).fillna(baseline_fraction).to_numpy()
    excesses = (fractions - expected_fractions / 2)[first_index:]
    onset_index = first_index + find_onset_index(excesses, fraction / 2 - 1e-6)
    return FailureRate(fraction, baseline_fraction, _get_time(observations, onset_index))


def _get_time(observations: pandas.DataFrame, index: int) -> datetime | None:
    time = observations["time"].iloc[index]
    return None if pandas.isna(time) else time.to_pydatetime()
