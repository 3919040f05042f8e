"""HTTP client of the API server.

The Kubernetes client library supplies only the credentials, because its models are too slow to decode.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

import aiohttp
import msgspec
from kubernetes.config import ConfigException

from extender import __version__
from extender.kube.clock import ApiServerClock
from extender.kube.credentials import Credentials, load_credentials
from extender.kube.impersonation import HeaderList
from extender.kube.tls import create_tls_context
from extender.util.errors import StowageError, quote_value

log = logging.getLogger("stowage")

PAGE_SIZE = 500
_READ_TIMEOUT = 30.0
_TOKEN_REFRESH_SECONDS = 10.0
_CREDENTIALS_TIMEOUT = 60.0


class ApiError(StowageError):
    def __init__(self, message: str, status: int = 0, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status = status  # 0 if there was no response
        self.retry_after = retry_after

    @property
    def affects_all_requests(self) -> bool:
        """Whether any other request would fail too. A 500 can come from one namespace's admission webhook."""
        return self.status in (0, 401, 429) or self.status > 500


class ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    continue_token: str = msgspec.field(name="continue", default="")


class Page(msgspec.Struct):
    metadata: ListMetadata = msgspec.field(default_factory=ListMetadata)
    items: list[msgspec.Raw] | None = None


class Status(msgspec.Struct):
    message: str = ""
    code: int = 0


class Client:
    def __init__(self, kubeconfig: Path | None = None, context: str | None = None) -> None:
        self.clock = ApiServerClock()
        self._kubeconfig = kubeconfig
        self._refresh_at = 0.0
        self._must_reload_credentials = False
        self._set_credentials(load_credentials(kubeconfig, context))
        self._refresh_lock = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"User-Agent": f"stowage/{__version__}", "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=2**20,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.session.close()

    async def get_auth_headers(self) -> HeaderList:
        """Return the token and impersonation headers. Only the API server honours the latter."""
        async with self._refresh_lock:
            now = asyncio.get_running_loop().time()
            if now >= self._refresh_at:
                await self._refresh_auth_headers()
                self._refresh_at = now + _TOKEN_REFRESH_SECONDS
        return [*self._token_headers, *self.credentials.impersonation_headers]

    @asynccontextmanager
    async def open_response(
        self,
        method: str,
        path: str,
        params: Mapping[str, str | int] | None = None,
        *,
        body: object = None,
        content_type: str = "application/json",
        read_timeout: float = _READ_TIMEOUT,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield the unread response. Raise ApiError on any failure, including one while the body is read."""
        headers = [("Content-Type", content_type), ("Accept", "application/json")]
        headers += await self.get_auth_headers()
        configuration = self.credentials.configuration
        requested_at = self.clock()
        try:
            async with self.session.request(
                method,
                configuration.host.rstrip("/") + path,
                params=params,
                data=None if body is None else msgspec.json.encode(body),
                headers=headers,
                ssl=self.tls_context,
                server_hostname=configuration.tls_server_name,
                proxy=configuration.proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(connect=10, sock_read=read_timeout),
            ) as response:
                if response.status >= 300:
                    raise await self._handle_error_response(f"{method} {path}", response)
                if "Date" in response.headers and not path.startswith("/apis/metrics"):
                    self.clock.synchronize(response.headers["Date"], requested_at)
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(f"{method} {path}: {str(error) or 'timed out'}") from None

    async def request(
        self,
        method: str,
        path: str,
        params: Mapping[str, str | int] | None = None,
        *,
        body: object = None,
        content_type: str = "application/json",
        read_timeout: float = _READ_TIMEOUT,
    ) -> bytes:
        async with self.open_response(
            method, path, params, body=body, content_type=content_type, read_timeout=read_timeout
        ) as response:
            return await response.read()

    async def list_pages(self, path: str, params: Mapping[str, str] | None = None) -> AsyncIterator[Page]:
        """Yield each page of a list. `items` is cleared before the next is fetched, to bound memory."""
        token = ""
        while True:
            page = await self._fetch_page(path, {**(params or {}), "limit": PAGE_SIZE, "continue": token})
            yield page
            page.items = None
            if not (token := page.metadata.continue_token):
                return

    async def _fetch_page(self, path: str, params: Mapping[str, str | int]) -> Page:
        body = bytearray()
        async with self.open_response("GET", path, params) as response:
            async for chunk in response.content.iter_any():
                body += chunk
        try:
            return msgspec.json.decode(body, type=Page)
        except msgspec.DecodeError as error:
            raise ApiError(f"GET {path}: the response is not a list: {error}") from None

    async def _refresh_auth_headers(self) -> None:
        try:
            # In a thread, because an exec plugin can take seconds.
            async with asyncio.timeout(_CREDENTIALS_TIMEOUT):
                if self._must_reload_credentials:
                    await self._reload_credentials()
                auth_settings = await asyncio.to_thread(self.credentials.configuration.auth_settings)
        except (StowageError, ConfigException, OSError) as error:
            # For example, the token file was read while it was being replaced.
            raise ApiError(f"refreshing the credentials: {str(error) or 'timed out'}") from None
        self._token_headers = [(header["key"], header["value"].strip()) for header in auth_settings.values()]

    async def _reload_credentials(self) -> None:
        """Reload the same context: `kubectl config use-context` must not change a running client's user."""
        previous = self.credentials
        self._set_credentials(await asyncio.to_thread(load_credentials, self._kubeconfig, previous.context))
        if (headers := self.credentials.impersonation_headers) != previous.impersonation_headers:
            identity = quote_value(dict(headers)["Impersonate-User"]) if headers else "the base user"
            log.warning("the kubeconfig's impersonation has changed; requests now run as %s", identity)

    def _set_credentials(self, credentials: Credentials) -> None:
        configuration = credentials.configuration
        self.tls_context = create_tls_context(
            configuration.ssl_ca_cert,
            "the kubeconfig's certificate-authority",
            configuration,
            verify=configuration.verify_ssl,
        )
        self.credentials = credentials
        self._refresh_at, self._must_reload_credentials = 0.0, False

    async def _handle_error_response(self, request_line: str, response: aiohttp.ClientResponse) -> ApiError:
        if response.status == 401 or not (self._token_headers or self.credentials.configuration.cert_file):
            # The token or certificate may have been rotated, or an exec plugin may have returned none.
            self._refresh_at, self._must_reload_credentials = 0.0, True
        body = await response.read()
        try:
            message = msgspec.json.decode(body, type=Status).message
        except msgspec.DecodeError, UnicodeDecodeError:
            message = body[:200].decode(errors="replace").strip()
        retry_header = response.headers.get("Retry-After", "")
        retry_after = int(retry_header) if retry_header.isdecimal() else 0
        return ApiError(f"{request_line}: {response.status} {message}", response.status, retry_after)
