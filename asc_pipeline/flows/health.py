"""The nightly flow's health check, and its report of the resources that a run used."""

from prefect import get_run_logger, task
from rich.filesize import decimal

from asc_pipeline.analysis.health.report import UnhealthySiteError, build_health_report
from asc_pipeline.datasets.recording_metadata.periods import Period
from asc_pipeline.execution.orchestration.reporting import TASK_SETTINGS, publish_table
from asc_pipeline.execution.resource_usage import ResourceUsage
from asc_pipeline.formatting import escape_control_characters, format_duration, format_names
from asc_pipeline.schemas.health import HealthReport, ReportedProblems
from asc_pipeline.storage.checksummed_io import encode_record, read_record_if_valid
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.store import Store

REPORTED_PROBLEMS_FILENAME = ".reported-problems.json"


@task(name="health", task_run_name="health", **TASK_SETTINGS)
def publish_health(directory: str, store: str) -> HealthReport:
    """Check the batch directory, log each site, and publish the artifact `asc-health`."""
    logger = get_run_logger()
    report = build_health_report(urls.normalize_url(directory), store=Store(store), period=Period())
    for site in report.sites:
        log_message = logger.info if site.status == "ok" else logger.warning
        log_message(escape_control_characters(f"Site {site.site} is {site.status}: {site.detail}."))
    for note in report.notes:
        logger.info(escape_control_characters(note))
    logger.info(report.format_summary())
    rows = [site.model_dump(mode="json") for site in report.sites]
    publish_table("asc-health", report.format_summary(), rows)
    return report


def raise_for_new_problems(directory: str, report: HealthReport) -> None:
    """Record the problems of `report` in the batch directory, and raise if any is new.

    Raises:
        UnhealthySiteError: If a site has a problem that it did not have in the previous call.
    """
    record_url = f"{urls.normalize_url(directory)}/{REPORTED_PROBLEMS_FILENAME}"
    previous = read_record_if_valid(record_url, ReportedProblems) or ReportedProblems()
    current = ReportedProblems(statuses={site.site: site.status for site in report.problems})
    if current != previous:
        objects.write_bytes(record_url, encode_record(current), durable=True)
    descriptions = [
        f"{site.site} is {site.status}"
        for site in report.problems
        if previous.statuses.get(site.site) != site.status
    ]
    if descriptions:
        names = escape_control_characters(format_names(descriptions, 20))
        raise UnhealthySiteError(f"New site problems: {names}. See the artifact asc-health.")


def publish_usage(usage: ResourceUsage, audio_seconds: float) -> None:
    """Log `usage` and the duration of the labelled audio, and publish them as `asc-cost`."""
    get_run_logger().info(
        "Cost: %.2f audio hours labelled, %s of CPU time, %s storage requests (S3), %s sent and "
        "%s received.",
        audio_seconds / 3600,
        format_duration(usage.cpu_seconds),
        f"{usage.request_count:,}",
        decimal(int(usage.sent_bytes)),
        decimal(int(usage.received_bytes)),
    )
    publish_table("asc-cost", "Cost", [{"audio_hours": audio_seconds / 3600, **usage._asdict()}])
