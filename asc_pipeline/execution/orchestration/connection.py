"""Connect to Prefect: through the caller's flow, the user's server or the embedded server."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module

from asc_pipeline.errors import AscError
from asc_pipeline.execution.orchestration.server import (
    EmbeddedServer,
    get_configured_url,
    get_embedded_server,
)
from asc_pipeline.storage.filesystem import urls

SILENCED_LOGGER_PREFIXES = (
    "prefect",
    "distributed",
    "websockets",
    "asyncio",
    "EventsWorker",
    "APILogWorker",
)
DRAIN_TIMEOUT_SECONDS = 10


def is_inside_flow() -> bool:
    """Return whether the caller is in a flow or task run, without importing Prefect."""
    if "prefect.context" not in sys.modules:
        return False
    from prefect.context import FlowRunContext, TaskRunContext

    return bool(FlowRunContext.get() or TaskRunContext.get())


def has_external_server() -> bool:
    """Return whether runs report to the user's own server, and not to the embedded one."""
    return is_inside_flow() or bool(get_configured_url())


def start_server() -> EmbeddedServer | None:
    """Start the embedded server in the background. Return None if there is an external one."""
    return None if has_external_server() else get_embedded_server()


@contextmanager
def connect_to_server(server: EmbeddedServer | None) -> Iterator[None]:
    """Make the flows in the block report to `server`, or to the user's server if it is None.

    Raises:
        AscError: If the server is unreachable or rejects the credential.
    """
    if is_inside_flow():  # The enclosing flow is already connected.
        yield
        return
    import_module("prefect.main")  # Sets up the log handlers that are silenced below.
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import temporary_settings

    bypass_proxies_for_loopback()
    with ExitStack() as stack:
        if server:
            stack.enter_context(temporary_settings(server.get_client_settings()))
        stack.enter_context(_silence_console_logging())
        check_connection(embedded=bool(server))
        # Events and logs that are still queued when the server stops are lost, with a traceback.
        stack.callback(EventsWorker.drain_all, timeout=DRAIN_TIMEOUT_SECONDS)
        stack.callback(APILogWorker.drain_all, timeout=DRAIN_TIMEOUT_SECONDS)
        yield


def check_connection(*, embedded: bool) -> None:
    """Raise `AscError` if the current Prefect server is unreachable or rejects the credential."""
    from prefect.client.orchestration import get_client
    from prefect.exceptions import PrefectHTTPStatusError

    with get_client(sync_client=True) as client:
        url = urls.redact_url(str(client.api_url))
        if error := client.api_healthcheck():
            remedy = "" if embedded else " Start it, or unset PREFECT_API_URL."
            raise AscError(
                f"Cannot reach the Prefect server at {url} ({type(error).__name__}).{remedy}"
            )
        try:
            client.hello()  # The health check needs no credential.
        except PrefectHTTPStatusError as status_error:
            if status_error.response.status_code == 401:
                raise AscError(
                    f"The Prefect server at {url} rejected the credential (HTTP 401). Set "
                    "PREFECT_API_AUTH_STRING to its password, or PREFECT_API_KEY for Prefect Cloud."
                ) from None


def bypass_proxies_for_loopback() -> None:
    """Add the loopback hosts to `no_proxy`, since a proxy cannot reach a server on them."""
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return
    hosts = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(",")
    if "*" not in hosts:
        hosts = [*filter(None, hosts), "127.0.0.1", "localhost"]
        os.environ.update(dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(dict.fromkeys(hosts))))
    # Desktop environments write the scheme socks://, which httpx rejects.
    for name, value in os.environ.items():
        if name.lower().endswith("_proxy") and value.startswith("socks://"):
            os.environ[name] = value.replace("socks", "socks5", 1)


@contextmanager
def _silence_console_logging() -> Iterator[None]:
    """Filter Prefect's log records from the console. They are still sent to its server."""
    from prefect.logging.handlers import PrefectConsoleHandler

    logger_names = list(logging.root.manager.loggerDict)
    prefect_loggers = [
        logging.getLogger(name) for name in logger_names if name.startswith("prefect")
    ]
    console_handlers = {
        handler
        for logger in [logging.root, *prefect_loggers]
        for handler in logger.handlers
        if isinstance(handler, PrefectConsoleHandler)
    }

    def should_print_record(record: logging.LogRecord) -> bool:
        return not record.name.startswith(SILENCED_LOGGER_PREFIXES)

    for handler in console_handlers:
        handler.addFilter(should_print_record)
    try:
        yield
    finally:
        for handler in console_handlers:
            handler.removeFilter(should_print_record)
