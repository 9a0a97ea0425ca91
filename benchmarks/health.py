"""Plant failures in a simulated month of 20 sites, and measure how `asc health` finds them."""

from datetime import timedelta

import pandas

from asc_pipeline.api.health import check_health
from benchmarks import site_simulation
from benchmarks.harness import print_row, time_asc

REPORTED_SEED = 2024  # The thresholds were chosen on seeds below 10.
FIRST_CHECKED_DAY = 8  # Sites need a week to show their schedules.


def evaluate_month(pool, directory, seed, scale):
    """Check a simulated month every midnight, and at each failure's deadline.

    Returns:
        The batch directory; its hours of audio; the failures, with `is_found` and the reported
        `since`; and the false alarms, as (site, status, time). An alarm that lasts counts once.
    """
    files, failures = site_simulation.simulate_month(pool, seed, scale)
    batch_directory = site_simulation.write_archive(pool, files, directory)
    midnights = [
        site_simulation.START_TIME + timedelta(day)
        for day in range(FIRST_CHECKED_DAY, site_simulation.DAY_COUNT + 1)
    ]
    failures = failures.set_index("site").assign(is_found=False, since=pandas.NaT)
    false_alarms, previous_alarms = [], set()
    for check_time in sorted({*midnights, *failures["deadline"]}):
        alarms = set()
        for site in check_health(batch_directory, as_of=check_time).problems:
            failure = failures.loc[site.site] if site.site in failures.index else None
            if failure is None or check_time <= failure["onset"]:
                alarms.add((site.site, site.status))
            elif site.status == failure["status"] and check_time <= failure["deadline"]:
                failures.loc[site.site, ["is_found", "since"]] = True, site.since
        false_alarms += [(*alarm, check_time) for alarm in sorted(alarms - previous_alarms)]
        previous_alarms = alarms
    return batch_directory, len(files) / 60, failures, false_alarms


def benchmark_health(workspace):
    """Print the failures that are found in time, the false alarms, and the command's duration."""
    pool = site_simulation.embed_pool(workspace)
    batch_directory, hours, failures, false_alarms = evaluate_month(
        pool, workspace.reset_path("health"), REPORTED_SEED, workspace.scale
    )
    missed = failures["failure"][~failures["is_found"]].to_dict()
    onset_errors = (failures["since"] - failures["onset"]).abs() / timedelta(hours=1)
    print_row(
        "health: failures found within two days of recording",
        f"{failures['is_found'].sum()} of {len(failures)}; missed: {missed or 'none'}",
    )
    print_row("health: false alarms", f"{len(false_alarms)} {false_alarms or ''}")
    print_row("health: median error of the onset", f"{onset_errors.median():.1f} h")
    timing = time_asc("health", batch_directory, exit_codes=(4,))
    print_row(f"asc health on {hours:,.0f} hours", timing)


ROWS = {"health": benchmark_health}
