"""Read the sheets of a workbook as a spreadsheet displays them.

A merged cell applies to every row that it spans.

python-calamine reads the binary formats. For `.xlsx` and `.ods` it lacks what the tests require:
it allocates a dense grid (1.6 GB for one stray cell at XFD3000), it exposes neither number formats
nor formulas without a value, and it has no merged cells for `.ods`. Those two formats are streamed.
"""

import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import time, timedelta
from functools import cache
from itertools import islice, repeat
from typing import Any
from xml.etree.ElementTree import Element, iterparse

from asc_pipeline.datasets.tabular.cells import InvalidCell, Rows, SheetCandidate, format_cell

MAX_COLUMN_COUNT = 2048  # Cells in later columns are ignored.
MAX_UNZIPPED_MEGABYTES = 300
MAX_REPEATED_SPACES = 100
XLSX_BLOCK_ROWS = 256
UNEVALUATED_FORMULA = InvalidCell.from_text(
    "=", "is a formula with no value; open the file in a spreadsheet and save it"
)
ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
ODS_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"

SparseRows = Iterable[tuple[int, dict[int, str]]]  # Row numbers, with cells by column index.
MergedRanges = dict[int, dict[int, int]]  # The last row number, by first row and column index.


def read_workbook(content: bytes) -> list[SheetCandidate]:
    """Return each sheet of a workbook, whose format is detected from `content`."""
    if zipfile.is_zipfile(io.BytesIO(content)):
        archive = zipfile.ZipFile(io.BytesIO(content))
        if sum(member.file_size for member in archive.infolist()) > MAX_UNZIPPED_MEGABYTES * 1e6:
            raise ValueError(f"it expands to more than {MAX_UNZIPPED_MEGABYTES} MB; save it as CSV")
        if "xl/workbook.xml" in archive.namelist():
            return _read_xlsx(content, archive)
        if "content.xml" in archive.namelist():
            return _read_ods(archive)
    return _read_binary_workbook(content)


def _expand_merged_cells(sparse_rows: SparseRows, merged_ranges: MergedRanges) -> Rows:
    """Yield the non-empty rows as lists, with each merged cell's value in all of its rows."""
    open_ranges: dict[int, tuple[int, str]] = {}  # The last row number and the value, by column.
    for row_number, cells in sparse_rows:
        for column, last_row in merged_ranges.get(row_number, {}).items():
            open_ranges[column] = last_row, cells.get(column, "")
        if not any(cells.values()):
            continue
        open_ranges = {
            column: span for column, span in open_ranges.items() if span[0] >= row_number
        }
        cells = cells | {column: value for column, (_, value) in open_ranges.items()}
        used_columns = [column for column in cells if column < MAX_COLUMN_COUNT and cells[column]]
        yield (
            row_number,
            [cells.get(column, "") for column in range(max(used_columns, default=-1) + 1)],
        )


def _format_time_cell(value: time | timedelta, number_format: str) -> str:
    """Return a time as its cell displays it, since a typed 1:30 is stored as hours and minutes."""
    if isinstance(value, time):
        value = timedelta(
            hours=value.hour,
            minutes=value.minute,
            seconds=value.second,
            microseconds=value.microsecond,
        )
    minutes, seconds = divmod(value.total_seconds(), 60)
    hours_and_minutes = "{:.0f}:{:02.0f}".format(*divmod(minutes, 60))
    if seconds or not minutes or ("ss" in number_format.lower() and not value.days):
        return f"{hours_and_minutes}:{seconds:09.6f}".removesuffix(".000000")
    if number_format and not value.days:
        return hours_and_minutes
    return InvalidCell.from_text(
        hours_and_minutes,
        f"is the time {hours_and_minutes}, which may be hours and minutes, or minutes and seconds; "
        "type it in seconds",
    )


def _read_xlsx(content: bytes, archive: zipfile.ZipFile) -> list[SheetCandidate]:
    """Stream each sheet with openpyxl's read-only mode."""
    import openpyxl
    from openpyxl.reader.workbook import WorkbookParser
    from openpyxl.utils import range_boundaries

    @cache
    def load_workbook(*, data_only: bool) -> Any:
        with warnings.catch_warnings(action="ignore"):  # It warns of styles that it drops.
            return openpyxl.load_workbook(
                io.BytesIO(content), read_only=True, keep_links=False, data_only=data_only
            )

    def iterate_cells(sheet_name: str, *, data_only: bool) -> Iterator[Any]:
        sheet = load_workbook(data_only=data_only)[sheet_name]
        sheet.reset_dimensions()  # Otherwise each row is padded to the declared width.
        rows = sheet.iter_rows()
        while True:
            with warnings.catch_warnings(action="ignore"):  # It warns of extensions that it drops.
                row_block = list(islice(rows, XLSX_BLOCK_ROWS))
            if not row_block:
                return
            yield from (row[:MAX_COLUMN_COUNT] for row in row_block)

    def iterate_rows(sheet_name: str, member_name: str) -> Rows:
        sheet_xml = archive.read(member_name)
        merged_ranges: MergedRanges = defaultdict(dict)
        # The read-only mode omits merged ranges.
        for reference in re.findall(rb"""mergeCell\s+ref=["']([A-Z\d:]+)""", sheet_xml):
            column_number, first_row, _, last_row = range_boundaries(reference.decode())
            merged_ranges[first_row][column_number - 1] = last_row
        # A formula without a value reads as empty, so only a second pass can identify it.
        has_formulas = re.search(rb"<(?:\w+:)?f[\s>/]", sheet_xml)
        formula_rows = iterate_cells(sheet_name, data_only=False) if has_formulas else repeat(())
        row_pairs = zip(iterate_cells(sheet_name, data_only=True), formula_rows, strict=False)
        sparse_rows = (
            (row_number, _format_xlsx_row(value_cells, formula_cells))
            for row_number, (value_cells, formula_cells) in enumerate(row_pairs, 1)
            if value_cells
        )
        yield from _expand_merged_cells(sparse_rows, merged_ranges)

    parser = WorkbookParser(archive, "xl/workbook.xml", keep_links=False)
    parser.parse()
    member_names = {sheet.name: relationship.target for sheet, relationship in parser.find_sheets()}
    return [
        SheetCandidate(sheet.title, iterate_rows(sheet.title, member_names[sheet.title]))
        for sheet in load_workbook(data_only=True).worksheets
    ]


def _format_xlsx_row(value_cells: Iterable[Any], formula_cells: Iterable[Any]) -> dict[int, str]:
    """Return the text of a row's non-empty openpyxl cells, by column index."""
    formula_columns = {column for column, cell in enumerate(formula_cells) if cell.data_type == "f"}
    texts = {}
    for column, cell in enumerate(value_cells):
        if isinstance(cell.value, time | timedelta):
            texts[column] = _format_time_cell(cell.value, cell.number_format)
        elif cell.value is not None:
            texts[column] = format_cell(cell.value)
        elif column in formula_columns and cell.data_type != "str":  # `str` is an empty result.
            texts[column] = UNEVALUATED_FORMULA
    return texts


def _read_ods(archive: zipfile.ZipFile) -> list[SheetCandidate]:
    """Stream each sheet of an OpenDocument file, without expanding repeated empty rows."""
    sheets: list[SheetCandidate] = []
    row_runs: list[tuple[range, dict[int, str]]] = []  # Row numbers that share the same cells.
    merged_ranges: MergedRanges = defaultdict(dict)
    for _, element in iterparse(archive.open("content.xml")):
        if element.tag == f"{ODS_TABLE}table-row":
            row_number = row_runs[-1][0].stop if row_runs else 1
            repeat_count = int(element.get(f"{ODS_TABLE}number-rows-repeated", 1))
            cells = _parse_ods_row(element, row_number, merged_ranges)
            row_runs.append((range(row_number, row_number + repeat_count), cells))
            element.clear()
        elif element.tag == f"{ODS_TABLE}table":
            filled_runs = [(row_numbers, cells) for row_numbers, cells in row_runs if cells]
            sparse_rows = (
                (row, cells) for row_numbers, cells in filled_runs for row in row_numbers
            )
            row_count = sum(len(row_numbers) for row_numbers, _ in filled_runs)
            rows = _expand_merged_cells(sparse_rows, merged_ranges)
            sheets.append(SheetCandidate(element.get(f"{ODS_TABLE}name", ""), rows, row_count))
            row_runs, merged_ranges = [], defaultdict(dict)
    return sheets


def _parse_ods_row(row: Element, row_number: int, merged_ranges: MergedRanges) -> dict[int, str]:
    """Return a row's non-empty cells by column index, and add its merges to `merged_ranges`."""
    cells: dict[int, str] = {}
    column = 0
    for cell in row:
        repeat_count = int(cell.get(f"{ODS_TABLE}number-columns-repeated", 1))
        if text := _format_ods_cell(cell):
            cells |= dict.fromkeys(
                range(column, min(column + repeat_count, MAX_COLUMN_COUNT)), text
            )
            if row_span := cell.get(f"{ODS_TABLE}number-rows-spanned"):
                merged_ranges[row_number][column] = row_number + int(row_span) - 1
        column += repeat_count
    return cells


def _format_ods_cell(cell: Element) -> str:
    """Return a cell's number or date in a locale-independent form, or else its displayed text."""
    paragraphs = [child for child in cell if child.tag.endswith("}p")]
    for paragraph in paragraphs:
        for space in (node for node in paragraph.iter() if node.tag.endswith("}s")):
            space_count = int(next(iter(space.attrib.values()), 1))
            space.text = " " * min(MAX_REPEATED_SPACES, space_count)
    displayed_text = "\n".join("".join(paragraph.itertext()) for paragraph in paragraphs).strip()
    has_value = paragraphs or cell.get(f"{ODS_OFFICE}value-type")
    if cell.get(f"{ODS_TABLE}formula") and not has_value:
        return UNEVALUATED_FORMULA
    numeric_value = cell.get(f"{ODS_OFFICE}value")
    if numeric_value and not displayed_text.startswith(("#", "Err:")):
        return format_cell(float(numeric_value))
    return cell.get(f"{ODS_OFFICE}date-value") or displayed_text


def _read_binary_workbook(content: bytes) -> list[SheetCandidate]:
    """Read each sheet of an `.xls` or `.xlsb` file with python-calamine."""
    from python_calamine import CalamineWorkbook, CellError

    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))

    def format_value(value: Any) -> str:
        if isinstance(value, CellError):
            return InvalidCell.from_text(value.value, f"holds the error {value.value}")
        if isinstance(value, time | timedelta):
            return _format_time_cell(value, number_format="")
        return format_cell(value)

    def iterate_rows(sheet_name: str) -> Rows:
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
        merged_ranges: MergedRanges = defaultdict(dict)
        for (first_row, column), (last_row, _) in sheet.merged_cell_ranges:
            merged_ranges[first_row + 1][column] = last_row + 1
        rows: Any = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        sparse_rows = (
            (row_number, dict(enumerate(map(format_value, row))))
            for row_number, row in enumerate(rows, 1)
        )
        yield from _expand_merged_cells(sparse_rows, merged_ranges)

    return [SheetCandidate(name, iterate_rows(name)) for name in workbook.sheet_names]
