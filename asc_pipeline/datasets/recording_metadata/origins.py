"""Resolves the site and start time of a clip from the sources in `recording_metadata`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import NamedTuple, Self

from asc_pipeline.datasets.recording_metadata import clocks, file_names, sites, table_cells
from asc_pipeline.datasets.tabular.columns import normalize_heading
from asc_pipeline.errors import InputError
from asc_pipeline.formatting import format_names
from asc_pipeline.schemas.base import Seconds
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.storage.filesystem import urls


class Origin(NamedTuple):
    """The site of a recording, and its start time if that is known."""

    site: str
    began: datetime | None  # The start of its file, by the recorder's clock; with a zone if known

    def get_time_columns(self, offset: Seconds) -> dict[str, datetime | float | str | None]:
        """Return `time`, `utc_offset` (hours) and `clock_zone` at `offset` seconds into the file.

        The offset is added in UTC, so the result is right across a daylight-saving change.
        """
        elapsed, start_time = timedelta(seconds=offset), self.began
        if not start_time or not start_time.tzinfo:
            local_time = start_time + elapsed if start_time else None
            return {"time": local_time, "utc_offset": None, "clock_zone": None}
        local_time = (start_time.astimezone(UTC) + elapsed).astimezone(start_time.tzinfo)
        return {
            "time": local_time.replace(tzinfo=None),
            "utc_offset": (local_time.utcoffset() or timedelta()) / timedelta(hours=1),
            "clock_zone": getattr(start_time.tzinfo, "key", None),
        }


@dataclass(frozen=True)
class Origins:
    """Resolve a clip's site and start time from its table row, its path or its file header.

    Args:
        time_pattern: As for `strptime`, to be found anywhere in the path.
        site_pattern: A regular expression, whose first group in the path is the site.
        clock_zone: The time zone of the recorders' clocks, for files that have none.
        clock_corrections: For wrong clocks, as `SITE=+1h30m` or `SITE=CLOCK_TIME/TRUE_TIME`.
    """

    time_pattern: str | None = None
    site_pattern: str | None = None
    clock_zone: str | None = None
    clock_corrections: Sequence[str] = ()
    name_evidence: file_names.NameEvidence = field(default_factory=file_names.NameEvidence)
    site_by_directory: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        clocks.parse_time_zone(self.clock_zone)
        _ = self._corrections  # Raises for an invalid correction before any work starts.
        if self.time_pattern:
            file_names.check_time_pattern(self.time_pattern)
        try:
            re.compile(self.site_pattern or "")
        except re.error as error:
            raise InputError(f"--site-pattern is not a regular expression: {error}.") from None

    @cached_property
    def _corrections(self) -> list[clocks.ClockCorrection]:
        return list(map(clocks.parse_clock_correction, self.clock_corrections))

    def with_neighbours(self, file_urls: Iterable[str]) -> Self:
        """Return a copy that uses the names in `file_urls` to resolve ambiguous names."""
        paths = set(map(urls.redact_url, file_urls))
        return replace(
            self,
            name_evidence=file_names.collect_name_evidence(paths),
            site_by_directory=sites.collect_dated_sites(map(urls.get_parent, paths)),
        )

    def resolve_origin(self, clip: Clip, stamp: datetime | None) -> Origin:
        """Return the origin of `clip`, where `stamp` is the start time in its file header.

        A table takes precedence over the name, and the name over `stamp`, which an editor may set.
        A time without a zone takes the zone of another source that has the same clock reading.
        """
        path = urls.redact_url(clip.file.url)
        cells = {
            normalize_heading(heading): text for heading, text in clip.extra_columns.items() if text
        }
        if self.time_pattern:
            name_time = file_names.parse_with_pattern(path, self.time_pattern)
        else:
            name_time = file_names.parse_file_name(path, self.name_evidence)
        start_time = name_time or stamp
        if cells:
            try:
                start_time = table_cells.resolve_start_time(cells, urls.get_name(path), start_time)
            except InputError as error:
                raise InputError(f"Row {clip.row} ({clip.path}): {error}") from None
        site = cells.get("site") or self._find_site(path, start_time)
        if not start_time:
            return Origin(site, None)
        zones = (
            source.tzinfo
            for source in (start_time, name_time, stamp)
            if source and source.tzinfo and table_cells.are_clocks_equal(source, start_time)
        )
        zone = next(zones, None) or clocks.parse_time_zone(self.clock_zone)
        start_time = start_time.replace(tzinfo=zone)
        correction = clocks.select_correction(self._corrections, site, path, start_time)
        return Origin(site, correction.apply(start_time) if correction else start_time)

    def diagnose_origins(self, origins: Iterable[Origin]) -> list[Diagnostic]:
        """Return notes on implausible start times, and on corrections for an unknown site."""
        recordings = {(site, start_time) for site, start_time in origins if start_time}
        known_sites = {site for site, _ in recordings}
        notes = clocks.describe_implausible_times(recordings)
        corrected_sites = {item.site for item in self._corrections if "/" not in item.site}
        if unknown_sites := sorted(corrected_sites - known_sites - {"*"}):
            message = (
                f"--clock-correction has no effect for {format_names(unknown_sites)}. The sites "
                f"with start times are: {format_names(sorted(known_sites), 10) or 'none'}."
            )
            notes.append(Diagnostic("unused-clock-corrections", message, sites=unknown_sites))
        return notes

    def _find_site(self, path: str, start_time: datetime | None) -> str:
        if self.site_pattern:
            match = re.search(self.site_pattern, path)
            return (match[bool(match.groups())] or "") if match else ""
        year = start_time.year if start_time else None
        return sites.find_site(urls.get_parent(path), year, self.site_by_directory)
