"""The documented function `create_app`, and the server of `asc api`."""

import ipaddress
import math
import os
import re
import secrets
from collections.abc import Callable
from contextlib import suppress

from fastapi import FastAPI

from asc_pipeline.errors import InputError
from asc_pipeline.execution.local import LocalExecutor
from asc_pipeline.execution.progress import Progress
from asc_pipeline.inference.model import ModelLike
from asc_pipeline.inference.served_model import ServedModel
from asc_pipeline.schemas.endpoint import (
    DEFAULT_MAX_MEGABYTES,
    DEFAULT_MAX_SECONDS,
    DEFAULT_POLL_SECONDS,
    DEFAULT_PORT,
    EndpointAddress,
)
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.store import Store
from asc_pipeline.web.background_server import LOOPBACK_ADDRESS, BackgroundServer, open_listener
from asc_pipeline.web.endpoint.app import build_app
from asc_pipeline.web.endpoint.prediction_queue import PredictionQueue
from asc_pipeline.web.middleware import TOKEN_BYTE_COUNT

TOKEN_VARIABLE = "ASC_API_TOKEN"


def create_app(
    model: ModelLike,
    *,
    token: str | None = None,
    max_megabytes: float = DEFAULT_MAX_MEGABYTES,
    max_seconds: float = DEFAULT_MAX_SECONDS,
    poll_seconds: float = DEFAULT_POLL_SECONDS,
    store: urls.PathOrUrl | Store | None = None,
    workers: int | None = None,
    device: str | None = None,
    trust_code: bool = False,
) -> FastAPI:
    """Load a model, and return an ASGI application with `POST /predict` and `GET /health`.

    Args:
        model: A name, an alias, an exported directory or a `Model`. An alias is followed when it
            is promoted, and a name without `@N` when it is retrained.
        token: The bearer token. By default `ASC_API_TOKEN`, or else one that is generated and
            printed on stderr. It is also `app.state.token`.
        max_megabytes: The limit on a request's body, in units of 1,000,000 bytes.
        max_seconds: The limit on the decoded duration of a request's audio.
        poll_seconds: The interval at which an alias or a name is resolved again.
        workers: The number of concurrent predictions, or None for one for each core.
        store, device, trust_code: As for `load_model`.

    Raises:
        InputError: If an argument is invalid, or the model does not exist.
    """
    values_by_option = {
        "--max-megabytes": max_megabytes,
        "--max-seconds": max_seconds,
        "--poll-seconds": poll_seconds,
    }
    for option_name, value in values_by_option.items():
        if not 0 < value < math.inf:
            raise InputError(f"Expected a finite {option_name} above 0, got {value:g}.")
    token, is_generated = _resolve_token(token)
    progress = Progress(show=True)
    worker_count = LocalExecutor(progress, workers).workers
    served_model = ServedModel(
        model,
        store=store,
        trust_code=trust_code,
        device=device,
        workers=worker_count,
        poll_seconds=poll_seconds,
        print_message=progress.print_message,
    )
    queue = PredictionQueue(served_model, worker_count, max_seconds)
    app = build_app(served_model, queue, token, max_megabytes)
    app.state.token, app.state.served_model = token, served_model
    if is_generated:
        progress.print_message(f"Bearer token: {token}", log=False)
    return app


def serve_api(
    model: ModelLike,
    *,
    ready: Callable[[EndpointAddress], None],
    host: str = LOOPBACK_ADDRESS,
    port: int = DEFAULT_PORT,
    max_megabytes: float = DEFAULT_MAX_MEGABYTES,
    max_seconds: float = DEFAULT_MAX_SECONDS,
    poll_seconds: float = DEFAULT_POLL_SECONDS,
    store: urls.PathOrUrl | Store | None = None,
    workers: int | None = None,
    device: str | None = None,
    trust_code: bool = False,
) -> None:
    """Serve `create_app`'s application until Ctrl-C, and then finish the requests in progress.

    Args:
        ready: Receives the address once the model is loaded.
        host: The address to listen on.
        port: The TCP port, or 0 for any free one.
    """
    if not host.strip():  # A socket would listen on every interface.
        raise InputError(f"Expected an address for --host, such as {LOOPBACK_ADDRESS}, got ''.")
    token, is_generated = _resolve_token(None)
    with open_listener(port, host) as listener:  # A port conflict is reported before loading.
        app = create_app(
            model,
            token=token,
            max_megabytes=max_megabytes,
            max_seconds=max_seconds,
            poll_seconds=poll_seconds,
            store=store,
            workers=workers,
            device=device,
            trust_code=trust_code,
        )
        if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            Progress(show=True).print_message(
                f"--host={host} accepts connections from other machines, and HTTP does not encrypt "
                "the token or the audio. Use a reverse proxy with TLS."
            )
        with BackgroundServer(app, listener, lifespan="on") as server, suppress(KeyboardInterrupt):
            run = app.state.served_model.model.run
            ready(
                EndpointAddress(url=server.origin, run=run, token=token if is_generated else None)
            )
            server.serve_forever()


def _resolve_token(token: str | None) -> tuple[str, bool]:
    """Return `token`, or else the environment's or a new one, and whether it is new."""
    if token is None and not (token := os.environ.get(TOKEN_VARIABLE)):
        return secrets.token_urlsafe(TOKEN_BYTE_COUNT), True
    token = token.strip()  # A secret that was read from a file often ends in a newline.
    if not re.fullmatch(r"[!-~]+", token):
        raise InputError(
            f"Expected the token ({TOKEN_VARIABLE}) to be printable ASCII without spaces."
        )
    return token, False
