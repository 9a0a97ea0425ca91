"""The schema of every part of a batch directory. docs/batch-table.md describes each column."""

from functools import cache
from typing import Any

import numpy as np

MICROSECONDS_PER_HOUR = 3_600_000_000


@cache
def get_schema() -> Any:
    """Return the pyarrow schema. It depends on neither the task nor the model's classes.

    A new column goes at the end, since some engines match columns by position.
    """
    import pyarrow

    string_type, float_type = pyarrow.string(), pyarrow.float64()
    return pyarrow.schema(
        {
            "path": string_type,
            "start": float_type,
            "end": float_type,
            "label": string_type,
            "flag": string_type,
            "confidence": float_type,
            "probabilities": pyarrow.map_(string_type, float_type),
            "site": string_type,
            "time": pyarrow.timestamp("us"),
            "utc_offset": float_type,
            "seconds": float_type,
            "silent_seconds": float_type,
            "unfamiliar_seconds": float_type,
            "columns": pyarrow.map_(string_type, string_type),
            "run": string_type,
            "model": string_type,
            "predicted_at": pyarrow.timestamp("us", "UTC"),
            "timeline": pyarrow.bool_(),
            "min_confidence": float_type,
            "source": string_type,
            "fingerprint": string_type,
            "content": string_type,
            "stamp": string_type,
            "origin": string_type,
            "task": string_type,
            "labels": pyarrow.list_(string_type),
            "clock_zone": string_type,
            "signature": string_type,
            "version": pyarrow.int8(),
            "date": pyarrow.date32(),
            "time_utc": pyarrow.timestamp("us", "UTC"),
        }
    )


def add_missing_columns(table: Any) -> Any:
    """Return `table` in the current schema, with nulls in the columns that it lacks."""
    import pyarrow

    schema, names = get_schema(), set(table.column_names)
    columns = [
        table[field.name] if field.name in names else pyarrow.nulls(len(table), field.type)
        for field in schema
    ]
    return pyarrow.table(columns, names=schema.names).cast(schema)


def derive_time_columns(table: Any) -> Any:
    """Return `table` in the current schema, with the `date` and `time_utc` that `time` gives."""
    import pyarrow

    table = add_missing_columns(table)
    clock_times, offset_hours = table["time"].to_numpy(), table["utc_offset"].to_numpy()
    # A null is NaT or NaN, and either makes the result NaT.
    offsets = np.round(offset_hours * MICROSECONDS_PER_HOUR).astype("timedelta64[us]")
    columns = {"date": clock_times.astype("datetime64[D]"), "time_utc": clock_times - offsets}
    for name, values in columns.items():
        field = table.schema.field(name)
        array = pyarrow.array(values, field.type, mask=np.isnat(values))
        table = table.set_column(table.schema.get_field_index(name), field, array)
    return table
