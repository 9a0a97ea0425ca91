"""Statuses of synthetic batch directories, which have rows and an ingestion log but no store."""

from datetime import UTC, datetime, timedelta

import pandas
import pytest

from asc_pipeline import InputError
from asc_pipeline.api.health import check_health
from asc_pipeline.inference.batch import parts
from asc_pipeline.inference.batch.ingestion_log import write_ingestion_log
from asc_pipeline.schemas.health import IngestionLog, SiteUploads, UnreadableFile

START_TIME = datetime(2024, 6, 3)  # A Monday


def list_times(day_count, hours=range(0, 24, 4), weekday_count=7):
    return [
        START_TIME + timedelta(days=day, hours=hour)
        for day in range(day_count)
        for hour in hours
        if day % 7 < weekday_count
    ]


def write_site(directory, site, times, is_silent=lambda time: False, **columns):
    rows = [
        {"source": f"/{site}/{index}.wav", "content": f"{site}{index}", "site": site, "time": time}
        | {"seconds": 60, "silent_seconds": 60 * is_silent(time), "unfamiliar_seconds": 0}
        | columns
        for index, time in enumerate(times)
    ]
    part_url = (
        f"{directory}/part-20240101T{0:012}-{len(parts.list_parts(str(directory))):032}.parquet"
    )
    parts.replace_rows(part_url, set(), rows)


def write_unreadable_files(directory, site, times, **fields):
    files = {
        str(index): UnreadableFile(site=site, time=time, reason="it is empty", **fields)
        for index, time in enumerate(times)
    }
    write_ingestion_log(str(directory), IngestionLog(unreadable_files=files))


def write_uploads(directory, update_days_by_site, last_update_day):
    def get_update_time(day):
        return (START_TIME + timedelta(days=day)).replace(tzinfo=UTC)

    uploads = {
        site: SiteUploads(
            newest_recording=START_TIME, update_times=list(map(get_update_time, days))
        )
        for site, days in update_days_by_site.items()
    }
    log = IngestionLog(updated_at=get_update_time(last_update_day), uploads=uploads)
    write_ingestion_log(str(directory), log)


def get_statuses(directory, **options):
    return {site.site: site.status for site in check_health(directory, **options).sites}


def test_ended_archive_reports_only_the_site_that_stopped_earlier(tmp_path):
    write_site(tmp_path, "pond", list_times(6))
    write_site(tmp_path, "dawn", list_times(6, [5]))
    write_site(tmp_path, "wood", list_times(4))
    (problem,) = check_health(tmp_path).problems
    assert (problem.site, problem.status, problem.since) == ("wood", "stopped", list_times(4)[-1])
    assert set(get_statuses(tmp_path, as_of="now").values()) == {"stopped"}
    assert set(get_statuses(tmp_path, until="2024-06-06").values()) == {"ok"}


@pytest.mark.parametrize(
    ("day_count", "check_day", "expected_status"),
    [(19, 21.3, "ok"), (19, 23, "stopped"), (16, 18, "stopped"), (9, 11, "stopped")],
)
def test_weekend_gap_is_allowed_only_at_a_weekend(tmp_path, day_count, check_day, expected_status):
    write_site(tmp_path, "school", list_times(day_count, [9, 13, 17], weekday_count=5))
    statuses = get_statuses(tmp_path, as_of=START_TIME + timedelta(days=check_day))
    assert statuses == {"school": expected_status}


@pytest.mark.parametrize(
    ("update_days", "last_update_day", "expected_status"),
    [
        pytest.param([4, 5, 6], 6.1, "ok", id="repeated update"),
        pytest.param([4, 5, 6], 6.95, "stopped", id="night without uploads"),
        pytest.param([-8, -1, 6], 11, "ok", id="weekly uploads"),
        pytest.param([400], 410, "ok", id="import of an old archive"),
    ],
)
def test_idle_updates_advance_only_a_live_archive(
    tmp_path, update_days, last_update_day, expected_status
):
    write_site(tmp_path, "pond", list_times(6))
    write_uploads(tmp_path, {"pond": update_days}, last_update_day)
    assert get_statuses(tmp_path) == {"pond": expected_status}


def test_clocks_in_other_zones_or_in_the_future_stop_no_site(tmp_path):
    times = list_times(3, range(24))
    write_site(tmp_path, "west", times[:-15], utc_offset=-10)
    write_site(tmp_path, "east", [time + timedelta(hours=12) for time in times], utc_offset=12)
    write_site(tmp_path, "wrong", [datetime(2090, 1, 1)])
    report = check_health(tmp_path)
    assert not report.problems
    assert report.notes[0].values == {"sites": ["wrong"]}


def test_silence_is_compared_with_the_daily_cycle(tmp_path):
    onset = START_TIME + timedelta(days=4, hours=12)
    write_site(tmp_path, "quiet", list_times(7), lambda time: time.hour not in (12, 16))
    write_site(tmp_path, "failed", list_times(7), lambda time: time.hour < 8 or time >= onset)
    write_site(tmp_path, "repaired", list_times(7), lambda time: time < onset)
    write_site(tmp_path, "always", list_times(7), lambda time: True)
    problems = {site.site: (site.status, site.since) for site in check_health(tmp_path).problems}
    assert problems == {"failed": ("silent", onset), "always": ("silent", START_TIME)}


@pytest.mark.parametrize(("unreadable_count", "expected_status"), [(1, "ok"), (12, "unreadable")])
def test_unreadable_files_are_reported_unless_isolated(tmp_path, unreadable_count, expected_status):
    times = list_times(4)
    write_site(tmp_path, "pond", times[:-unreadable_count])
    write_unreadable_files(tmp_path, "pond", times[-unreadable_count:])
    (site,) = check_health(tmp_path).sites
    assert site.status == expected_status
    assert site.since == (times[-unreadable_count] if expected_status != "ok" else None)


def test_readable_file_at_the_same_time_replaces_an_unreadable_one(tmp_path):
    write_site(tmp_path, "pond", list_times(2))
    write_unreadable_files(tmp_path, "pond", list_times(2))
    assert get_statuses(tmp_path) == {"pond": "ok"}


def test_modification_time_of_unreadable_files_stops_no_other_site(tmp_path):
    write_site(tmp_path, "pond", list_times(4))
    write_site(tmp_path, "wood", list_times(2))
    write_unreadable_files(
        tmp_path, "wood", [None] * 3, modified_at=pandas.Timestamp("2025").timestamp()
    )
    assert get_statuses(tmp_path) == {"pond": "ok", "wood": "unreadable"}


def test_sites_without_times_are_checked_for_silence(tmp_path):
    write_site(tmp_path, "pond", [None] * 3)
    write_site(tmp_path, "wood", [None] * 3, lambda time: True)
    assert get_statuses(tmp_path) == {"pond": "ok", "wood": "silent"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"as_of": "soon"}, "--as-of"),
        ({"since": "2025-01-01"}, "--since"),
        ({"store": "absent"}, "absent"),
    ],
)
def test_invalid_option_raises_input_error(tmp_path, options, message):
    write_site(tmp_path, "pond", list_times(1))
    with pytest.raises(InputError, match=message):
        check_health(tmp_path, **options)


def test_directory_without_predictions_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="no predictions"):
        check_health(tmp_path)
