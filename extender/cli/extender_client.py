"""The HTTP client of a running extender, at a URL or through a port-forward to the leader."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
lazy import asyncio
lazy from http.client import HTTPConnection, HTTPException, HTTPSConnection
lazy from urllib.parse import urlencode, urlsplit

import msgspec

from extender.util.errors import InputError, StowageError, quote_value
lazy from extender.kube.client import Client
lazy from extender.kube.discovery import Replica
lazy from extender.kube.port_forward import EXTENDER_PORT, open_tunnel

_TIMEOUT_SECONDS = 30
# FastAPI's response for an unknown path, which is what the metrics port returns for a report.
_UNKNOWN_PATH_DETAIL = "Not Found"


class ExtenderUnavailableError(StowageError):
    """The server is down, is not ready, or is not an extender."""


@dataclass(frozen=True)
class ReportRequest[Report]:
    path: str  # relative to /api/
    report_type: type[Report]
    params: Mapping[str, object] = frozendict()  # None values are omitted
    body: object = None


@dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: dict[str, str]  # names are in lower case
    body: bytes


class _ErrorBody(msgspec.Struct):
    detail: str


class ExtenderClient:
    """Reuses one connection until a request fails or `close` is called.

    Error messages identify the server by `name`, and end with `hint`.
    """

    def __init__(
        self, name: str, hint: str, connect: Callable[[], Awaitable[HTTPConnection]], path_prefix: str = ""
    ) -> None:
        self._name = name
        self._hint = hint
        self._connect = connect
        self._path_prefix = path_prefix
        self._connection: HTTPConnection | None = None

    async def send_request(self, target: str, body: bytes | None = None) -> HttpResponse:
        """Send a GET, or a POST if there is a `body`. `target` is a path with its query string."""

        def send_blocking(connection: HTTPConnection) -> HttpResponse:
            method = "GET" if body is None else "POST"
            connection.request(method, self._path_prefix + target, body, {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                headers = {name.lower(): value for name, value in response.getheaders()}
                return HttpResponse(response.status, headers, response.read())

        try:
            self._connection = self._connection or await self._connect()
            return await asyncio.to_thread(send_blocking, self._connection)
        except (OSError, HTTPException, ValueError) as error:
            self.close()
            raise ExtenderUnavailableError(f"no response from {self._name}: {error}; {self._hint}") from None

    async def fetch_report[Report](self, request: ReportRequest[Report]) -> Report:
        return (await self.fetch_reports([request]))[0]

    async def fetch_reports[Report](self, requests: Iterable[ReportRequest[Report]]) -> list[Report]:
        """Send `requests` in order over one connection, then close it."""
        try:
            return [await self._request_report(request) for request in requests]
        finally:
            self.close()

    async def _request_report[Report](self, request: ReportRequest[Report]) -> Report:
        query = urlencode({name: value for name, value in request.params.items() if value is not None})
        body = None if request.body is None else msgspec.json.encode(request.body)
        response = await self.send_request(f"/api/{request.path}?{query}", body)
        try:
            if response.status == 200:
                return msgspec.json.decode(response.body, type=request.report_type)
            detail = msgspec.json.decode(response.body, type=_ErrorBody).detail
        except msgspec.DecodeError:
            detail = None
        if detail in (None, _UNKNOWN_PATH_DETAIL):
            excerpt = quote_value(response.body[:200].decode(errors="replace"))
            raise ExtenderUnavailableError(
                f"expected a report from {self._name}, got HTTP {response.status} {excerpt}; {self._hint}"
            )
        raise (ExtenderUnavailableError if response.status >= 500 else InputError)(detail)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


def create_url_client(url: str) -> ExtenderClient:
    connection_types: dict[str, type[HTTPConnection]] = {"http": HTTPConnection, "https": HTTPSConnection}
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        connection_type = connection_types[parts.scheme]
        if not parts.hostname:
            raise ValueError
        port = parts.port or connection_type.default_port
        connection = connection_type(parts.hostname, port, timeout=_TIMEOUT_SECONDS)
    except KeyError, ValueError, HTTPException:
        raise InputError(
            f"--url: expected a URL such as http://127.0.0.1:8888, got {quote_value(url)}"
        ) from None

    async def get_connection() -> HTTPConnection:
        return connection

    return ExtenderClient(url, "check --url", get_connection, parts.path.rstrip("/"))


def create_port_forward_client(kube_client: Client, replica: Replica) -> ExtenderClient:
    async def open_connection() -> HTTPConnection:
        connection = HTTPConnection("127.0.0.1", EXTENDER_PORT)
        # With auto_open, a request after the tunnel has closed would connect to that port on this machine.
        connection.auto_open = False
        connection.sock = await open_tunnel(kube_client, replica)
        connection.sock.settimeout(_TIMEOUT_SECONDS)
        return connection

    hint = f"see `kubectl logs -n {replica.namespace} {replica.pod_name} -c extender`"
    return ExtenderClient(f"the extender in {replica.namespace}/{replica.pod_name}", hint, open_connection)
