"""Builds reviews from plain suggestions, so that tests of the page need no training."""

import csv
import json
from pathlib import Path

from asc_pipeline.analysis.review.decision_table import DecisionTable
from asc_pipeline.schemas.suggestions import Suggestion
from asc_pipeline.web.review.session import Review

CLASSES = ("frog", "owl", "wren")


def create_item(source, start, end, predicted="owl", **fields):
    """Return a suggestion for the time range `start` to `end` of `source`."""
    fields = {"label": None, "reason": "uncertain"} | fields
    return Suggestion(
        path=Path(source).name,
        source=str(source),
        start=start,
        end=end,
        predicted=predicted,
        **fields,
    )


def create_review(table_path, items, task="classes", classes=CLASSES, run="birds@1"):
    """Return a review of `items` that writes to `table_path`."""
    return Review(run, task, classes, items, DecisionTable(table_path))


def read_column(table_path, column):
    """Return the cells of `column`, oldest first."""
    with Path(table_path).open(encoding="utf-8", newline="") as table_file:
        return [row[column] for row in csv.DictReader(table_file)]


def read_events(table_path, column="events"):
    """Return each row's events as `(start, end, label)` tuples."""
    return [list(map(tuple, json.loads(cell))) for cell in read_column(table_path, column)]
