"""Runs the HTTP servers and the background tasks in one event loop, until SIGTERM or SIGINT."""

import asyncio
import logging
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from ipaddress import ip_address
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from extender.controller.service import Service
from extender.server.app import create_main_app, create_metrics_app
from extender.server.fast_path import WebhookFastPathProtocol
from extender.server.metrics import Metrics
from extender.server.webhooks import create_webhook_endpoints
from extender.util.errors import StowageError

log = logging.getLogger("stowage")

# Longer than kube-scheduler's 90 s idle timeout: it does not retry a request on a connection that the server
# has just closed.
_KEEP_ALIVE_SECONDS = 120
_SHUTDOWN_TIMEOUT_SECONDS = 2


class _SingleLineFormatter(logging.Formatter):
    converter = time.gmtime  # type: ignore[assignment]

    def format(self, record: logging.LogRecord) -> str:
        return super().format(record).replace("\r", "\\r").replace("\n", "\\n")


class _Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, http_protocol: Any) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                http=http_protocol,
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
            )
        )

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Install no signal handlers: two servers share the process, so `serve` installs them for both."""
        yield


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_SingleLineFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    log.setLevel(logging.INFO)


def create_listener(host: str, port: int, option_name: str) -> socket.socket:
    """`option_name` is the command-line option that sets `port`, for the error message."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise StowageError(
            f"can't listen on {host} port {port}: {error.strerror}; choose another {option_name}"
        ) from None


async def serve(service: Service, main_listener: socket.socket, metrics_listener: socket.socket) -> None:
    metrics = Metrics(service)
    host, port = main_listener.getsockname()[:2]
    endpoints = create_webhook_endpoints(service, metrics)
    app = create_main_app(service, endpoints, host if ip_address(host).is_loopback else None)
    endpoints_by_url = {path.encode(): endpoint for path, endpoint in endpoints.items()}
    servers = {
        main_listener: _Server(app, partial(WebhookFastPathProtocol, endpoints_by_url, app.check_headers)),
        # Any pod can connect to the metrics port. h11 is slower than httptools, but limits the header size.
        metrics_listener: _Server(create_metrics_app(service, metrics), "h11"),
    }
    stop_event = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
    log.info("serving on %s port %d, with metrics on port %d", host, port, metrics_listener.getsockname()[1])
    async with asyncio.TaskGroup() as tasks:
        service_task = tasks.create_task(service.run())
        for listener, server in servers.items():
            tasks.create_task(server.serve([listener]))
        await stop_event.wait()
        service_task.cancel()
        for server in servers.values():
            server.should_exit = True
    log.info("stopped")
