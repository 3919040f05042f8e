"""The ASGI applications of the main port and the metrics port."""

from collections.abc import Mapping

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.routing import Route
from starlette.types import ASGIApp

from extender import __version__
from extender.controller.service import Service
from extender.server.api import add_report_routes
from extender.server.metrics import Metrics
from extender.server.origin import OriginMiddleware
from extender.server.page import add_page_routes
from extender.server.webhooks import WebhookEndpoint


def create_main_app(
    service: Service, endpoints: Mapping[str, WebhookEndpoint], loopback_host: str | None
) -> OriginMiddleware:
    # FastAPI's documentation pages are disabled because they load scripts from a CDN.
    app = FastAPI(title="Stowage", version=__version__, docs_url=None, redoc_url=None)
    app.router.routes += [Route(path, endpoint, methods=["POST"]) for path, endpoint in endpoints.items()]
    add_report_routes(app, service)
    add_page_routes(app)
    return OriginMiddleware(app, loopback_host)


def create_metrics_app(service: Service, metrics: Metrics) -> ASGIApp:
    # The handlers are coroutines so that they run on the event loop thread, which owns the cluster state.
    app = FastAPI(openapi_url=None)

    @app.get("/livez")
    async def check_liveness() -> Response:
        if service.supervisor.is_healthy:
            return PlainTextResponse("ok")
        return PlainTextResponse("a background task is crash-looping; see the log", 503)

    @app.get("/readyz")
    async def check_readiness() -> Response:
        if service.is_ready:
            return PlainTextResponse("ok")
        return PlainTextResponse("the cluster cache has not synced; see the log", 503)

    @app.get("/metrics")
    async def get_metrics() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app
