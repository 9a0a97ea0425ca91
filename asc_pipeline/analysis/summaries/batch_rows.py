"""Read a batch directory one part at a time, and diagnose what its rows cannot show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from itertools import chain

import pandas

from asc_pipeline.analysis.summaries import local_times
from asc_pipeline.analysis.summaries.period_rows import PeriodRowFilter
from asc_pipeline.datasets.recording_metadata import clocks
from asc_pipeline.datasets.tabular.columns import normalize_heading
from asc_pipeline.errors import InputError
from asc_pipeline.formatting import format_count, format_names
from asc_pipeline.inference.batch import parts
from asc_pipeline.prefetch import map_with_prefetch
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.storage.filesystem import objects, urls

TIME_COLUMNS = ("year", "month", "date", "weekday", "hour")
BUILT_IN_GROUP_COLUMNS = ("site", *TIME_COLUMNS, "path", "run", "thresholds")
FLAGS = ("silent", "unfamiliar")
REQUIRED_COLUMNS = (
    *("path", "label", "site", "time", "utc_offset", "seconds", "run", "timeline"),
    *("task", "labels", "start", "clock_zone", "model", "min_confidence", "content"),
    *(f"{flag}_seconds" for flag in FLAGS),
)
COLUMN_TYPES = {"time": "datetime64[us]", "start": float, "utc_offset": float, "clock_zone": object}
MIN_LONG_RECORDING_SECONDS = 60
RELABEL_CAVEAT = "Recordings with neither audio nor stored features keep their rows."


class BatchReader:
    """One pass over a batch directory. Iteration yields each part as a data frame.

    `check_rows` and `diagnose_rows` report on the parts that have been yielded.

    Args:
        group_columns: The columns that the summary groups by. Each frame has those that come from
            the archive's table, and `thresholds`.
        clock_zone: The zone to assign to rows that have a time but no UTC offset.
        row_filter: Selects the rows of a period. A part that has none is not yielded.
    """

    def __init__(
        self,
        directory: str,
        group_columns: Sequence[str],
        clock_zone: tzinfo | None,
        row_filter: PeriodRowFilter | None = None,
    ) -> None:
        self.directory = directory
        self.group_columns = group_columns
        self.clock_zone = clock_zone
        self.row_filter = row_filter
        self.groups_by_time = any(name in TIME_COLUMNS for name in group_columns)
        self.extra_columns = [name for name in group_columns if name not in BUILT_IN_GROUP_COLUMNS]
        self.tasks: set[str] = set()
        self._part_urls = [file.url for file in parts.list_parts(directory)]
        self._merging_part = parts.read_part(f"{directory}/{parts.MERGE_FILENAME}", None)
        self._available_columns: set[str] = set()
        self._runs: set[str] = set()
        self._legacy_paths: list[str] = []  # Written before rows had a duration
        self._untimed_paths: list[str] = []
        self._zoneless_paths: list[str] = []
        self._long_paths: list[str] = []  # Long recordings with a single row
        self._utc_offsets: set[float] = set()
        self._has_times = False
        self._implausible_times: set[tuple[str, datetime]] = set()  # (site, start of a file)
        self._thresholds_by_model: dict[tuple[str, str], set[str]] = defaultdict(set)

    def __iter__(self) -> Iterator[pandas.DataFrame]:
        merging_part = self._merging_part
        replaced_names = parts.list_merged_parts(merging_part) if merging_part is not None else []
        column_names = [*REQUIRED_COLUMNS, *(["columns"] if self.extra_columns else [])]
        column_names += ["source"] if self.row_filter else []
        part_urls = (url for url in self._part_urls if urls.get_name(url) not in replaced_names)
        part_tables = map_with_prefetch(
            lambda url: parts.read_part(url, column_names), part_urls, threads=4, ahead=8
        )
        for table in chain(part_tables, [merging_part]):
            if table is None:
                continue
            rows = table.to_pandas().reindex(columns=column_names).astype(COLUMN_TYPES)
            if self.row_filter:
                rows = self.row_filter.select_rows(rows)
            if len(rows):
                yield self._prepare_rows(rows)

    def is_consistent(self) -> bool:
        """Return whether no merge of parts has begun or ended since the directory was listed."""
        current_urls = {file.url for file in parts.list_parts(self.directory)}
        is_merging = objects.stat_file(f"{self.directory}/{parts.MERGE_FILENAME}") is not None
        was_merging = self._merging_part is not None
        return current_urls.issuperset(self._part_urls) and is_merging == was_merging

    def check_rows(self, *, has_output_zone: bool) -> None:
        """Raise `InputError` if the rows lack a column, time or zone that the summary needs."""
        for name in self.extra_columns:
            if normalize_heading(name) not in self._available_columns:
                choices = ", ".join([*BUILT_IN_GROUP_COLUMNS, *sorted(self._available_columns)])
                raise InputError(f"Cannot summarise by {name!r}. Choose --by from {choices}.")
        if not self.groups_by_time:
            return
        if self._untimed_paths and not self._has_times:
            raise InputError(
                f"No recording has a known time, such as {self._untimed_paths[0]}. Predict into "
                "this directory again with --time-pattern, as in '%d-%m-%Y_%H%M', which decodes no "
                "audio. Or summarise --by site."
            )
        if has_output_zone and self._zoneless_paths:
            raise InputError(
                f"The time zone of {format_names(self._zoneless_paths, 3)} is not known. Give the "
                "zone of the recorders' clocks, as in --clock-zone UTC."
            )

    def diagnose_rows(self, *, has_output_zone: bool) -> list[Diagnostic]:
        """Return a note on each property of the rows that could make the summary misleading."""
        notes = list(self._diagnose_recordings())
        if self.groups_by_time and not has_output_zone:
            notes += self._diagnose_zones()
        notes += self._diagnose_models()
        return [*notes, *clocks.describe_implausible_times(self._implausible_times)]

    def _prepare_rows(self, rows: pandas.DataFrame) -> pandas.DataFrame:
        """Record what the rows contain, drop those without a duration, and add group columns."""
        is_legacy, has_time = rows["seconds"].isna(), rows["time"].notna()
        if self.groups_by_time and has_time.any():
            self._collect_implausible_times(rows[has_time])
            if self.clock_zone:
                rows = local_times.assign_clock_zone(rows, self.clock_zone)

        def list_paths(is_selected: pandas.Series) -> list[str]:
            return rows["path"][is_selected].unique().tolist()

        is_long = rows["seconds"] >= MIN_LONG_RECORDING_SECONDS
        self._legacy_paths += list_paths(is_legacy)
        self._untimed_paths += list_paths(~is_legacy & ~has_time)
        self._zoneless_paths += list_paths(has_time & rows["utc_offset"].isna())
        self._long_paths += list_paths(is_long & ~rows["timeline"])
        self._runs.update(rows["run"].unique())
        self.tasks.update(rows["task"].dropna().unique())
        self._utc_offsets.update(rows["utc_offset"].dropna().unique())
        self._has_times |= bool(has_time.any())
        rows = self._assign_thresholds(rows[~is_legacy])
        return self._assign_extra_columns(rows) if self.extra_columns else rows

    def _collect_implausible_times(self, rows: pandas.DataFrame) -> None:
        first_rows = rows.drop_duplicates(["path", "content"])
        start_times = local_times.get_file_start_times(first_rows)
        self._implausible_times.update(
            (site, start_time)
            for site, start_time in zip(first_rows["site"], start_times, strict=True)
            if clocks.is_implausible(start_time)
        )

    def _assign_thresholds(self, rows: pandas.DataFrame) -> pandas.DataFrame:
        """Add a `thresholds` column that names each row's decision rule, and record the rules."""
        rule_groups = rows.fillna({"min_confidence": 0}).groupby(
            ["run", rows["model"].astype(object).fillna(""), "min_confidence"]
        )
        rule_names = []
        for run, model, min_confidence in rule_groups.size().index:
            model_identity, _, digest = model.partition("/")
            rule_name = f"set {digest}" if digest else f"min_confidence={min_confidence:g}"
            rule_names.append(rule_name)
            self._thresholds_by_model[run, model_identity].add(rule_name)
        return rows.assign(thresholds=rule_groups.ngroup().map(dict(enumerate(rule_names))))

    def _assign_extra_columns(self, rows: pandas.DataFrame) -> pandas.DataFrame:
        """Replace `columns`, which holds (heading, value) pairs, with `extra_columns`."""
        row_cells = [
            {normalize_heading(heading): value for heading, value in pairs}
            for pairs in rows.pop("columns")
        ]
        self._available_columns.update(*row_cells)
        column_values = {
            name: [cells.get(normalize_heading(name)) for cells in row_cells]
            for name in self.extra_columns
        }
        return rows.assign(**column_values)

    def _diagnose_recordings(self) -> Iterator[Diagnostic]:
        if legacy_count := len(self._legacy_paths):
            yield Diagnostic(
                "rows-without-duration",
                f"Skipped {format_count(legacy_count, 'recording')} whose rows have no duration. "
                "Predict again with --relabel.",
                recording_count=legacy_count,
            )
        if self.groups_by_time and (untimed_count := len(self._untimed_paths)):
            yield Diagnostic(
                "unknown-times",
                f"{format_count(untimed_count, 'recording')} have no known time: "
                f"{format_names(self._untimed_paths, 3)}. They are on separate rows.",
                recording_count=untimed_count,
            )
        if long_count := len(self._long_paths):
            yield Diagnostic(
                "long-recordings-without-timeline",
                f"{format_count(long_count, 'long recording')} have one label for their entire "
                "duration. Predict with --timeline for an accurate summary.",
                recording_count=long_count,
            )

    def _diagnose_zones(self) -> Iterator[Diagnostic]:
        if len(self._utc_offsets) + bool(self._zoneless_paths) > 1:
            yield Diagnostic(
                "mixed-time-zones",
                "Times are by each recorder's clock, and those may be in different time zones. "
                "--timezone converts them to one.",
            )
        elif self._utc_offsets == {0}:
            yield Diagnostic(
                "utc-times",
                "Times are in UTC, as the recorders' clocks were. --timezone gives local times.",
            )

    def _diagnose_models(self) -> Iterator[Diagnostic]:
        runs = sorted(self._runs)
        model_count = sum(bool(identity) for _, identity in self._thresholds_by_model)
        if len(runs) > 1:
            yield Diagnostic(
                "mixed-runs",
                f"The labels come from several models: {format_names(runs)}. Predict with "
                f"--relabel to use one. {RELABEL_CAVEAT} --by run separates them.",
                runs=runs,
            )
        elif model_count > 1:
            yield Diagnostic(
                "mixed-models",
                "The labels come from several models with one name. Predict with --relabel to use "
                f"one. {RELABEL_CAVEAT}",
                model_count=model_count,
            )
        mixed_sets = [names for names in self._thresholds_by_model.values() if len(names) > 1]
        if mixed_sets and "thresholds" not in self.group_columns:
            rule_names = sorted(set[str]().union(*mixed_sets))
            yield Diagnostic(
                "mixed-thresholds",
                f"The rows were decided with different thresholds ({format_names(rule_names)}), so "
                "their shares are not comparable. Predict into this directory again to apply one "
                f"set. {RELABEL_CAVEAT} --by thresholds separates them.",
                thresholds=rule_names,
            )
