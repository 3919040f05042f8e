"""HTTP requests to servers that may be slow, faulty or untrusted.

Each cause of failure has one constant message, so that callers can group errors and log each cause once.
"""

import asyncio
import ssl
from collections.abc import Mapping

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from extender import __version__
from extender.model.quantities import MIB
from extender.util.errors import StowageError


class HttpStatusError(StowageError):
    def __init__(self, status: int, body: bytes) -> None:
        super().__init__(f"HTTP status {status}")
        self.status = status
        self.body = body


class TransportError(StowageError):
    """No complete response was received."""


class CertificateError(StowageError):
    """The server's certificate failed verification."""


class _AbortingResponse(aiohttp.ClientResponse):
    """Aborts the connection on close. A TLS shutdown with a hung server would hold the socket for 30s."""

    _transport: asyncio.Transport | None = None

    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        self._transport = connection.transport
        return await super().start(connection)

    def close(self) -> None:
        self._abort_connection()
        super().close()

    def release(self) -> object:
        self._abort_connection()
        return super().release()

    def _abort_connection(self) -> None:
        if self._transport:
            self._transport.abort()


def open_session(
    tls: ssl.SSLContext | bool, headers: Mapping[str, str], timeout: aiohttp.ClientTimeout
) -> aiohttp.ClientSession:
    """Return a session without keep-alive: connections to 5,000 kubelets need gigabytes of TLS buffers."""
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls, limit=0, force_close=True),
        headers={"User-Agent": f"stowage/{__version__}", "Accept-Encoding": "identity"},
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        # If reading is ever paused and the server then closes, uvloop can drop the end of the response.
        read_bufsize=2**24,
        response_class=_AbortingResponse,
        timeout=timeout,
    )
    session.headers.update(headers)  # replaces a default header case-insensitively
    return session


async def read_body(response: aiohttp.ClientResponse, max_mib: int) -> bytearray:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > max_mib * MIB:
            raise StowageError(f"the response exceeds {max_mib} MiB")
    return body


async def fetch_body(session: aiohttp.ClientSession, url: URL, max_mib: int) -> bytearray:
    """GET `url` without following redirects. Raise StowageError unless the status is 200."""
    try:
        async with session.get(url, allow_redirects=False) as response:
            body = await read_body(response, max_mib)
    except aiohttp.ClientConnectorCertificateError as error:
        reason = getattr(error.certificate_error, "verify_message", "")
        # After the comma a mismatch names the host, which would give each kubelet a different message.
        raise CertificateError(f"the certificate is not trusted ({reason.partition(',')[0]})") from None
    except TimeoutError:
        raise TransportError("the request timed out") from None
    except aiohttp.ClientSSLError:
        raise TransportError("the TLS handshake failed") from None
    except aiohttp.ClientConnectorDNSError:
        raise TransportError("DNS resolution failed") from None
    except aiohttp.ClientConnectorError:
        raise TransportError("the connection failed") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise TransportError(f"the request failed ({type(error).__name__})") from None
    if response.status != 200:
        raise HttpStatusError(response.status, bytes(body[:4096]))
    return body
