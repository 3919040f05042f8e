"""Serves the web page from the files in `static/`."""

from collections.abc import Awaitable, Callable
from importlib.resources import files

from fastapi import FastAPI, Request, Response

HEADERS = frozendict(
    {
        # With Trusted Types required, the browser blocks any script that parses a string as HTML.
        "Content-Security-Policy": (
            "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
            "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
        ),
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",
    }
)
_MEDIA_TYPES = frozendict(html="text/html", css="text/css", js="text/javascript", svg="image/svg+xml")


def add_page_routes(app: FastAPI) -> None:
    for file in (files("extender.server") / "static").iterdir():
        if media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            path = "/" if file.name == "index.html" else f"/static/{file.name}"
            app.add_route(path, _create_file_handler(file.read_bytes(), media_type), include_in_schema=False)


def _create_file_handler(content: bytes, media_type: str) -> Callable[[Request], Awaitable[Response]]:
    async def serve_file(_: Request) -> Response:
        return Response(content, headers=HEADERS, media_type=media_type)

    return serve_file
