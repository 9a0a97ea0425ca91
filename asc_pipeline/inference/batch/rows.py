"""A batch directory's rows: their construction, and updates that need no inference."""

from collections.abc import Iterator

from asc_pipeline.inference.batch.decision import Decision
from asc_pipeline.inference.batch.entries import COPIED_COLUMNS, Entry
from asc_pipeline.inference.batch.parts import Row
from asc_pipeline.inference.batch.placement import Placement
from asc_pipeline.models.postprocessing.events import find_true_runs
from asc_pipeline.models.postprocessing.timeline import Timeline
from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.predictions import FLAGS


def build_rows(
    clip: Clip, placement: Placement, scores: Timeline, decision: Decision, *, timeline: bool
) -> list[Row]:
    """Return the clip's labels, durations, site and times: by segment if `timeline` is set."""
    rows = [vars(row) for row in decision.rule.decode_predictions(clip, scores, timeline=timeline)]
    if decision.rule.problem_type.is_timed:
        event_rows = [row for row in rows if row["label"]]
        rows = [*_build_coverage_rows(clip, scores, decision), *event_rows]

    def get_durations(row: Row) -> Row:
        seconds_by_flag = (
            {row["flag"]: row["end"] - row["start"]} if timeline else scores.sum_seconds_by_flag()
        )
        flagged_seconds = {f"{flag}_seconds": seconds_by_flag.get(flag, 0) for flag in FLAGS[1:]}
        return flagged_seconds | {"seconds": sum(seconds_by_flag.values())}

    return [row | get_durations(row) | placement.get_columns(row["start"]) for row in rows]


def update_row(row: Row, old_entry: Entry, new_entry: Entry, decision: Decision) -> Row:
    """Return a row of `old_entry` with the source, placement and thresholds of `new_entry`."""
    row = row | {name: getattr(new_entry, name) for name in COPIED_COLUMNS}
    if new_entry.placement != old_entry.placement:
        row |= new_entry.placement.get_columns(row["start"])
    problem_type = get_problem_type(new_entry.task)
    if not problem_type.is_multi_label and new_entry.min_confidence != old_entry.min_confidence:
        is_confident = row["confidence"] >= new_entry.min_confidence and not row.get("flag")
        row["label"] = row["probabilities"][0][0] if is_confident else None
    elif (
        problem_type.is_multi_label
        and not problem_type.is_timed
        and new_entry.model != old_entry.model
    ):
        row |= _compute_tag_columns(row, decision)
    return row


def _compute_tag_columns(row: Row, decision: Decision) -> Row:
    """Return the columns that the rule of tags gives for the row's stored probabilities."""
    scores = dict(row["probabilities"])
    thresholds = dict(zip(decision.rule.classes, decision.rule.thresholds, strict=True))
    ranked_classes = sorted(thresholds, key=lambda name: -scores[name])
    labels = [
        name for name in ranked_classes if scores[name] >= thresholds[name] and not row["flag"]
    ]
    probabilities = {name: scores[name] for name in [*labels[:1], *ranked_classes]}
    return {
        "label": next(iter(labels), None),
        "labels": labels,
        "confidence": next(iter(probabilities.values())),
        "probabilities": probabilities,
    }


def _build_coverage_rows(clip: Clip, scores: Timeline, decision: Decision) -> Iterator[Row]:
    """Yield rows without a label that cover all the clip's time, with or without events."""
    for flag_code, flag in enumerate(FLAGS):
        for start_index, stop_index in find_true_runs(scores.flag_codes == flag_code):
            max_probabilities = scores.probabilities[start_index:stop_index].max(0).tolist()
            yield {
                "path": clip.path,
                "start": scores.times[start_index, 0],
                "end": scores.times[stop_index - 1, 1],
                "flag": flag,
                "probabilities": dict(zip(decision.rule.classes, max_probabilities, strict=True)),
            }
