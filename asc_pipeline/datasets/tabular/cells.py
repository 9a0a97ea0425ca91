"""Table cells as text, independent of the file format that they came from."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

# Rows of cell texts, each with the number that the user's editor shows for it.
Rows = Iterator[tuple[int, list[str]]]

# The apostrophe that `escape_formula` puts before text that a spreadsheet would evaluate.
FORMULA_ESCAPE_PATTERN = re.compile(r"^'(?=\s*[=+\-@])")
SPREADSHEET_ERROR_PATTERN = re.compile(
    r"#(?:REF!|N/A|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!|CALC!)|Err:5\d\d"
)


class SheetCandidate(NamedTuple):
    """One way to read a file: a sheet of a workbook, or text split by one separator."""

    name: str  # The sheet's name, or the separator.
    rows: Rows
    row_count: int = 0  # 0 if it is not known without reading the rows.


class InvalidCell(str):
    """The text of a cell whose value is unreliable. It is an error only in a column in use."""

    problem: str

    @classmethod
    def from_text(cls, text: str, problem: str) -> Self:
        """Create a cell. `problem` completes a sentence that starts with the cell's address."""
        cell = cls(text)
        cell.problem = problem
        return cell


def format_cell(value: Any) -> str:
    """Convert a value of any table format to stripped text. None and NaN give an empty string."""
    if isinstance(value, str):
        return value if isinstance(value, InvalidCell) else value.strip()
    if value is None or value != value:
        return ""
    if hasattr(value, "total_seconds"):
        return f"{value.total_seconds():.6f} s"
    # Spreadsheets store integers as floats.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def get_cell_error(cell: str) -> str | None:
    """Return why `cell` cannot be used, or None if it can."""
    if isinstance(cell, InvalidCell):
        return cell.problem
    # The first character rules out most cells faster than the pattern does.
    if cell[:1] in "#E" and SPREADSHEET_ERROR_PATTERN.fullmatch(cell):
        return f"holds the error {cell}"
    return None


def format_cell_address(row_number: int, column_index: int) -> str:
    """Return a spreadsheet address such as `C7`. `column_index` counts from 0."""
    letters, remaining = "", column_index + 1
    while remaining:
        remaining, letter_index = divmod(remaining - 1, 26)
        letters = chr(ord("A") + letter_index) + letters
    return f"{letters}{row_number}"


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if FORMULA_ESCAPE_PATTERN.match(f"'{text}") else text
