"""The health of the recorders behind a batch directory."""

from asc_pipeline.datasets.recording_metadata.periods import Period, TimeBound
from asc_pipeline.schemas.health import HealthReport
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.store import Store


def check_health(
    predictions: urls.PathOrUrl,
    *,
    store: urls.PathOrUrl | Store | None = None,
    since: TimeBound = None,
    until: TimeBound = None,
    as_of: TimeBound = None,
) -> HealthReport:
    """Report whether each site is `ok`, `silent`, `stopped`, `unreadable` or `drifted`.

    It reads stored rows and features, decodes no audio and writes nothing.

    Args:
        predictions: A directory that `predict_batch` wrote.
        store: The store that holds its deep features. By default, the one that its model used.
        since, until: Use only the recordings of this period. `since` restarts the baselines.
        as_of: The time to check at, or "now". By default, that of the newest recording; in a live
            archive, it also advances with each update that finds no newer one.
    """
    from asc_pipeline.analysis.health.report import build_health_report
    from asc_pipeline.analysis.health.schedule import parse_check_time

    return build_health_report(
        urls.normalize_url(predictions),
        store=Store(store).require_existing() if store else None,
        period=Period.from_bounds(since, until),
        check_time=parse_check_time(as_of),
    )
