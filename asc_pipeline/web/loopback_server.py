"""Runs a FastAPI application on loopback, behind an access token."""

from fastapi import FastAPI
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from asc_pipeline.web.background_server import DISABLED_TELEMETRY, BackgroundServer, open_listener
from asc_pipeline.web.middleware import (
    AccessTokens,
    LoopbackHostMiddleware,
    SecurityHeadersMiddleware,
    TokenMiddleware,
)

MAX_REQUEST_BYTES = 200_000


def create_private_app(tokens: AccessTokens) -> FastAPI:
    """Return an application without routes that requires `tokens` and a loopback `Host`."""
    app = FastAPI(openapi_url=None, telemetry=DISABLED_TELEMETRY)
    # The middleware that is added last runs first.
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_REQUEST_BYTES)
    app.add_middleware(TokenMiddleware, tokens=tokens)
    app.add_middleware(LoopbackHostMiddleware)
    app.add_middleware(SecurityHeadersMiddleware)
    return app


class LoopbackServer(BackgroundServer):
    """A context manager that serves `app` at `url`. Add routes to `app` before entering it.

    Args:
        port: The TCP port, or 0 for any free one.
    """

    def __init__(self, port: int = 0) -> None:
        self._tokens = AccessTokens()
        self.app = create_private_app(self._tokens)
        super().__init__(self.app, open_listener(port))
        self.url = f"{self.origin}/{self._tokens.token}/"

    def ticket(self) -> str:
        """Return a single-use URL that redirects to `url`.

        Pass this to a browser process, whose command line other local users can read.
        """
        return f"{self.origin}/{self._tokens.issue_ticket()}"
