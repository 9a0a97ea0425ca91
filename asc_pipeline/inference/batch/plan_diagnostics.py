"""The diagnostics of a batch update's plan."""

from collections.abc import Iterator, Sequence

from asc_pipeline.formatting import format_count, format_names
from asc_pipeline.inference.batch.planning import BatchPlan
from asc_pipeline.schemas.diagnostics import Diagnostic


def diagnose_plan(
    plan: BatchPlan, run: str, unreachable_paths: Sequence[str]
) -> Iterator[Diagnostic]:
    """Yield a diagnostic for each outcome of `plan` that the result's counts do not show.

    Args:
        plan: The plan that was applied.
        run: The run of the model that applied it.
        unreachable_paths: See `AppliedPlan`.
    """
    if entries := plan.outdated_entries:
        other_runs = {entry.run if entry.run != run else f"another {run}" for entry in entries}
        yield Diagnostic(
            "outdated-predictions",
            f"{format_count(len(entries), 'clip')} still have the labels of "
            f"{format_names(sorted(other_runs))}. Pass --relabel to label them with this {run}.",
            clip_count=len(entries),
            runs=sorted({entry.run for entry in entries}),
        )
    if paths := unreachable_paths:
        yield Diagnostic(
            "predictions-not-updated",
            "Kept the earlier model's labels or thresholds for "
            f"{format_count(len(paths), 'clip')} with no listed audio and no stored deep features "
            f"for {run}: {format_names(paths, 3)}. List their audio to update them.",
            clip_count=len(paths),
        )
    if paths := plan.duplicate_paths:
        yield Diagnostic(
            "duplicate-recordings",
            f"Skipped {format_count(len(paths), 'duplicate')} of other files at the same site and "
            f"time: {format_names(paths, 3)}.",
            file_count=len(paths),
        )
    if paths := plan.reused_paths:
        yield Diagnostic(
            "reused-paths",
            f"Found another recording at {format_count(len(paths), 'known path')}: "
            f"{format_names(paths, 3)}. The earlier recordings keep their rows, which the column "
            "`content` distinguishes.",
            file_count=len(paths),
        )
    if paths := plan.narrowed_paths:
        yield Diagnostic(
            "time-ranges-replace-files",
            "The listed time ranges replace the rows of "
            f"{format_count(len(paths), 'entire file')}: {format_names(paths, 3)}.",
            file_count=len(paths),
        )
