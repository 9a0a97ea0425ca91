"""Summaries of hand-written batch rows: local hours, mixed thresholds and implausible times."""

from datetime import datetime, timedelta

import pandas
import pytest

from asc_pipeline.analysis.summaries import daily_plot
from asc_pipeline.analysis.summaries.aggregation import summarize_batch_directory
from asc_pipeline.cli import archive as archive_cli

PARIS = "Europe/Paris"


def build_row(file_start, start=0, seconds=600, **overrides):
    return {
        "path": f"{file_start}.wav",
        "start": float(start),
        "label": "rain",
        "site": "pond",
        "time": datetime.fromisoformat(file_start) + timedelta(seconds=start),
        "utc_offset": float("nan"),
        "seconds": float(seconds),
        "silent_seconds": 0.0,
        "unfamiliar_seconds": 0.0,
        "run": "city",
        "model": "abc",
        "min_confidence": 0.0,
        "timeline": True,
        "task": "classes",
    } | overrides


def write_rows(directory, rows):
    pandas.DataFrame(rows).to_parquet(directory / f"part-20260101T{0:012}-{0:032}.parquet")
    return str(directory)


def get_minutes(summary, column):
    return {row[column]: round(row["seconds"] / 60, 6) for row in summary.rows}


@pytest.mark.parametrize("row_seconds", [600, 10_800])
@pytest.mark.parametrize(
    ("file_start", "timezone", "expected_minutes"),
    [
        ("2026-03-29 01:30", PARIS, {1: 30, 3: 60, 4: 60, 5: 30}),
        ("2026-03-29 01:30", None, {1: 30, 3: 60, 4: 60, 5: 30}),
        ("2026-03-29 01:30", "UTC", {0: 30, 1: 60, 2: 60, 3: 30}),
        ("2026-03-29 02:30", "UTC", {1: 30, 2: 60, 3: 60, 4: 30}),
        ("2026-10-25 01:30", PARIS, {1: 30, 2: 120, 3: 30}),
        ("2026-10-25 01:30", "UTC", {23: 30, 0: 60, 1: 60, 2: 30}),
        ("2026-10-25 01:30", "Asia/Kathmandu", {5: 45, 6: 60, 7: 60, 8: 15}),
    ],
)
def test_summarize_counts_real_hours_across_daylight_saving_change(
    tmp_path, file_start, timezone, expected_minutes, row_seconds
):
    rows = [build_row(file_start, start, row_seconds) for start in range(0, 10_800, row_seconds)]
    summary = summarize_batch_directory(write_rows(tmp_path, rows), ["hour"], timezone, PARIS)
    assert get_minutes(summary, "hour") == expected_minutes


def test_summarize_uses_each_rows_stored_zone(tmp_path):
    rows = [
        build_row("2026-03-29 01:30", 0, 3600, utc_offset=1.0, clock_zone=PARIS),
        build_row("2026-03-29 10:55", utc_offset=-4.0),
        build_row("2026-03-29 20:00"),
        build_row("2026-03-29 22:00", time=None),
    ]
    summary = summarize_batch_directory(write_rows(tmp_path, rows), ["hour"], None, None)
    assert get_minutes(summary, "hour") == {1: 30, 3: 30, 10: 5, 11: 5, 20: 10, None: 10}


@pytest.mark.parametrize(
    ("first", "second"),
    [({}, {"min_confidence": 0.8}), ({"model": "abc/11"}, {"model": "abc/22"})],
)
def test_summarize_reports_and_separates_mixed_thresholds(tmp_path, first, second):
    rows = [build_row("2024-05-01 06:00", **first), build_row("2024-05-02 06:00", **second)]
    directory = write_rows(tmp_path, rows)
    (note,) = summarize_batch_directory(directory, ["site"], None, None).notes
    assert note.code == "mixed-thresholds"
    assert "--by thresholds" in note and "--relabel" not in note
    separated = summarize_batch_directory(directory, ["thresholds"], None, None)
    assert list(get_minutes(separated, "thresholds").values()) == [10, 10]
    assert not separated.notes


def test_summarize_reports_two_models_with_one_name(tmp_path):
    rows = [build_row("2024-05-01 06:00"), build_row("2024-05-02 06:00", model="def")]
    (note,) = summarize_batch_directory(write_rows(tmp_path, rows), ["site"], None, None).notes
    assert note.code == "mixed-models" and "--relabel" in note


def test_summarize_reports_implausible_time(tmp_path):
    directory = write_rows(tmp_path, [build_row("1970-01-01 00:04", 600)])
    (note,) = summarize_batch_directory(directory, ["date"], None, None).notes
    assert "pond=1970-01-01T00:04:00/" in note


def test_summary_plot_uses_clock_zone(tmp_path, monkeypatch):
    plotted = []
    monkeypatch.setattr(
        daily_plot, "plot_daily_pattern", lambda summary, _: plotted.append(summary) or b""
    )
    directory = write_rows(tmp_path, [build_row("2024-05-01 06:00")])
    archive_cli.summarize_predictions(
        directory, timezone=PARIS, clock_zone="UTC", plot=f"{tmp_path}/day.png"
    )
    assert get_minutes(plotted[0], "hour") == {8: 10}
