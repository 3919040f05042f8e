"""A loopback reverse proxy that injects network faults between Stowage and the API server."""

import asyncio
import threading
import time
from contextlib import suppress
from email.utils import formatdate

import aiohttp
from aiohttp import web

from tests.support.processes import reserve_port

HANG = "hang"


class FaultInjectionProxy:
    """`get_fault(request)` returns None to forward the request, HANG to block it, or (status, body)."""

    def __init__(self, upstream_url):
        self._upstream_url, self._port = upstream_url, reserve_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.get_fault = lambda request: None
        self.injected_count = 0
        self.clock_skew_seconds = 0  # seconds added to the Date header
        self.revoked_tokens = set()  # bearer tokens to invalidate before forwarding
        self.write_paths = []  # the path of every request other than a GET
        self._stalled_tasks = set()
        self._watch_tasks = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._run_coroutine(self._start_server())
        return self

    def __exit__(self, *_):
        self._run_coroutine(self._stop_server())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def clear_faults(self):
        self.get_fault = lambda request: None

    def stall_watches(self):
        """Drop all further data on the open watches, and never close them."""
        self._stalled_tasks |= self._watch_tasks.copy()

    def abort_watches(self):
        for task in self._watch_tasks.copy():
            self._loop.call_soon_threadsafe(task.cancel)

    def _run_coroutine(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start_server(self):
        # The upstream is the tests' API server, on loopback, with a new self-signed certificate.
        self._session = aiohttp.ClientSession(self._upstream_url, connector=aiohttp.TCPConnector(ssl=False))
        self._runner = web.ServerRunner(
            web.Server(self._handle_request, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()

    async def _stop_server(self):
        await self._runner.cleanup()
        await self._session.close()
        await asyncio.sleep(0.1)

    async def _handle_request(self, request):
        if request.method != "GET":
            self.write_paths.append(request.path)
        self.injected_count += self.get_fault(request) is not None
        while (fault := self.get_fault(request)) == HANG:
            await asyncio.sleep(0.05)
        if fault:
            return web.Response(
                status=fault[0], text=fault[1], headers={"Retry-After": "1", **self._build_date_header()}
            )
        task, response = asyncio.current_task(), web.StreamResponse(status=502)
        if "watch" in request.query:
            self._watch_tasks.add(task)
        try:
            with suppress(aiohttp.ClientError, ConnectionError):
                await self._forward_request(request, response, task)
                return response
            if request.transport:
                request.transport.abort()
            return response
        finally:
            self._watch_tasks.discard(task)
            self._stalled_tasks.discard(task)

    async def _forward_request(self, request, response, task):
        headers = {key: request.headers.get(key, "") for key in ("Authorization", "Content-Type", "Accept")}
        if headers["Authorization"].removeprefix("Bearer ") in self.revoked_tokens:
            headers["Authorization"] += "invalid"
        body = await request.read()
        async with self._session.request(
            request.method, request.rel_url, data=body, headers=headers
        ) as upstream_response:
            response.set_status(upstream_response.status)
            response.headers.update(self._build_date_header())
            await response.prepare(request)
            try:
                async for data in upstream_response.content.iter_any():
                    if task not in self._stalled_tasks:
                        await response.write(data)
            finally:
                # A graceful TLS shutdown could outlive the event loop.
                if upstream_response.connection and upstream_response.connection.transport:
                    upstream_response.connection.transport.abort()
        if task in self._stalled_tasks:
            await asyncio.Event().wait()

    def _build_date_header(self):
        return {"Date": formatdate(time.time() + self.clock_skew_seconds, usegmt=True)}
