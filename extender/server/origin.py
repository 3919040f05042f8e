"""Rejects cross-origin and DNS rebinding requests, because the main port has no authentication."""

from collections.abc import Mapping

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_LOOPBACK_HOSTS = (b"127.0.0.1", b"localhost", b"[::1]")


class OriginMiddleware:
    """`loopback_host` is the listen address if that is a loopback one. With None, any Host is accepted."""

    def __init__(self, app: ASGIApp, loopback_host: str | None) -> None:
        self._app = app
        self._allowed_hosts = loopback_host and {*_LOOPBACK_HOSTS, loopback_host.encode()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = self.check_headers(dict(scope["headers"]))
        app = JSONResponse({"Error": error}, 403) if error else self._app
        await app(scope, receive, send)

    def check_headers(self, headers: Mapping[bytes, bytes]) -> str:
        """Return an error message, or an empty string if the request is allowed."""
        host, origin = headers.get(b"host", b"").lower(), headers.get(b"origin")
        hostname = host if host.endswith(b"]") else host.rsplit(b":", 1)[0]
        if self._allowed_hosts and hostname not in self._allowed_hosts:
            # DNS rebinding: another site's hostname resolves to this machine.
            return "unknown Host header; use 127.0.0.1 or localhost"
        if origin is not None and origin.lower().partition(b"://")[2] != host:
            return "cross-origin requests are not allowed: the Origin header must match the Host header"
        return ""
