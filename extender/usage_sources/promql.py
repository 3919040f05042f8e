"""Client of Prometheus' instant query API. It uses its own token and CA, never the cluster's."""

import asyncio
import math
import re
import ssl
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Literal

import aiohttp
import msgspec
from yarl import URL

from extender.kube.tls import create_tls_context
from extender.model.api_types import ApiObject
from extender.model.settings import PrometheusSettings
from extender.usage_sources.decoding import MAX_SAMPLE_VALUE, try_decode
from extender.usage_sources.http_client import (
    CertificateError,
    HttpStatusError,
    TransportError,
    fetch_body,
    open_session,
)
from extender.usage_sources.json_lists import MalformedListError, iterate_elements
from extender.util.errors import StowageError, quote_value

_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
_MAX_RESPONSE_MIB = 64  # about 20 MiB for 150,000 pods
_TOKEN_PATTERN = re.compile(rb"[!-~]+")


class Labels(ApiObject, frozen=True):
    node: str = ""
    instance: str = ""
    namespace: str = ""
    pod: str = ""


class _Series(ApiObject, frozen=True):
    metric: Labels
    value: tuple[float, str]  # the timestamp is that of the query, not of the sample


class _Vector(ApiObject, frozen=True):
    result_type: Literal["vector"]
    result: list[msgspec.Raw]


class _SuccessResponse(ApiObject, frozen=True):
    data: _Vector


class _ErrorResponse(ApiObject, frozen=True):
    error: str


_SERIES_DECODER = msgspec.json.Decoder(_Series)
_SUCCESS_DECODER = msgspec.json.Decoder(_SuccessResponse)
_ERROR_DECODER = msgspec.json.Decoder(_ErrorResponse)


class PrometheusClient:
    def __init__(self, settings: PrometheusSettings) -> None:
        assert settings.url
        self._settings = settings
        base_url = URL(settings.url)
        self._url = (base_url / "api/v1/query").with_query(base_url.query)

    async def open_session(self) -> aiohttp.ClientSession:
        return open_session(*await asyncio.to_thread(self._load_credentials), _TIMEOUT)

    async def run_query(
        self, session: aiohttp.ClientSession, setting_name: str, query: str, max_series: int
    ) -> AsyncIterator[tuple[Labels, float]]:
        """Yield the labels and value of each series. `setting_name` identifies `query` in error messages."""
        try:
            body = await fetch_body(session, self._url.update_query(query=query), _MAX_RESPONSE_MIB)
            series_count = 0
            elements = iterate_elements(
                body, "result", _SUCCESS_DECODER, lambda response: response.data.result
            )
            async for element in elements:
                if (series := try_decode(element, _SERIES_DECODER)) is None:
                    raise MalformedListError
                if (series_count := series_count + 1) > max_series:
                    raise StowageError(f"the query returned more than {max_series} series")
                yield series.metric, _parse_value(series.value[1])
        except StowageError as error:
            message = _describe_error(error, setting_name, self._settings.headers)
            raise StowageError(f"Prometheus at {self._url.origin()}: {message}") from None

    def _load_credentials(self) -> tuple[ssl.SSLContext | bool, dict[str, str]]:
        """Return the TLS context and the headers. Called for each poll, because the files are rotated."""
        settings = self._settings
        tls = self._url.scheme == "http" or create_tls_context(settings.ca_file, "load.prometheus.caFile")
        if not (path := settings.token_file):
            return tls, settings.headers
        try:
            token = Path(path).read_bytes().strip()
        except (OSError, ValueError) as error:
            raise StowageError(f"can't read load.prometheus.tokenFile: {error}") from None
        if not _TOKEN_PATTERN.fullmatch(token):
            raise StowageError(f"load.prometheus.tokenFile: expected one token and nothing else in {path}")
        return tls, settings.headers | {"Authorization": f"Bearer {token.decode()}"}


def _parse_value(text: str) -> float:
    """Return NaN unless `text` is a number from 0 to MAX_SAMPLE_VALUE."""
    try:
        value = float(text)
    except ValueError:
        return math.nan
    return value if 0 <= value <= MAX_SAMPLE_VALUE else math.nan


def _redact_header_values(text: str, headers: Mapping[str, str]) -> str:
    """Also redact the parts of a value: the token of `Bearer token`, and each tenant of `a|b`."""
    parts = {part for value in headers.values() for part in re.split(r"[ |]", value) if part}
    for part in sorted(parts, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])", "***", text)
    return text


def _describe_error(error: StowageError, setting_name: str, headers: Mapping[str, str]) -> str:
    """Return the message of `error`, followed by a hint for fixing it."""
    if isinstance(error, CertificateError):
        return f"{error}; set load.prometheus.caFile to its CA, and use a hostname that the certificate lists"
    if isinstance(error, HttpStatusError):
        if error.status in (401, 403):
            return (
                f"{error}; set load.prometheus.tokenFile to a token that the server accepts, "
                "and for Mimir or Cortex set X-Scope-OrgID in load.prometheus.headers"
            )
        if response := try_decode(error.body, _ERROR_DECODER):
            reason = quote_value(_redact_header_values(response.error, headers), 200)
            return f"the query failed with {reason}; check load.prometheus.queries.{setting_name}"
    if isinstance(error, HttpStatusError | TransportError):
        return f"{error}; check that the server is up, and load.prometheus.url"
    return (
        f"{error}; check load.prometheus.url, "
        f"and that queries.{setting_name} returns one series per node or pod"
    )
