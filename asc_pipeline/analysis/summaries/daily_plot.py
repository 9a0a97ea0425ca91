"""Plot each class's share of the recorded time, by site and hour of the day."""

import io
import math
import warnings
from collections import Counter
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from asc_pipeline.errors import InputError
from asc_pipeline.formatting import format_duration
from asc_pipeline.schemas.summaries import Summary

MAX_SITE_COUNT = 60
MAX_CLASS_COUNT = 25
MAX_COLUMN_COUNT = 3

SummaryRow = dict[str, Any]


def plot_daily_pattern(summary: Summary, image_format: str) -> bytes:
    """Return an image with a heat map for each site.

    An hour with no recording is grey, so that it is not mistaken for the absence of a class.

    Args:
        summary: A summary by site and hour.
        image_format: `png`, `svg` or `pdf`, in either case.

    Raises:
        InputError: If no site has known times, or more than `MAX_SITE_COUNT` do.
    """
    rows: list[SummaryRow] = [row for row in summary.rows if row["hour"] is not None]
    sites = sorted({row["site"] for row in rows})
    if not 0 < len(sites) <= MAX_SITE_COUNT:
        raise InputError(
            f"--plot shows 1 to {MAX_SITE_COUNT} sites with known times, got {len(sites)}."
        )
    seconds_by_category: Counter[str] = Counter()
    for row in rows:
        seconds_by_category[_get_category(row)] += row["seconds"]
    labels = {row["label"] for row in rows}
    ranked_classes = [name for name, _ in seconds_by_category.most_common() if name in labels]
    class_names = sorted(ranked_classes[:MAX_CLASS_COUNT])
    categories = [*class_names, *sorted(seconds_by_category.keys() - labels)]

    column_count = min(MAX_COLUMN_COUNT, len(sites))
    row_count = math.ceil(len(sites) / column_count)
    figure_inches = (2.5 + 4 * column_count, row_count * (1.2 + 0.22 * len(categories)))
    image_buffer = io.BytesIO()
    # Labels are never TeX, and a glyph that the font lacks needs no warning.
    with rc_context({"text.parse_math": False}), warnings.catch_warnings(action="ignore"):
        figure = Figure(figure_inches, layout="constrained")
        panels = figure.subplots(row_count, column_count, squeeze=False, sharey=True).ravel()
        for axes, site in zip(panels, sites, strict=False):
            heat_map = _draw_site(axes, [row for row in rows if row["site"] == site], categories)
            axes.axhline(len(class_names), color="0.3", linewidth=1)
        for axes in panels[len(sites) :]:
            axes.set_visible(False)
        figure.colorbar(
            heat_map,
            ax=panels.tolist(),
            fraction=0.03,
            pad=0.01,
            label="share of the time recorded",
            format=PercentFormatter(1),
        )
        figure.savefig(image_buffer, format=image_format.lower(), dpi=110)
    return image_buffer.getvalue()


def _draw_site(axes: Axes, site_rows: list[SummaryRow], categories: list[str]) -> QuadMesh:
    """Draw one site's heat map, of shape (category, hour)."""
    recorded_seconds_by_hour = {row["hour"]: row["recorded"] for row in site_rows}
    fractions = np.full((len(categories), 24), np.nan)
    fractions[:, list(recorded_seconds_by_hour)] = 0
    for row in site_rows:
        if (category := _get_category(row)) in categories:
            fractions[categories.index(category), row["hour"]] = row["share"]
    color_map = colormaps["Blues"].with_extremes(bad="0.75")
    heat_map = axes.pcolormesh(fractions, cmap=color_map, vmin=0, vmax=1)
    axes.set_yticks(np.arange(len(categories)) + 0.5, categories)
    duration = format_duration(sum(recorded_seconds_by_hour.values()))
    axes.set_title(f"{site_rows[0]['site']} ({duration})")
    axes.set(xticks=range(0, 25, 3), ylim=(len(categories), 0), xlabel="hour (grey: not recorded)")
    return heat_map


def _get_category(row: SummaryRow) -> str:
    """Return the row's label, or else its flag in parentheses."""
    return row["label"] or f"({row['flag'] or 'unsure'})"
