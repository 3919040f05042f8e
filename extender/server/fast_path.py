"""Handles webhook requests directly in uvicorn's HTTP parser callbacks, and responds in one socket write.

The ASGI task, the middleware and a second write are a significant part of a request's latency. A request that
fails `_is_eligible` reaches the same endpoint through ASGI.
"""

import time
from collections.abc import Callable, Mapping
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from extender.server.webhooks import MAX_BODY_BYTES, WebhookEndpoint

_RESPONSE_TEMPLATE = b"%bcontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"


class WebhookFastPathProtocol(HttpToolsProtocol):
    def __init__(
        self,
        endpoints: Mapping[bytes, WebhookEndpoint],
        check_headers: Callable[[Mapping[bytes, bytes]], str],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._endpoints = endpoints
        self._check_headers = check_headers
        self._endpoint: WebhookEndpoint | None = None  # None if the current request goes through ASGI
        self._body_chunks: list[bytes] = []
        self._started_at = 0.0

    def on_headers_complete(self) -> None:
        self._endpoint = self._endpoints.get(self.url) if self._is_eligible() else None
        self._started_at = time.perf_counter()
        if self._endpoint is None:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._endpoint:
            self._body_chunks.append(body)
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._endpoint is None:
            return super().on_message_complete()
        request_body, self._body_chunks = b"".join(self._body_chunks), []
        status, response_body = self._endpoint.handle_request(request_body)
        self.transport.write(_RESPONSE_TEMPLATE % (STATUS_LINE[status], len(response_body), response_body))
        self._endpoint.latency.observe(time.perf_counter() - self._started_at)
        return self.on_response_complete()

    def _is_eligible(self) -> bool:
        headers, parser = dict(self.headers), self.parser
        return (
            (parser.get_method(), parser.get_http_version()) == (b"POST", "1.1")
            and parser.should_keep_alive()
            and 0 < int(headers.get(b"content-length", 0)) <= MAX_BODY_BYTES
            and not (self.expect_100_continue or parser.should_upgrade() or self._check_headers(headers))
            # With pipelining, an earlier response that is incomplete or still buffered must be sent first.
            and (self.cycle is None or self.cycle.response_complete)
            and not self.flow.write_paused
        )
