"""Correction of the sites and times of rows whose files are not listed."""

import re
from dataclasses import replace
from datetime import datetime, time

from asc_pipeline.datasets.recording_metadata.origins import Origins
from asc_pipeline.errors import InputError
from asc_pipeline.inference.batch.entries import Entry
from asc_pipeline.inference.batch.placement import Placement
from asc_pipeline.storage.filesystem import urls


def get_unlisted_placement(entry: Entry, origins: Origins, *, use_options: bool) -> Placement:
    """Return the placement of an entry without a listed file. It never loses a known time.

    With `use_options`, any options in `origins` apply as they do to listed files.
    """
    old_placement = entry.placement
    options = origins.time_pattern, origins.site_pattern, origins.clock_zone
    try:
        if use_options and (any(options) or origins.clock_corrections):
            new_placement = Placement.from_clip(entry.to_clip(), old_placement.stamp, origins)
            if new_placement.start_time or not old_placement.start_time:
                return (
                    old_placement if new_placement.digest == old_placement.digest else new_placement
                )
        if not entry.version:
            return _migrate_placement(entry, origins)
    except InputError:  # Its table had a time that is now invalid.
        return old_placement
    return old_placement


def _migrate_placement(entry: Entry, origins: Origins) -> Placement:
    """Return the placement of a row from release 0.1.0 or 0.2.0 by the current default rules.

    The options that the entry was written with were not stored. A site, time or time zone that
    only an option can have given is therefore kept.
    """
    old_placement = entry.placement
    default_origins = replace(
        origins, time_pattern=None, site_pattern=None, clock_zone=None, clock_corrections=()
    )
    new_placement = Placement.from_clip(entry.to_clip(), old_placement.stamp, default_origins)
    start_time = new_placement.start_time
    if old_placement.start_time and not _is_default_time(
        entry, old_placement.start_time, new_placement.start_time
    ):
        start_time = old_placement.start_time
    elif old_placement.start_time and start_time and not start_time.tzinfo:
        start_time = start_time.replace(tzinfo=old_placement.start_time.tzinfo)
    site = new_placement.site if _is_default_site(entry, new_placement.site) else old_placement.site
    return Placement.from_values(
        site or "", start_time, old_placement.table_columns, old_placement.stamp
    )


def _is_default_time(entry: Entry, old_time: datetime, new_time: datetime | None) -> bool:
    """Return whether `old_time` came from a year-first name or a date-only table cell."""
    if new_time and old_time.time() == time.min and old_time.date() == new_time.date():
        return True
    return f"{old_time:%Y%m%d%H%M}" in re.sub(r"\D", "", urls.get_name(entry.url))


def _is_default_site(entry: Entry, new_site: str | None) -> bool:
    """Return whether the old site is empty, or is a directory below that of `new_site`."""
    directories, old_site = urls.get_parent(entry.url).split("/"), entry.placement.site
    if not old_site or new_site not in directories:
        return not old_site or old_site == directories[-1]
    return old_site in directories[len(directories) - directories[::-1].index(new_site) :]
