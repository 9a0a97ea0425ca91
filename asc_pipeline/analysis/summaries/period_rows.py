"""Select the rows of the recordings that start in a period."""

from datetime import datetime, timedelta, timezone, tzinfo

import numpy as np
import pandas

from asc_pipeline.analysis.summaries import local_times
from asc_pipeline.datasets.loaders.period_selection import diagnose_uncertain_times, is_in_period
from asc_pipeline.datasets.recording_metadata.periods import Period
from asc_pipeline.schemas.diagnostics import Diagnostic


class PeriodRowFilter:
    """The rule by which `predict` selects files for a period, applied to stored rows.

    Args:
        output_zone: The zone of bounds without a UTC offset. By default, each recorder's clock.
        clock_zone: The zone of rows that have a time but no UTC offset.
    """

    def __init__(
        self, period: Period, output_zone: tzinfo | None, clock_zone: tzinfo | None
    ) -> None:
        if output_zone and not period.has_zone:
            bounds = period.start, period.end
            period = Period(*(bound and bound.replace(tzinfo=output_zone) for bound in bounds))
        self.period = period
        self.clock_zone = clock_zone
        self.row_count = 0  # Selected or not
        self._untimed_paths: list[str] = []
        self._zoneless_paths: list[str] = []

    def select_rows(self, rows: pandas.DataFrame) -> pandas.DataFrame:
        """Return those of one part's `rows` whose file starts in the period."""
        self.row_count += len(rows)
        groups = rows.groupby(["source", "content"], dropna=False, sort=False)
        first_rows = groups.head(1)
        first_rows = first_rows.assign(time=local_times.get_file_start_times(first_rows))
        is_selected = np.zeros(len(first_rows), bool)
        columns = (first_rows[name] for name in ("path", "source", "time", "utc_offset"))
        for index, (path, source, clock_time, offset_hours) in enumerate(
            zip(*columns, strict=True)
        ):
            start_time = self._get_start_time(clock_time, offset_hours)
            is_included = is_in_period(self.period, start_time, source)
            is_selected[index] = bool(is_included)
            if is_included is None:
                self._untimed_paths.append(path)
            elif is_included and self.period.has_zone and start_time and not start_time.tzinfo:
                self._zoneless_paths.append(path)
        return rows[is_selected[groups.ngroup().to_numpy()]]

    def diagnose_rows(self) -> list[Diagnostic]:
        """Return notes on the recordings without a time or a zone in the rows so far."""
        return list(diagnose_uncertain_times(self._untimed_paths, self._zoneless_paths))

    def _get_start_time(self, clock_time: pandas.Timestamp, offset_hours: float) -> datetime | None:
        if pandas.isna(clock_time):
            return None
        zone = (
            self.clock_zone if np.isnan(offset_hours) else timezone(timedelta(hours=offset_hours))
        )
        start_time: datetime = clock_time.to_pydatetime()
        return start_time.replace(tzinfo=zone)
