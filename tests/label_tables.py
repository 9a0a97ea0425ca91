"""Writes label tables as `asc review` does."""

import csv
import json

from asc_pipeline.datasets.recording_identity import compute_identity
from asc_pipeline.storage.filesystem import objects


def make_legacy_row(path, label, **cells):
    """Return a row with release 0.2.0's columns."""
    defaults = {"start": "", "end": "", "decision": "corrected", "run": "test@1"}
    return (
        {"path": path, "label": label, "reviewed_at": "2099-01-01T00:00:00+00:00"}
        | defaults
        | cells
    )


def make_row(path, label, **cells):
    """Return a row that identifies the present audio of the file at `path`."""
    identity = compute_identity(objects.stat_file(str(path)))._asdict()
    encoded = {k: json.dumps(v) if isinstance(v, list) else v for k, v in cells.items()}
    return make_legacy_row(path, label, **identity, **encoded)


def write_table(path, *rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path
