"""Loader for a table with one row per clip."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice, permutations

from asc_pipeline.datasets.groups import COLUMN_GROUPING
from asc_pipeline.datasets.loaders.directories import assign_split, parse_split_name
from asc_pipeline.datasets.provenance import is_prediction_header, is_unedited_prediction
from asc_pipeline.datasets.tabular import durations
from asc_pipeline.datasets.tabular.cells import format_cell_address, get_cell_error
from asc_pipeline.datasets.tabular.columns import TIME_ROLES, find_columns, score_header
from asc_pipeline.datasets.tabular.sheets import UNCLOSED_QUOTE_MARKER, Sheet, read_sheet
from asc_pipeline.errors import InputError
from asc_pipeline.schemas.clips import FINAL_FOLD, Clip, Dataset, FileInfo
from asc_pipeline.storage.filesystem import objects, urls

SAMPLE_ROW_COUNT = 100  # Rows from which a column's role is inferred
MAX_CELL_LENGTH = 4096  # Characters, in a column that has a role
MAX_TIME_CANDIDATE_COUNT = 50  # Extra columns that are searched for unrecognised times
DITTO_MARKS = {
    *('"', "”", "“", "″", "〃", "''", "^", "↑"),
    *("ditto", "same", "same as above", "as above"),
}
PADDED_INTEGER = re.compile(r"^0*(\d+?)(?:[.,]0+)?$")  # `01` and `1.0` are both fold `1`.


def load_clip_table(
    url: str,
    audio_root: str | None,
    column_mapping: Mapping[str, str],
    *,
    allow_zero_duration: bool = False,
) -> Dataset:
    """Load the clips that a table lists. Rows whose file does not exist are skipped.

    Args:
        url: The table.
        audio_root: The base of relative paths. By default, the table's directory.
        column_mapping: Headings by role, which override those that are inferred.
        allow_zero_duration: Accept a row that ends where it starts, as a point event does.

    Raises:
        InputError: If the header or a row is invalid, or none of the files exists.
    """
    display_url = urls.redact_url(url)
    audio_root = audio_root or urls.get_parent(url)
    sheet = read_sheet(url, lambda header: score_header(header, column_mapping))
    if sheet is None:
        raise InputError(
            f"{display_url} has no header with a `path` (or `filename`) column. Add one, or name "
            "the column with --column path=HEADING."
        )
    if is_prediction_header(sheet.header) and {"label", "labels"} <= set(sheet.header):
        # `label` holds only the first predicted tag.
        column_mapping = {"label": "labels", **column_mapping}

    sample_rows = list(islice(sheet.rows, SAMPLE_ROW_COUNT))
    try:
        column_indices = find_columns(sheet.header, [row for _, row in sample_rows], column_mapping)
        parser = _RowParser(sheet, column_indices, audio_root, allow_zero_duration)
    except ValueError as error:
        raise InputError(f"In {display_url}, {error}.") from None
    clips = []
    for row_number, row in chain(sample_rows, sheet.rows):
        try:
            clips.append(parser.parse_row(row_number, row))
        except ValueError as error:
            raise InputError(f"{display_url}, row {row_number}: {error}.") from None
    if not {"start", "end"} & column_mapping.keys() and "start" not in column_indices:
        _check_for_unrecognized_times(display_url, clips)

    headings = {role: sheet.header[index] for role, index in column_indices.items()}
    name = urls.get_name(url).rpartition(".")[0]
    listed_dataset = Dataset(name, clips, COLUMN_GROUPING, columns=headings).exclude_clips(
        lambda clip: None if clip.path else "it names no file", unreadable=False
    )
    dataset = _resolve_files(listed_dataset)
    if listed_dataset.clips and not dataset.clips:
        raise InputError(
            f"None of the {len(listed_dataset.clips):,} files in {display_url} exists, such as "
            f"{dataset.skipped[-1].path} from {urls.redact_url(audio_root)}. Pass --audio-root if "
            f"they are in another directory, or --column path=HEADING if {headings['path']!r} is "
            "not the path column."
        )
    return dataset


class _RowParser:
    """A converter of one sheet's rows to clips. Its methods raise `ValueError` for a bad row."""

    def __init__(
        self,
        sheet: Sheet,
        column_indices: dict[str, int],
        audio_root: str,
        allow_zero_duration: bool,
    ) -> None:
        self._column_indices = column_indices
        self._audio_root = audio_root
        self._allow_zero_duration = allow_zero_duration
        self._column_count = len(sheet.header)

        # A label column that a person added beside the predicted one holds no predictions.
        predicted_headings = {"label", "labels", "scene_label"} & set(sheet.header)
        label_heading = sheet.header[column_indices["label"]] if "label" in column_indices else ""
        has_predicted_labels = is_prediction_header(sheet.header) and (
            not predicted_headings or label_heading in predicted_headings
        )
        self._prediction_header = sheet.header if has_predicted_labels else None
        self._extra_indices = {
            heading: index
            for index, heading in enumerate(sheet.header)
            if heading and index not in column_indices.values()
        }
        self._time_parsers = {
            role: partial(
                durations.parse_seconds,
                unit=durations.parse_heading_unit(sheet.header[index]),
                decimal_comma=sheet.decimal_comma,
            )
            for role, index in column_indices.items()
            if role in TIME_ROLES
        }

    def parse_row(self, row_number: int, row: list[str]) -> Clip:
        """Return the row's clip, whose `file` has only a URL. Its path is empty if the cell is."""
        cells = self._extract_cells(row_number, row)
        path = cells["path"].replace("\\", "/")
        if not path:
            return Clip("", FileInfo("", 0, "", 0), row=row_number)
        start, end = self._parse_time_range(cells)
        split_cell = cells.get("split")
        split = parse_split_name(split_cell) if split_cell else None
        if split_cell and not split:
            raise ValueError(
                f"expected the split to be train, validation or test, got {split_cell!r}"
            )
        fold_name = cells.get("fold", "").casefold()
        if fold_name == FINAL_FOLD:
            raise ValueError(f"a fold cannot be named {FINAL_FOLD!r}")

        padded_row = row + [""] * (self._column_count - len(row))
        clip = Clip(
            urls.redact_url(path),
            FileInfo(urls.join_url(self._audio_root, path), 0, "", 0),
            label=cells.get("label") or None,
            group=cells.get("group") or None,
            start=start,
            end=end,
            extra_columns={name: padded_row[index] for name, index in self._extra_indices.items()},
            tested_in=(PADDED_INTEGER.sub(r"\1", fold_name),) if fold_name else (),
            row=row_number,
        )
        if self._prediction_header:
            cells_by_heading = dict(zip(self._prediction_header, padded_row, strict=False))
            if is_unedited_prediction(cells_by_heading, clip.label or "", start, end):
                clip = clip._replace(model_labelled=True)
        return assign_split(clip, split) if split else clip

    def _parse_time_range(self, cells: dict[str, str]) -> tuple[float | None, float | None]:
        """Return the start and end in seconds. A duration takes precedence over an end."""
        seconds = {role: parse_time(cells[role]) for role, parse_time in self._time_parsers.items()}
        start, end, duration = seconds.get("start"), seconds.get("end"), seconds.get("duration")
        offset = start or 0
        if duration is not None:
            end = round(offset + duration, 6)
        if end is not None and (end < offset or (end == offset and not self._allow_zero_duration)):
            raise ValueError(f"the end, {end:g} s, is not after the start")
        return start, end

    def _extract_cells(self, row_number: int, row: list[str]) -> dict[str, str]:
        """Validate the cells of the columns that have a role, and return them by role."""
        if any(row[self._column_count :]):
            raise ValueError(
                f"it has {len(row)} cells under {self._column_count} headings; check its quotes"
            )
        cells = {
            role: row[index] if index < len(row) else ""
            for role, index in self._column_indices.items()
        }
        if UNCLOSED_QUOTE_MARKER in row[-1] or any("\n" in cell for cell in cells.values()):
            raise ValueError("a quote is left open, or a cell spans several lines")
        for role, cell in cells.items():
            cell_error = get_cell_error(cell)
            if len(cell) > MAX_CELL_LENGTH:
                cell_error = f"is longer than the limit of {MAX_CELL_LENGTH:,} characters"
            elif cell in DITTO_MARKS and (role != "label" or not cell.isalpha()):
                cell_error = f"says {cell!r}, which is a ditto mark; write the value out"
            if cell_error:
                address = format_cell_address(row_number, self._column_indices[role])
                raise ValueError(f"the {role} in cell {address} {cell_error}")
        return cells


def _check_for_unrecognized_times(display_url: str, clips: Sequence[Clip]) -> None:
    """Raise `InputError` if the rows of a repeated file seem to be time ranges.

    The evidence is a pair of numeric columns that both vary within a file, and of which the first
    is always less than the second.
    """
    row_counts = Counter(clip.path for clip in clips)
    repeated_clips = list(
        islice(
            (clip for clip in clips if clip.path and row_counts[clip.path] > 1), SAMPLE_ROW_COUNT
        )
    )
    if not repeated_clips:
        return
    seconds_by_heading = {}
    for heading in islice(repeated_clips[0].extra_columns, MAX_TIME_CANDIDATE_COUNT):
        with suppress(ValueError):
            seconds_by_heading[heading] = [
                durations.parse_seconds(clip.extra_columns[heading]) or 0 for clip in repeated_clips
            ]
    if repeated_clips[0].end is not None:  # The end column is known, so it needs no heading.
        seconds_by_heading[""] = [clip.end or 0 for clip in repeated_clips]

    paths = [clip.path for clip in repeated_clips]
    varying_columns = [
        (heading, seconds)
        for heading, seconds in seconds_by_heading.items()
        if len(set(zip(paths, seconds, strict=True))) > len(set(paths))
    ]
    for (start_heading, starts), (end_heading, ends) in permutations(varying_columns, 2):
        are_years = all(1900 <= end <= 2100 for end in ends)
        are_ordered = all(start < end for start, end in zip(starts, ends, strict=True))
        if start_heading and are_ordered and not are_years:
            end_option = f" --column end={end_heading}" if end_heading else ""
            raise InputError(
                f"{display_url} lists {paths[0]} several times, with no column known to hold its "
                f"times. If {start_heading!r} does, pass --column start={start_heading}"
                f"{end_option}. If not, pass --column start=."
            )


def _resolve_files(dataset: Dataset) -> Dataset:
    """Fill in each clip's file metadata, and skip the clips whose file does not exist."""
    files_by_url = objects.stat_files(clip.file.url for clip in dataset.clips)
    for url in {clip.file.url for clip in dataset.clips} - files_by_url.keys():
        # macOS stores accents in file names decomposed, and a keyboard types them composed.
        variant_urls = {unicodedata.normalize("NFC", url), unicodedata.normalize("NFD", url)}
        for variant_url in variant_urls - {url}:
            if file := objects.stat_file(variant_url):
                files_by_url[url] = file
    dataset = dataset.exclude_clips(
        lambda clip: None if clip.file.url in files_by_url else "there is no such file"
    )
    return dataset.with_clips(
        clip._replace(file=files_by_url[clip.file.url]) for clip in dataset.clips
    )
