"""Combine the checks of schedule, failure rates and drift into one status for each site."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas

from asc_pipeline.analysis.health import drift, failure_rates, schedule
from asc_pipeline.analysis.health.observations import load_observations
from asc_pipeline.analysis.health.sampling import FeatureSampler, SegmentSample
from asc_pipeline.datasets.recording_metadata.clocks import is_implausible
from asc_pipeline.datasets.recording_metadata.periods import Period
from asc_pipeline.errors import AscError, InputError
from asc_pipeline.formatting import format_count, format_duration, format_names
from asc_pipeline.inference.batch.ingestion_log import read_ingestion_log
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.health import (
    FeatureSource,
    HealthReport,
    IngestionLog,
    SiteHealth,
    SiteStatus,
)
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.store import Store

MAX_UPDATE_AGE = 2 * schedule.DAY


class UnhealthySiteError(AscError):
    """A site is silent, has stopped uploading, sends unreadable files or has drifted."""

    exit_status = 4


class _Problem(NamedTuple):
    status: SiteStatus
    detail: str
    since: datetime | None


def build_health_report(
    directory: str,
    *,
    store: Store | None,
    period: Period,
    check_time: datetime | None = None,
) -> HealthReport:
    """Return the state of each site of the batch directory `directory`. See `check_health`."""
    log = read_ingestion_log(directory)
    observations = load_observations(directory, log)
    if observations.empty:
        raise InputError(
            f"{urls.redact_url(directory)} has no predictions. Expected a directory that "
            "`asc predict --out DIR/` wrote."
        )
    observations, notes = _select_observations(observations, period, check_time)
    # Later updates show nothing about the end of `period`.
    clock = schedule.resolve_clock(observations, IngestionLog() if period.end else log, check_time)
    sites = {str(site): group for site, group in observations.groupby("site")}
    problems = {
        site: problem
        for site, group in sites.items()
        if (problem := _find_recording_problem(group, log, clock))
    }
    sampler = FeatureSampler(_resolve_feature_source(log, store))
    samples = {}
    for site, group in sites.items():
        # Silence has its own check, and would hide or imitate a drift.
        audible = group[group["time"].notna() & (group["silent_seconds"] < 0.5 * group["seconds"])]
        if site not in problems and len(audible):
            samples[site] = sampler.read_sample(audible)
    whitening_matrix = drift.compute_whitening_matrix(list(samples.values()))
    for site, sample in samples.items():
        if site_drift := drift.detect_drift(sample, whitening_matrix):
            problems[site] = _Problem("drifted", _describe_drift(site_drift), site_drift.since)
    return HealthReport(
        sites=[_describe_site(site, group, problems.get(site)) for site, group in sites.items()],
        as_of=clock.now.replace(microsecond=0) if clock else None,
        notes=[*notes, *_diagnose_samples(samples), *_diagnose_update_age(log)],
    )


def _select_observations(
    observations: pandas.DataFrame, period: Period, check_time: datetime | None
) -> tuple[pandas.DataFrame, list[Diagnostic]]:
    """Return the observations to check, and notes on those without a usable time.

    Those are kept only for a site that has no others.
    """
    times, is_estimated = observations["time"], observations["is_time_estimated"]
    dates = times.dt.floor("D")
    implausible_dates = [date for date in dates.dropna().unique() if is_implausible(date)]
    times = times.mask(dates.isin(implausible_dates))
    # A modification time may be that of a much later copy.
    times = times.mask(is_estimated, times.clip(upper=times[~is_estimated].max()))
    observations = observations.assign(time=times).sort_values("time", kind="stable")
    times, site_names = observations["time"], observations["site"]
    has_time = times.notna()
    is_selected = has_time | ~site_names.isin(site_names[has_time].unique())
    for bound, is_lower in ((period.start, True), (period.end, False), (check_time, False)):
        if bound:
            is_before = _compare_times(observations, bound)
            is_selected &= has_time & (~is_before if is_lower else is_before)
    if not is_selected.any():
        raise InputError("No recording has a time in the range of --since, --until and --as-of.")
    if has_time.all():
        return observations[is_selected], []
    untimed_sites = sorted(site_names[~has_time].unique())
    note = Diagnostic(
        "unknown-times",
        f"Recordings of {format_names(untimed_sites)} have no time, or an implausible one. They "
        "are checked only for silence and corruption, and only at a site without other recordings. "
        "Predict again with --time-pattern or --clock-correction.",
        sites=untimed_sites,
    )
    return observations[is_selected], [note]


def _compare_times(observations: pandas.DataFrame, bound: datetime) -> pandas.Series:
    """Return whether each observation starts before `bound`, by the rule of `Period`."""
    times = observations["time"]
    if (bound_offset := bound.utcoffset()) is not None:
        shifts = bound_offset - pandas.to_timedelta(observations["utc_offset"], unit="h")
        times = times + shifts.fillna(timedelta())
    return times < bound.replace(tzinfo=None)


def _find_recording_problem(
    observations: pandas.DataFrame, log: IngestionLog, clock: schedule.ArchiveClock | None
) -> _Problem | None:
    """Return the first of `stopped`, `unreadable` and `silent` that applies to one site."""
    last_time = observations["time"].iloc[-1]
    scope = "" if pandas.isna(last_time) else " in its last day"
    if clock and scope:
        uploads = log.uploads.get(observations["site"].iloc[0])
        allowed_gap = schedule.compute_allowed_gap(observations, uploads, clock)
        gap = clock.now - schedule.get_end_times(observations).max()
        if gap >= allowed_gap:
            detail = (
                f"No recording for {_format_interval(gap)}; its schedule allows "
                f"{_format_interval(allowed_gap)}"
            )
            return _Problem("stopped", detail, last_time.to_pydatetime())
    if rate := failure_rates.detect_unreadable_files(observations):
        reason = observations["reason"].dropna().iloc[-1]
        detail = f"{rate.fraction:.0%} of the recordings{scope} are unreadable: {reason}"
        return _Problem("unreadable", detail, rate.since)
    readable = observations[observations["reason"].isna()]
    if rate := failure_rates.detect_silence(readable):
        detail = f"{rate.fraction:.0%} of the audio{scope} is silent"
        if rate.baseline_fraction is not None:
            detail += f"; its baseline is {rate.baseline_fraction:.0%}"
        return _Problem("silent", detail, rate.since)
    return None


def _format_interval(interval: timedelta) -> str:
    days = interval / schedule.DAY
    return f"{days:.1f} days" if days >= 2 else f"{24 * days:.0f} h"


def _describe_drift(site_drift: drift.Drift) -> str:
    change = site_drift.change
    return {
        "level": f"The level is {abs(change):.0f} dB {'above' if change > 0 else 'below'} its "
        "baseline",
        "features": f"The sound differs from its baseline by {change:.1f} times the usual daily "
        "variation",
        "unfamiliar": f"The fraction flagged unfamiliar differs from its baseline by {change:+.0%}",
    }[site_drift.quantity]


def _describe_site(
    site: str, observations: pandas.DataFrame, problem: _Problem | None
) -> SiteHealth:
    last_time = observations["time"].iloc[-1]
    if not problem:
        detail = f"{format_duration(observations['seconds'].sum())} recorded"
        if unreadable_count := int(observations["reason"].count()):
            detail += f"; {format_count(unreadable_count, 'unreadable file')}"
        problem = _Problem("ok", detail, None)
    since = problem.since and problem.since.replace(microsecond=0)
    return SiteHealth(
        site=site,
        status=problem.status,
        detail=problem.detail + (f" (since {since:%Y-%m-%d %H:%M})" if since else ""),
        since=since,
        last_recording=None if pandas.isna(last_time) else last_time.to_pydatetime(),
    )


def _resolve_feature_source(log: IngestionLog, store: Store | None) -> FeatureSource | None:
    """Return the log's source, in `store` if given. A recorded store that is gone is skipped."""
    if log.features:
        for candidate in map(Store, [store] if store else [log.features.store, None]):
            if candidate.exists:
                return log.features.model_copy(update={"store": candidate.url})
    return None


def _diagnose_samples(samples: Mapping[str, SegmentSample]) -> Iterator[Diagnostic]:
    min_day_count = drift.MIN_BASELINE_DAY_COUNT + drift.MIN_ANOMALOUS_DAY_COUNT
    new_sites = [site for site, item in samples.items() if len(set(item.day_ages)) < min_day_count]
    if new_sites:
        yield Diagnostic(
            "short-history",
            f"Drift is not checked at {format_names(new_sites)}: that takes {min_day_count} days "
            "with recordings.",
            sites=new_sites,
        )
    featureless_sites = [
        site
        for site, sample in samples.items()
        if site not in new_sites
        and len(set(sample.day_ages[~np.isnan(sample.vectors[:, 0])])) < min_day_count
    ]
    if featureless_sites:
        yield Diagnostic(
            "missing-features",
            f"The deep features of {format_names(featureless_sites)} were not found, so only a "
            "severe drift is detected. Pass the model's --store, and predict into this directory "
            "once with this release.",
            sites=featureless_sites,
        )


def _diagnose_update_age(log: IngestionLog) -> Iterator[Diagnostic]:
    if log.updated_at and (age := datetime.now(UTC) - log.updated_at) > MAX_UPDATE_AGE:
        yield Diagnostic(
            "stale-directory",
            f"The directory was last updated {_format_interval(age)} ago, and this is the state "
            "at that time. If the recorders are still running, check the scheduled job.",
            updated_at=log.updated_at,
        )
