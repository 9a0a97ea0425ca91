"""Runs an ASGI application on a background thread."""

import socket
import threading
from typing import Literal, Self

import uvicorn
from fastapi.telemetry import TelemetryConfig
from starlette.types import ASGIApp

from asc_pipeline.errors import InputError

LOOPBACK_ADDRESS = "127.0.0.1"
SHUTDOWN_TIMEOUT_SECONDS = 10
# OpenTelemetry spans would export request paths, which may contain an access token.
DISABLED_TELEMETRY: TelemetryConfig = {
    "tracing": False,
    "metrics": False,
    "logs": False,
    "auto_configure": False,
}


def open_listener(port: int, host: str = LOOPBACK_ADDRESS) -> socket.socket:
    """Return a socket that listens on `host` and `port`, or on any free port if that is 0.

    Raises:
        InputError: If the address is invalid or in use.
    """
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        raise InputError(f"Cannot listen on --port={port} of {host!r}: {error}.") from None
    # Connections inherit this, and asyncio sets it only on its own listeners. Without it, Nagle's
    # algorithm delays each response's body by about 40 ms on a persistent connection.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class BackgroundServer:
    """A context manager that serves `app` on `listener`, and closes `listener` when it exits.

    uvicorn runs in a background thread, so that the caller keeps its signal handlers and may have
    a running event loop, as a notebook does.

    Attributes:
        origin: The scheme, address and port, such as `http://127.0.0.1:8000`.
    """

    def __init__(
        self, app: ASGIApp, listener: socket.socket, *, lifespan: Literal["on", "off"] = "off"
    ) -> None:
        self._listener = listener
        host, port = listener.getsockname()[:2]
        self.origin = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        config = uvicorn.Config(
            app,
            lifespan=lifespan,
            ws="none",
            proxy_headers=False,
            log_config=None,
            access_log=False,  # A line could contain an access token.
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.shutdown()
        self._listener.close()

    def serve_forever(self, poll_interval: float = 0.1) -> None:
        """Block until `shutdown`, checking for Ctrl-C every `poll_interval` seconds."""
        while self._thread.is_alive():
            self._thread.join(poll_interval)

    def shutdown(self) -> None:
        """Stop the server, and wait for the requests in progress. Any thread may call this."""
        self._server.should_exit = True
        self._thread.join()
