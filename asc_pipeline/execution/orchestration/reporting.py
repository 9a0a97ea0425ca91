"""Report cache hits, assets and tables to Prefect, and decide which failures it retries."""

import re
from typing import Any

# This must come before a flow starts Prefect's threads. pyarrow defines a class that is both a
# Sequence and a Mapping. An isinstance check on another thread during that import permanently
# caches every tuple as a Mapping.
import pyarrow  # noqa: F401
from prefect.artifacts import create_table_artifact
from prefect.assets import Asset, AssetProperties
from prefect.cache_policies import NO_CACHE
from prefect.context import AssetContext
from prefect.transactions import Transaction, get_transaction

from asc_pipeline.errors import (
    AscError,
    PermanentStorageError,
    SchedulerLostError,
    StorageError,
    WorkerLostError,
)
from asc_pipeline.storage.filesystem import urls

RETRY_DELAYS_SECONDS = [1.0, 5.0, 20.0]
MAX_CRASH_RETRY_COUNT = 2
MAX_ASSET_KEY_LENGTH = 500


def should_retry_task(task: object, task_run: Any, state: Any) -> bool:
    """Return True for a transient storage error or an early crash, and never for invalid input."""
    error = state.data
    if isinstance(error, StorageError | ConnectionError):
        return not isinstance(error, PermanentStorageError)
    is_cluster_failure = isinstance(error, WorkerLostError | SchedulerLostError)
    is_crash = is_cluster_failure or not isinstance(error, AscError)
    is_cancelled = type(error).__name__ == "CancelledError"  # Of asyncio, futures or Dask
    return is_crash and not is_cancelled and task_run.run_count <= MAX_CRASH_RETRY_COUNT


# The store is the only cache, so Prefect persists no results of its own.
TASK_SETTINGS: dict[str, Any] = {
    "cache_policy": NO_CACHE,
    "persist_result": False,
    "retries": len(RETRY_DELAYS_SECONDS),
    "retry_delay_seconds": RETRY_DELAYS_SECONDS,
    "retry_condition_fn": should_retry_task,
}


def mark_cached() -> None:
    """End the running task as `Cached`, the state of one whose transaction is already committed."""
    if isinstance(transaction := get_transaction(), Transaction):
        transaction.commit()


def add_asset(url: str, name: str, **metadata: Any) -> None:
    """Record that the running task has materialized the table or model at `url`."""
    asset_url = f"file:///{url.lstrip('/')}" if urls.is_local(url) else urls.redact_url(url)
    # Prefect rejects spaces, brackets and other punctuation in a key.
    key = re.sub(r"[^\w:/.@=+-]", "-", asset_url)[:MAX_ASSET_KEY_LENGTH]
    if asset_context := AssetContext.get():
        asset_context.downstream_assets.add(Asset(key=key, properties=AssetProperties(name=name)))
        asset_context.add_asset_metadata(key, metadata)
        asset_context.update_tracked_assets()


def publish_table(key: str, title: str, rows: list[dict[str, Any]]) -> None:
    """Attach `rows` to the current flow run as the table artifact `key`, unless it is empty."""
    if rows:
        create_table_artifact(rows, key=key, description=title)
