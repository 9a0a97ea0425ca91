"""The schema of a batch directory, and the page that documents it."""

import re
from datetime import UTC, date, datetime
from pathlib import Path

import duckdb
import pyarrow

from asc_pipeline.inference.batch import parts
from asc_pipeline.inference.batch.table_schema import derive_time_columns, get_schema

PAGE_PATH = Path(__file__).parents[3] / "docs/batch-table.md"


def test_page_lists_every_column_with_its_duckdb_type(tmp_path):
    part_url = parts.create_part_url(str(tmp_path))
    parts.replace_rows(part_url, set(), [{"path": "a.wav"}])
    stored_columns = duckdb.sql(f"DESCRIBE FROM read_parquet('{part_url}')").fetchall()
    documented_columns = re.findall(
        r"(?m)^\| `(\w+)` \| `([^`]+)` \| \S", PAGE_PATH.read_text("utf-8")
    )
    assert sorted(documented_columns) == sorted(column[:2] for column in stored_columns)


def test_derive_time_columns_needs_offset_only_for_utc():
    clock_time = datetime(2026, 5, 1, 0, 30, 0, 1)
    table = pyarrow.table(
        {"time": [clock_time, clock_time, None], "utc_offset": [5.75, None, None]}
    )
    table = derive_time_columns(table)
    assert table.schema == get_schema()
    assert table["date"].to_pylist() == [date(2026, 5, 1), date(2026, 5, 1), None]
    assert table["time_utc"].to_pylist() == [datetime(2026, 4, 30, 18, 45, 0, 1, UTC), None, None]
