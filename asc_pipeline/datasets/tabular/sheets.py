"""Find the header and the rows of a table in any supported format."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import NamedTuple

from asc_pipeline.datasets.tabular.cells import Rows, SheetCandidate, format_cell
from asc_pipeline.errors import AscError, InputError
from asc_pipeline.schemas.clips import MAX_CLIP_COUNT
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.filesystem.text import decode_text, read_limited_bytes

TEXT_SUFFIXES = {".csv", ".tsv", ".txt", ".tab"}
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"}
JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}
TABLE_SUFFIXES = TEXT_SUFFIXES | WORKBOOK_SUFFIXES | JSON_SUFFIXES | {".parquet"}
MAX_TABLE_MEGABYTES = 1000
# A table's text is limited to the greater of this size and this multiple of its file's size.
MAX_EXPANDED_MEGABYTES, MAX_EXPANSION_RATIO = 30, 200
CELL_OVERHEAD_BYTES = 16
UNCLOSED_QUOTE_MARKER = "\uffff"
MAX_ROWS_BEFORE_HEADER = 100
PARQUET_BATCH_ROWS = 256

# Counts the roles that a row would fill as the header. 0 means that it is not a header.
HeaderScorer = Callable[[list[str]], int]


class Sheet(NamedTuple):
    """A table's header, and the non-empty rows below it."""

    header: list[str]
    rows: Rows
    decimal_comma: bool


class _HeaderMatch(NamedTuple):
    candidate: SheetCandidate
    header_index: int
    first_rows: list[tuple[int, list[str]]]  # Already consumed from `candidate.rows`.


def is_table(url: str) -> bool:
    """Return whether the suffix of `url` is that of a table format."""
    return urls.get_suffix(url) in TABLE_SUFFIXES


def read_sheet(url: str, score_header: HeaderScorer) -> Sheet | None:
    """Read the table at `url`, or return None if no row is a header.

    The header is the first row with the highest score, under any separator or on any sheet.

    Raises:
        InputError: The file is unreadable or too large, or several sheets have such a header.
    """
    return parse_sheet(url, read_limited_bytes(url, limit_mb=MAX_TABLE_MEGABYTES), score_header)


def parse_sheet(
    url: str, content: bytes, score_header: HeaderScorer, *, literal_quotes: bool = False
) -> Sheet | None:
    """Parse `content`, the bytes at `url`, as `read_sheet` does. See also `split_rows`."""
    is_workbook = urls.get_suffix(url) in WORKBOOK_SUFFIXES
    max_bytes = max(MAX_EXPANDED_MEGABYTES * 10**6, MAX_EXPANSION_RATIO * len(content))
    with _translate_format_errors(url):
        candidates = _list_candidates(url, content, max_bytes, literal_quotes)
        matches = _find_best_headers(candidates, score_header)
    if len(matches) > 1 and is_workbook:
        names = ", ".join(repr(match.candidate.name) for match in matches)
        raise InputError(f"{urls.redact_url(url)} lists clips on the sheets {names}. Keep one.")
    if not matches:
        return None
    candidate, header_index, first_rows = matches[0]
    header = first_rows[header_index][1]
    _check_size(url, candidate.row_count - header_index - 1, 0, max_bytes)

    def iterate_body() -> Rows:
        byte_count, body_rows = 0, chain(first_rows[header_index + 1 :], candidate.rows)
        with _translate_format_errors(url):
            for row_count, (row_number, row) in enumerate(body_rows, 1):
                cells = row[: len(header)] if is_workbook else row  # Drops notes beside the table.
                byte_count += sum(map(len, cells)) + CELL_OVERHEAD_BYTES * len(cells)
                if row_count > MAX_CLIP_COUNT or byte_count > max_bytes:
                    _check_size(url, row_count, byte_count, max_bytes)
                if any(cells) and cells != header:
                    yield row_number, cells

    return Sheet(header, iterate_body(), decimal_comma=candidate.name == ";")


def _find_best_headers(
    candidates: list[SheetCandidate], score_header: HeaderScorer
) -> list[_HeaderMatch]:
    """Return each candidate that has a row with the highest score, if that is positive."""
    matches: list[_HeaderMatch] = []
    best_score = 1
    for candidate in candidates:
        first_rows = list(islice(candidate.rows, MAX_ROWS_BEFORE_HEADER))
        scores = [score_header(row) for _, row in first_rows]
        if max(scores, default=0) > best_score:
            matches, best_score = [], max(scores)
        if best_score in scores:
            matches.append(_HeaderMatch(candidate, scores.index(best_score), first_rows))
    return matches


def _check_size(url: str, row_count: int, byte_count: int, max_bytes: int) -> None:
    """Raise `InputError` if a table has too many rows, or too much text."""
    if row_count > MAX_CLIP_COUNT:
        raise InputError(
            f"{urls.redact_url(url)} has more than the limit of {MAX_CLIP_COUNT:,} rows."
        )
    if byte_count > max_bytes:
        raise InputError(
            f"{urls.redact_url(url)} expands to more than {max_bytes / 1e6:,.0f} MB, the limit for "
            "a file of its size. Remove the long or repeated cells, or save it as CSV."
        )


@contextmanager
def _translate_format_errors(url: str) -> Iterator[None]:
    """Raise `InputError` for any failure, since the format libraries share no exception type."""
    try:
        yield
    except AscError:
        raise
    except Exception as error:
        suffix = urls.get_suffix(url)
        raise InputError(
            f"{urls.redact_url(url)} is not a readable {suffix} file: {error}"
        ) from error


def _list_candidates(
    url: str, content: bytes, max_bytes: int, literal_quotes: bool
) -> list[SheetCandidate]:
    """Return every way to read `content`, given the suffix of `url`."""
    suffix = urls.get_suffix(url)
    if suffix in WORKBOOK_SUFFIXES:
        from asc_pipeline.datasets.tabular.workbooks import read_workbook

        return read_workbook(content)
    if suffix == ".parquet":
        return [_read_parquet(url, content, max_bytes)]
    text = decode_text(content).rstrip()
    line_count = 1 + (text.count("\n") or text.count("\r"))
    if suffix in JSON_SUFFIXES:
        _check_size(url, line_count, 0, max_bytes)
        return [_parse_json(text)]
    return [
        SheetCandidate(
            separator, split_rows(url, text, separator, literal_quotes=literal_quotes), line_count
        )
        for separator in ",\t;|"
    ]


def split_rows(url: str, text: str, separator: str, *, literal_quotes: bool = False) -> Rows:
    """Yield the numbered rows of delimited `text`.

    With `literal_quotes`, a quotation mark in tab-separated text never hides a tab or a row.
    """
    if literal_quotes and separator == "\t":
        yield from _split_tab_separated(text)
        return
    lines = (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\r?\n|[\r\n])|[^\r\n]+", text))
    # An unclosed quote consumes the rest of the file, including this marker, which reveals it.
    reader = csv.reader(
        chain(lines, [UNCLOSED_QUOTE_MARKER]), delimiter=separator, skipinitialspace=True
    )
    try:
        yield from enumerate(
            ([cell.strip() for cell in row] for row in reader if row != [UNCLOSED_QUOTE_MARKER]), 1
        )
    except csv.Error as error:
        raise InputError(f"{urls.redact_url(url)}, line {reader.line_num}: {error}.") from None


def _split_tab_separated(text: str) -> Rows:
    """Yield rows, unquoting only the cells that a spreadsheet has quoted entirely."""
    # A quoted cell may span lines, but not tabs.
    cell_pattern = r'(?:"((?:[^"\t]|"")*+)"|([^\t\r\n]*))(\t|\r\r?\n|[\r\n]|\Z)'
    row, row_number = [], 1
    for match in re.finditer(cell_pattern, text):
        row.append((match[2] if match[1] is None else match[1].replace('""', '"')).strip())
        if match[3] != "\t":
            yield row_number, row
            row, row_number = [], row_number + 1


def _parse_json(text: str) -> SheetCandidate:
    """Parse one object on each line, or one list of objects."""
    lines = filter(str.strip, re.split(r"[\r\n]", text))
    records = json.loads(text) if text.lstrip()[:1] == "[" else list(map(json.loads, lines))
    header = list(dict.fromkeys(key for record in records for key in record))
    rows = ([format_cell(record.get(key)) for key in header] for record in records)
    return SheetCandidate("", enumerate(chain([header], rows)))


def _read_parquet(url: str, content: bytes, max_bytes: int) -> SheetCandidate:
    """Read the scalar columns of a Parquet file, after checking its size from its metadata."""
    from pyarrow import parquet, types

    metadata = parquet.read_metadata(io.BytesIO(content))
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    byte_count = sum(row_group.total_byte_size for row_group in row_groups)
    byte_count += CELL_OVERHEAD_BYTES * metadata.num_rows * metadata.num_columns
    _check_size(url, metadata.num_rows, byte_count, max_bytes)
    # Lists and binary columns, such as embeddings, do not describe a clip.
    header = [
        field.name
        for field in metadata.schema.to_arrow_schema()
        if not types.is_nested(field.type) and not types.is_binary(field.type)
    ]
    # Dictionary encoding keeps repeated text in memory once.
    parquet_file = parquet.ParquetFile(io.BytesIO(content), read_dictionary=header)

    def iterate_rows() -> Iterator[list[str]]:
        yield header
        for batch in parquet_file.iter_batches(PARQUET_BATCH_ROWS, columns=header):
            columns = [map(format_cell, column.to_pylist()) for column in batch]
            yield from map(list, zip(*columns, strict=True))

    return SheetCandidate("", enumerate(iterate_rows()))
