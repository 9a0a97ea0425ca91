"""Plot each recording's class probabilities or events over time."""

import io
import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure

from asc_pipeline.errors import InputError
from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.schemas.predictions import Prediction, Predictions

MAX_RECORDING_COUNT = 20
MAX_CLASS_COUNT = 12
MAX_EVENT_CLASS_COUNT = 24
FLAG_COLORS = {"silent": "0.75", "unfamiliar": "#f6d7b0"}
FLAG_LEGEND = " (grey: silent; orange: unfamiliar)"


def plot_timeline(predictions: Predictions, image_format: str) -> bytes:
    """Return an image with a panel for each recording.

    Args:
        predictions: Events, or a prediction for each segment.
        image_format: `png`, `svg` or `pdf`, in either case.

    Raises:
        InputError: If there is no recording, or more than `MAX_RECORDING_COUNT`.
    """
    is_timed = get_problem_type(predictions.task).is_timed
    draw_figure = _draw_events if is_timed else _draw_probabilities
    image_buffer = io.BytesIO()
    # Labels are never TeX, and a glyph that the font lacks needs no warning.
    with rc_context({"text.parse_math": False}), warnings.catch_warnings(action="ignore"):
        draw_figure(predictions).savefig(image_buffer, format=image_format.lower(), dpi=110)
    return image_buffer.getvalue()


def _check_recording_count(recording_count: int) -> None:
    if not 0 < recording_count <= MAX_RECORDING_COUNT:
        raise InputError(
            f"--plot shows 1 to {MAX_RECORDING_COUNT} recordings, got {recording_count}."
        )


def _create_panels(panel_count: int, panel_inches: float) -> tuple[Figure, list[Axes]]:
    figure = Figure((11, panel_count * panel_inches), layout="constrained")
    return figure, figure.subplots(panel_count, squeeze=False)[:, 0].tolist()


def _draw_probabilities(predictions: Predictions) -> Figure:
    """Draw a heat map for each recording, of the classes with the highest peak probabilities."""
    recordings = [
        (path, list(entries)) for path, entries in groupby(predictions, lambda entry: entry.path)
    ]
    _check_recording_count(len(recordings))
    peak_probabilities = {
        class_name: max(entry.probabilities[class_name] for entry in predictions)
        for class_name in predictions[0].probabilities
    }
    ranked_classes = sorted(peak_probabilities, key=lambda name: -peak_probabilities[name])
    class_names = sorted(ranked_classes[:MAX_CLASS_COUNT])
    figure, panels = _create_panels(len(recordings), 1 + 0.22 * len(class_names))
    for axes, (path, entries) in zip(panels, recordings, strict=True):
        heat_map = _draw_heat_map(axes, entries, class_names)
        axes.set_title(path)
    figure.colorbar(heat_map, ax=panels, label="probability", fraction=0.03, pad=0.01)
    return figure


def _draw_heat_map(axes: Axes, entries: Sequence[Prediction], class_names: list[str]) -> QuadMesh:
    """Draw one recording's probabilities, and shade its flagged segments."""
    unit_seconds, unit_name = (60, "minutes") if (entries[-1].end or 0) > 300 else (1, "seconds")
    time_ranges = np.array([(entry.start, entry.end) for entry in entries]) / unit_seconds
    is_flagged = [bool(entry.flag) for entry in entries]
    # Even columns are segments. Odd columns are the gaps between them, which stay blank.
    cell_values = np.full((len(class_names), time_ranges.size - 1), np.nan)
    cell_values[:, ::2] = [[entry.probabilities[name] for entry in entries] for name in class_names]
    cell_values[:, ::2][:, is_flagged] = np.nan
    for entry, time_range in zip(entries, time_ranges, strict=True):
        if entry.flag:
            axes.axvspan(*time_range, color=FLAG_COLORS[entry.flag], linewidth=0)
    row_edges = np.arange(len(class_names) + 1) - 0.5
    heat_map = axes.pcolormesh(
        time_ranges.ravel(), row_edges, cell_values, cmap="Blues", vmin=0, vmax=1
    )
    axes.set_yticks(range(len(class_names)), class_names)
    axes.set_xlabel(unit_name + (FLAG_LEGEND if any(is_flagged) else ""))
    axes.set_ylim(row_edges[-1], row_edges[0])
    return heat_map


def _draw_events(predictions: Predictions) -> Figure:
    """Draw a bar for each event of the most frequent classes."""
    _check_recording_count(len(predictions.recordings))
    event_counts = Counter(entry.label for entry in predictions)
    class_names = sorted(name or "" for name, _ in event_counts.most_common(MAX_EVENT_CLASS_COUNT))
    figure, panels = _create_panels(len(predictions.recordings), 1.2 + 0.22 * len(class_names))
    for axes, path in zip(panels, predictions.recordings, strict=True):
        for row_index, class_name in enumerate(class_names):
            bars = [
                (event.start or 0, (event.end or 0) - (event.start or 0))
                for event in predictions
                if (event.path, event.label) == (path, class_name)
            ]
            axes.broken_barh(bars, (row_index - 0.4, 0.8), color="#1d5fb4", linewidth=0.5)
        for entry in predictions.flagged:
            if entry.path == path:
                color = FLAG_COLORS[entry.flag or ""]
                axes.axvspan(entry.start or 0, entry.end or 0, color=color, linewidth=0)
        axes.set_yticks(range(len(class_names)), class_names)
        # The 0.01 keeps the limits distinct when there are no events.
        axes.set(title=path, xlim=(0, None), ylim=(len(class_names) + 0.01 - 0.5, -0.5))
        axes.set_xlabel("seconds" + (FLAG_LEGEND if predictions.flagged else ""))
    return figure
