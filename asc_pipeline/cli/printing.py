"""Print messages, tables and JSON. A user's text is never interpreted as markup or as escapes."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from asc_pipeline.formatting import escape_control_characters

if TYPE_CHECKING:
    from asc_pipeline.schemas.batches import BatchUpdateResult
    from asc_pipeline.schemas.diagnostics import Diagnostic
    from asc_pipeline.schemas.predictions import Predictions
    from asc_pipeline.schemas.results import Evaluation, Plan, Result
    from asc_pipeline.schemas.suggestions import Matches, Suggestions

MAX_LINE_COUNT = 20  # Of one list


def print_message(text: str = "") -> None:
    """Print a line on stdout."""
    print(escape_control_characters(text))


def print_warning(text: str) -> None:
    """Print a line on stderr."""
    print(escape_control_characters(text), file=sys.stderr)


def print_json(result: object) -> None:
    """Print `result` on stdout as UTF-8 JSON, whatever the locale."""
    from pydantic_core import to_json

    sys.stdout.buffer.write(to_json(result, indent=2) + b"\n")


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], *, left: Sequence[int] = (0,)
) -> None:
    """Print aligned columns. Cells are never truncated or wrapped, so a path can be copied.

    Args:
        left: The indices of the left-aligned columns. The others are right-aligned.
    """
    from rich.cells import cell_len

    text_rows = [[escape_control_characters(str(cell)) for cell in row] for row in (header, *rows)]
    column_widths = [max(map(cell_len, column)) for column in zip(*text_rows, strict=True)]
    for row_index, row in enumerate(text_rows):
        padded_cells = []
        for column_index, cell in enumerate(row):
            padding = " " * (column_widths[column_index] - cell_len(cell))
            padded_cells.append(cell + padding if column_index in left else padding + cell)
        line = "  ".join(padded_cells).rstrip()
        is_bold = row_index == 0 and sys.stdout.isatty()
        print(f"\x1b[1m{line}\x1b[0m" if is_bold else line)


def format_percent(fraction: float | None) -> str:
    """Return a percentage with one decimal, or an empty string for None."""
    return "" if fraction is None else f"{100 * fraction:.1f}%"


def format_bytes(byte_count: int) -> str:
    """Return a size in decimal units, such as `1.5 MB`."""
    from rich.filesize import decimal

    return decimal(byte_count)


def print_notes(notes: Iterable[Diagnostic]) -> None:
    """Print each note on stderr."""
    for note in notes:
        print_warning(f"Note: {note}")


def print_diagnostics(
    result: Result | Plan | Predictions | BatchUpdateResult | Evaluation | Matches | Suggestions,
) -> None:
    """Print the table columns that were used, the skipped clips and the notes, on stderr."""
    if result.columns:
        roles = ", ".join(f"{role} from {heading!r}" for role, heading in result.columns.items())
        print_warning(f"Columns: {roles}.")
    for skipped_clip in result.skipped[:MAX_LINE_COUNT]:
        print_warning(f"Skipped {skipped_clip.location.strip()}: {skipped_clip.reason}.")
    if (unlisted_count := len(result.skipped) - MAX_LINE_COUNT) > 0:
        print_warning(f"Skipped {unlisted_count:,} more; --json lists them all.")
    print_notes(result.notes)
