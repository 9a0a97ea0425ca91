"""Sum the time recorded, and the time of each label, by site, time or a table's column."""

from collections.abc import Sequence
from datetime import tzinfo

import pandas

from asc_pipeline.analysis.summaries import local_times
from asc_pipeline.analysis.summaries.batch_rows import (
    BUILT_IN_GROUP_COLUMNS,
    FLAGS,
    TIME_COLUMNS,
    BatchReader,
)
from asc_pipeline.analysis.summaries.period_rows import PeriodRowFilter
from asc_pipeline.datasets.recording_metadata import clocks
from asc_pipeline.datasets.recording_metadata.periods import Period
from asc_pipeline.datasets.tabular.columns import normalize_heading
from asc_pipeline.errors import InputError
from asc_pipeline.models.problem_types import PROBLEM_TYPES, get_problem_type
from asc_pipeline.schemas.summaries import Summary
from asc_pipeline.storage.filesystem import urls

WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
OUTPUT_COLUMNS = {"label", "flag", "seconds", "share", "recorded"}
DURATION_COLUMNS = ["seconds", "recorded"]
MAX_READ_ATTEMPT_COUNT = 5


def summarize_batch_directory(
    directory: str,
    by: Sequence[str],
    timezone: str | None,
    clock_zone: str | None,
    period: Period | None = None,
) -> Summary:
    """Summarise a batch directory, with one part in memory at a time.

    The arguments are those of `asc_pipeline.summary`.

    Raises:
        InputError: If the directory has no predictions, keeps changing, or lacks what `by` needs.
    """
    group_columns = _normalize_group_columns(by)
    output_zone, input_zone = map(clocks.parse_time_zone, (timezone, clock_zone))
    for _ in range(MAX_READ_ATTEMPT_COUNT):  # A batch may be merging its parts.
        row_filter = PeriodRowFilter(period, output_zone, input_zone) if period else None
        reader = BatchReader(directory, group_columns, input_zone, row_filter)
        part_totals = [_sum_part(rows, group_columns, output_zone) for rows in reader]
        if reader.is_consistent():
            break
    else:
        raise InputError(f"{urls.redact_url(directory)} keeps changing. Try again in a moment.")
    period_notes = row_filter.diagnose_rows() if row_filter else []
    if not part_totals and row_filter and row_filter.row_count:
        message = f"No recording in {urls.redact_url(directory)} is selected by {period}."
        raise InputError(" ".join([message, *period_notes]))
    if not part_totals:
        raise InputError(
            f"{urls.redact_url(directory)} holds no predictions. Expected a directory that "
            "`asc predict MODEL AUDIO --timeline --out DIR/` wrote."
        )
    reader.check_rows(has_output_zone=output_zone is not None)

    totals = _sum_durations(pandas.concat(part_totals), group_columns)
    if group_columns:
        groups = totals.groupby(group_columns, dropna=False)
        totals["recorded"] = groups["recorded"].transform("sum")
    else:
        totals["recorded"] = totals["recorded"].sum()
    totals.insert(len(totals.columns) - 1, "share", totals["seconds"] / totals["recorded"])
    if any(get_problem_type(task).is_multi_label for task in reader.tasks):
        totals = _add_absent_labels(totals, group_columns)
    if "weekday" in group_columns:
        totals["weekday"] = totals["weekday"].map(dict(enumerate(WEEKDAYS)))
    return Summary(
        by=group_columns,
        rows=totals.astype(object).where(totals.notna(), None).to_dict("records"),
        notes=[*period_notes, *reader.diagnose_rows(has_output_zone=output_zone is not None)],
    )


def _normalize_group_columns(column_names: Sequence[str]) -> list[str]:
    """Return the names without duplicates, and the built-in ones in their standard spelling."""
    group_columns = [
        normalize_heading(name) if normalize_heading(name) in BUILT_IN_GROUP_COLUMNS else name
        for name in column_names
    ]
    if reserved_names := OUTPUT_COLUMNS.intersection(group_columns):
        raise InputError(f"Every summary has the column {min(reserved_names)}. Omit it from --by.")
    return list(dict.fromkeys(group_columns))


def _sum_durations(rows: pandas.DataFrame, group_columns: list[str]) -> pandas.DataFrame:
    groups = rows.groupby([*group_columns, "label", "flag"], dropna=False)
    return groups[DURATION_COLUMNS].sum().reset_index()


def _sum_part(
    rows: pandas.DataFrame, group_columns: list[str], output_zone: tzinfo | None
) -> pandas.DataFrame:
    """Return one part's `seconds` and `recorded` seconds by group, label and flag."""
    if any(name in TIME_COLUMNS for name in group_columns):
        rows = _assign_time_columns(
            local_times.split_by_local_hour(rows, output_zone), group_columns
        )
    timed_tasks = [task for task, problem in PROBLEM_TYPES.items() if problem.is_timed]
    multi_label_tasks = [task for task, problem in PROBLEM_TYPES.items() if problem.is_multi_label]
    is_timed = rows["task"].isin(timed_tasks)
    is_event = is_timed & rows["label"].notna()
    has_tags = rows["task"].isin(multi_label_tasks) & ~is_timed

    # Tags and events may overlap, so they add nothing to `recorded`. Rows without a label do.
    unflagged_seconds = rows["seconds"] - sum(rows[f"{flag}_seconds"] for flag in FLAGS)
    unflagged_rows = rows.assign(
        flag=None, seconds=unflagged_seconds, recorded=unflagged_seconds.where(~is_event, 0)
    )
    tag_rows = unflagged_rows[has_tags].explode("labels").dropna(subset="labels")
    row_sets = [
        unflagged_rows.assign(label=rows["label"].where(~has_tags)),
        tag_rows.assign(label=tag_rows["labels"], recorded=0.0),
    ]
    for flag in FLAGS:
        seconds = rows[f"{flag}_seconds"]
        row_sets.append(rows.assign(label=None, flag=flag, seconds=seconds, recorded=seconds))
    column_names = [*group_columns, "label", "flag", *DURATION_COLUMNS]
    all_rows = pandas.concat(
        [row_set[column_names].astype({"label": object, "flag": object}) for row_set in row_sets]
    )
    return _sum_durations(all_rows[all_rows["seconds"] > 1e-6], group_columns)


def _assign_time_columns(rows: pandas.DataFrame, group_columns: list[str]) -> pandas.DataFrame:
    """Derive `year`, `weekday`, `hour` and, if they are grouped by, `date` and `month`."""
    times = rows["time"]
    rows = rows.assign(
        year=times.dt.year.astype("Int64"),
        weekday=times.dt.day_of_week.astype("Int64"),
        hour=times.dt.hour.astype("Int64"),
    )
    for column_name, unit in (("date", "D"), ("month", "M")):
        if column_name in group_columns:
            iso_dates = times.to_numpy().astype(f"datetime64[{unit}]").astype(str)
            rows[column_name] = pandas.Series(iso_dates, rows.index).where(times.notna())
    return rows


def _add_absent_labels(totals: pandas.DataFrame, group_columns: list[str]) -> pandas.DataFrame:
    """Give each group that has unflagged audio a row for every label, with 0 if it is absent."""
    labels = totals[["label"]].dropna().drop_duplicates()
    if labels.empty:
        return totals
    is_unlabelled = totals["label"].isna() & totals["flag"].isna()
    zero_rows = totals[is_unlabelled].drop(columns="label").merge(labels, "cross")
    rows = pandas.concat([totals[~is_unlabelled], zero_rows.assign(seconds=0.0, share=0.0)])
    rows = rows.drop_duplicates([*group_columns, "label", "flag"])
    return rows.sort_values([*group_columns, "label"])
