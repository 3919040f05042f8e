"""Serves the extender's web UI on a local port. It forwards only GET requests, and follows the leader."""

import asyncio
import math
import socket
import threading
import time
import webbrowser
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

import uvicorn
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from extender.cli.extender_client import (
    ExtenderClient,
    ExtenderUnavailableError,
    HttpResponse,
    create_port_forward_client,
    create_url_client,
)
from extender.cli.options import ConnectionOptions
from extender.server.origin import OriginMiddleware
from extender.util.errors import StowageError
lazy from extender.kube.client import Client
lazy from extender.kube.discovery import find_leader

_LOOPBACK_HOST = "127.0.0.1"
_REDISCOVERY_INTERVAL_SECONDS = 20.0
_UNFORWARDED_HEADERS = ("connection", "content-length", "date", "keep-alive", "transfer-encoding")

type ClientFactory = Callable[[], Awaitable[ExtenderClient]]


class ReverseProxy:
    """An ASGI application. It calls `create_client` again periodically, and after a failed request."""

    def __init__(self, create_client: ClientFactory) -> None:
        self._create_client = create_client
        self._client: ExtenderClient | None = None
        self._client_created_at = -math.inf
        self._lock = asyncio.Lock()  # the client has one connection

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response: Response = JSONResponse({"detail": "the web UI is read-only"}, 405, {"Allow": "GET"})
        if scope["method"] == "GET":
            try:
                upstream = await self.forward_request(b"%s?%s" % (scope["raw_path"], scope["query_string"]))
                headers = {
                    name: value
                    for name, value in upstream.headers.items()
                    if name not in _UNFORWARDED_HEADERS
                }
                response = Response(upstream.body, upstream.status, headers)
            except StowageError as error:
                response = JSONResponse({"detail": str(error)}, 502)
        await response(scope, receive, send)

    async def forward_request(self, target: bytes) -> HttpResponse:
        async with self._lock:
            is_expired = time.monotonic() > self._client_created_at + _REDISCOVERY_INTERVAL_SECONDS
            if self._client is None or is_expired:
                self.close()
                self._client, self._client_created_at = await self._create_client(), time.monotonic()
            try:
                return await self._client.send_request(target.decode("latin-1"))
            except StowageError:
                self.close()
                raise

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None


async def run_reverse_proxy(options: ConnectionOptions, port: int, *, open_browser: bool) -> None:
    async with AsyncExitStack() as stack:
        proxy = ReverseProxy(await _build_client_factory(options, stack))
        stack.callback(proxy.close)
        if (status := (await proxy.forward_request(b"/")).status) != 200:
            raise ExtenderUnavailableError(
                f"expected the web UI from the extender, got HTTP {status}; check --url"
            )
        try:
            listener = stack.enter_context(socket.create_server((_LOOPBACK_HOST, port)))
        except OSError as error:
            raise StowageError(
                f"can't listen on port {port}: {error.strerror}; choose another --port"
            ) from None
        url = f"http://{_LOOPBACK_HOST}:{listener.getsockname()[1]}/"
        print(f"Serving the web UI at {url}\nPress Ctrl-C to stop.", flush=True)
        if open_browser:
            # webbrowser.open blocks until a terminal browser exits, and the server must run meanwhile.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        app = OriginMiddleware(proxy, _LOOPBACK_HOST)
        config = uvicorn.Config(app, ws="none", lifespan="off", log_level="warning", server_header=False)
        await uvicorn.Server(config).serve([listener])


async def _build_client_factory(options: ConnectionOptions, stack: AsyncExitStack) -> ClientFactory:
    if url := options.url:

        async def create_fixed_client() -> ExtenderClient:
            return create_url_client(url)

        return create_fixed_client

    kube_client = await stack.enter_async_context(Client(options.kubeconfig, options.context))
    lease = options.lease

    async def create_leader_client() -> ExtenderClient:
        nonlocal lease
        leader = await find_leader(kube_client, lease)
        lease = leader.lease
        return create_port_forward_client(kube_client, leader)

    return create_leader_client
