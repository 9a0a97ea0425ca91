"""The selection of an archive's clips by recording time, with as few requests as paths allow."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from asc_pipeline.datasets.loaders.dated_directories import DateFilter, measure_date_mismatch
from asc_pipeline.datasets.recording_metadata.clocks import parse_clock_correction
from asc_pipeline.datasets.recording_metadata.header import read_start_time
from asc_pipeline.datasets.recording_metadata.origins import Origins
from asc_pipeline.datasets.recording_metadata.path_dates import find_name_date, find_path_date
from asc_pipeline.datasets.recording_metadata.periods import DAY, Period
from asc_pipeline.errors import InputError
from asc_pipeline.formatting import format_count, format_names
from asc_pipeline.schemas.clips import Clip, Dataset, FileInfo
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.storage.filesystem import objects, urls

PERIOD_DIAGNOSTIC_CODES = frozenset(
    {"period-selection", "misdated-directories", "excluded-unknown-times", "assumed-time-zone"}
)

# Lists the audio, with a filter for its directories or with None
DatasetLoader = Callable[[DateFilter | None], Dataset]


@dataclass(frozen=True)
class PeriodListing:
    """The clips that may be in `period`: all but those in the directories that were skipped.

    Attributes:
        margin: How far a recording's time may be from the date in its path.
    """

    period: Period
    dataset: Dataset
    directory_filter: DateFilter
    margin: timedelta = timedelta()

    @property
    def has_audio(self) -> bool:
        """Return whether any clip was listed, or any dated directory was skipped."""
        return bool(self.dataset.clips or self.directory_filter.rejected_urls)

    def select_clips(
        self, origins: Origins, known_stamps: Mapping[FileInfo, datetime | None] | None = None
    ) -> Dataset:
        """Return the data set with only the clips whose file starts in the period.

        A file's header is read only if its table row and path leave that undecided, and
        `known_stamps` lacks its result of `read_start_time`.
        """
        if not self.period:
            return self.dataset
        clock_period = self.period.to_clock_period(self.margin)
        candidates, start_times, undecided_files = [], [], set()
        for clip in self.dataset.clips:
            start_time = origins.resolve_origin(clip, None).began
            if start_time:
                # The header may give the UTC offset that the name lacks.
                is_decided = bool(start_time.tzinfo) or not self.period.has_zone
                is_candidate = (self.period if is_decided else clock_period).contains_time(
                    start_time
                )
            else:
                interval = find_name_date(urls.redact_url(clip.file.url))
                is_decided = False
                is_candidate = not interval or clock_period.overlaps_interval(*interval)
            if is_candidate:
                candidates.append(clip)
                start_times.append(start_time)
                undecided_files.update([] if is_decided else [clip.file])
        stamps = _read_missing_stamps(undecided_files, known_stamps or {})

        clips, untimed_paths, zoneless_paths = [], [], []
        for clip, start_time in zip(candidates, start_times, strict=True):
            if stamp := stamps.get(clip.file):
                start_time = origins.resolve_origin(clip, stamp).began
            is_selected = is_in_period(self.period, start_time, urls.redact_url(clip.file.url))
            if is_selected:
                clips.append(clip)
            elif is_selected is None:
                untimed_paths.append(clip.path)
            if self.period.has_zone and start_time and not start_time.tzinfo:
                zoneless_paths.append(clip.path)
        notes = [
            self._describe_selection(len(clips)),
            *self._diagnose_directory_dates(stamps),
            *diagnose_uncertain_times(untimed_paths, zoneless_paths),
        ]
        return replace(self.dataset, clips=clips).with_notes(*notes)

    def _diagnose_directory_dates(
        self, stamps: Mapping[FileInfo, datetime | None]
    ) -> Iterator[Diagnostic]:
        """Yield a note if headers show that the skipped directories may hold the period's audio."""
        mismatch = measure_date_mismatch(
            (file.url, stamp) for file, stamp in stamps.items() if stamp
        )
        if self.directory_filter.rejected_urls and mismatch > self.margin:
            yield Diagnostic(
                "misdated-directories",
                "Some files' metadata has another date than their directory, so the directories "
                "that were not listed may hold recordings of the period. A directory that is "
                "passed as AUDIO is always listed.",
            )

    def _describe_selection(self, selected_count: int) -> Diagnostic:
        listed_count, rejected_urls = len(self.dataset.clips), self.directory_filter.rejected_urls
        listed_text = format_count(listed_count, "listed clip")
        message = f"{self.period} selects {selected_count:,} of {listed_text}."
        if rejected_urls:
            message += (
                f" Dated directories outside it were not listed: {len(rejected_urls):,}, such as "
                f"{min(rejected_urls)}."
            )
        return Diagnostic(
            "period-selection",
            message,
            selected_count=selected_count,
            listed_count=listed_count,
            unlisted_directory_count=len(rejected_urls),
        )


def list_period(load_dataset: DatasetLoader, period: Period, origins: Origins) -> PeriodListing:
    """List the audio that may be in `period`, without the dated directories outside it.

    The names that are found show whether directories are dated by recording time. If some are up
    to a day off, as in a directory for each night, the adjacent days are listed too. If they are
    further off, as in a directory for each memory card, every directory is.
    """
    if not period:
        return PeriodListing(period, load_dataset(None), DateFilter(period))
    corrections = map(parse_clock_correction, origins.clock_corrections)
    max_shift = max((abs(correction.shift) for correction in corrections), default=timedelta())
    for tolerance in (timedelta(), DAY):
        margin = max_shift + tolerance
        directory_filter = DateFilter(period.to_clock_period(margin))
        dataset = load_dataset(directory_filter)
        if not directory_filter.rejected_urls or (
            measure_date_mismatch(_list_name_times(dataset.clips, origins)) <= tolerance
        ):
            return PeriodListing(period, dataset, directory_filter, margin)
    return PeriodListing(period, load_dataset(None), DateFilter(Period()), margin)


def load_period(load_dataset: DatasetLoader, period: Period) -> Dataset:
    """Return the clips in `period`, by the times that need no option to be read.

    Raises:
        InputError: If there is audio, and none of it is in the period.
    """
    listing = list_period(load_dataset, period, Origins())
    if not period:
        return listing.dataset
    origins = Origins().with_neighbours(clip.file.url for clip in listing.dataset.clips)
    dataset = listing.select_clips(origins)
    if not dataset.clips and listing.has_audio:
        raise InputError(" ".join(["No recording is in the period.", *dataset.notes]))
    return dataset


def is_in_period(period: Period, start_time: datetime | None, file_url: str) -> bool | None:
    """Return whether a recording starts in `period`, or None if that is unknown.

    Without a `start_time`, the date in `file_url` decides, unless a bound falls within that date.
    """
    if start_time:
        return period.contains_time(start_time)
    if not (interval := find_path_date(file_url)):
        return None
    if period.contains_interval(*interval):
        return True
    return None if period.overlaps_interval(*interval) else False


def diagnose_uncertain_times(
    untimed_paths: Sequence[str], zoneless_paths: Sequence[str]
) -> Iterator[Diagnostic]:
    """Yield notes on the recordings that a period excluded, or compared without their zone."""
    if paths := list(dict.fromkeys(untimed_paths)):
        yield Diagnostic(
            "excluded-unknown-times",
            f"--since and --until exclude {format_count(len(paths), 'recording')} with no known "
            f"time: {format_names(paths, 3)}. Give times in a table's datetime column, or with "
            "--time-pattern in `asc predict --out DIR/`.",
            recording_count=len(paths),
        )
    if paths := list(dict.fromkeys(zoneless_paths)):
        yield Diagnostic(
            "assumed-time-zone",
            f"The time zone of {format_count(len(paths), 'recording')} is unknown, and is taken "
            f"to be that of --since and --until: {format_names(paths, 3)}.",
            recording_count=len(paths),
        )


def _list_name_times(clips: Iterable[Clip], origins: Origins) -> Iterator[tuple[str, datetime]]:
    """Yield the URL and the uncorrected clock reading of each clip whose name has one."""
    origins = replace(origins, clock_corrections=())
    for clip in clips:
        file_url = urls.redact_url(clip.file.url)
        start_time = origins.resolve_origin(clip, None).began
        if not start_time and (interval := find_name_date(file_url)):
            start_time = interval.start
        if start_time:
            yield file_url, start_time


def _read_missing_stamps(
    files: set[FileInfo], known_stamps: Mapping[FileInfo, datetime | None]
) -> dict[FileInfo, datetime | None]:
    stamps = {file: known_stamps[file] for file in files if file in known_stamps}
    if unread_files := sorted(files - stamps.keys()):
        results = objects.map_concurrently(
            read_start_time, unread_files, storage_url=unread_files[0].url
        )
        stamps.update(zip(unread_files, results, strict=True))
    return stamps
