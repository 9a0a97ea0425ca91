"""ASGI middleware that restricts a loopback web application to the holder of its URL.

The access token is the first path segment. It is not a cookie, because a browser sends a host's
cookies to every port, including other local users' servers.
"""

import secrets
from http import HTTPStatus

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

TOKEN_BYTE_COUNT = 24
LOOPBACK_HOSTNAMES = ("127.0.0.1", "localhost")
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; media-src blob:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
ACCESS_DENIED_RESPONSE = PlainTextResponse(
    "Use the URL that the asc command printed.", HTTPStatus.NOT_FOUND
)


class AccessTokens:
    """A server's access token, and the single-use tickets that can be exchanged for it."""

    def __init__(self) -> None:
        self.token = secrets.token_urlsafe(TOKEN_BYTE_COUNT)
        self._tickets: set[str] = set()

    def issue_ticket(self) -> str:
        """Return a new single-use ticket."""
        ticket = secrets.token_urlsafe(TOKEN_BYTE_COUNT)
        self._tickets.add(ticket)
        return ticket

    def redeem_ticket(self, ticket: str) -> bool:
        """Invalidate `ticket`, and return whether it was valid."""
        try:
            self._tickets.remove(ticket)
        except KeyError:
            return False
        return True


class TokenMiddleware:
    """Serves the application under `/<token>/`, and redirects `/<ticket>` there once."""

    def __init__(self, app: ASGIApp, tokens: AccessTokens) -> None:
        self.app = app
        self.tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        first_segment = scope["path"].removeprefix("/").partition("/")[0]
        root_path = f"/{self.tokens.token}"
        if secrets.compare_digest(first_segment.encode(), self.tokens.token.encode()):
            return await self.app({**scope, "root_path": root_path}, receive, send)
        response: Response = ACCESS_DENIED_RESPONSE
        if self.tokens.redeem_ticket(first_segment):
            response = RedirectResponse(f"{root_path}/", HTTPStatus.SEE_OTHER)
        await response(scope, receive, send)


class LoopbackHostMiddleware:
    """Rejects a request whose `Host` is not loopback (DNS rebinding) or that is cross-origin."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        host = headers.get("Host", "")
        is_loopback = host.partition(":")[0] in LOOPBACK_HOSTNAMES
        is_same_origin = headers.get("Origin") in (None, f"http://{host}")
        handler = self.app if is_loopback and is_same_origin else ACCESS_DENIED_RESPONSE
        await handler(scope, receive, send)


class SecurityHeadersMiddleware:
    """Adds `SECURITY_HEADERS`, including the content security policy, to every response."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        await self.app(scope, receive, send_with_headers)
