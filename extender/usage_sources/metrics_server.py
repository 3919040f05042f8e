"""Usage from the metrics.k8s.io API, as served by metrics-server. It does not report swap."""

import math
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

import msgspec

from extender.kube.client import ApiError, Client, Page
from extender.model.api_types import ApiObject
from extender.model.quantities import Quantity, parse_duration, parse_usage
from extender.model.usage_samples import NodeSample, PodSample
from extender.usage_sources.decoding import AwareDatetime, try_decode
from extender.usage_sources.http_client import read_body
from extender.usage_sources.json_lists import iterate_elements
from extender.util.errors import InputError, StowageError

_API_PATH = "/apis/metrics.k8s.io/v1beta1"
_MAX_RESPONSE_MIB = 256  # about 100 MiB for 150,000 pods
_PAGE_DECODER = msgspec.json.Decoder(Page)


class _Metadata(ApiObject, frozen=True):
    name: str
    namespace: str = "default"


class _Usage(ApiObject, frozen=True):
    cpu: Quantity | None = None
    memory: Quantity | None = None


class _ContainerMetrics(ApiObject, frozen=True):
    usage: _Usage = _Usage()


class NodeMetrics(ApiObject, frozen=True):
    metadata: _Metadata
    timestamp: AwareDatetime
    window: str = "0"
    usage: _Usage = _Usage()

    def to_sample(self) -> NodeSample:
        window = 0.0
        with suppress(InputError):
            window = parse_duration(self.window)
        cpu, memory = _parse_optional_usage(self.usage.cpu), _parse_optional_usage(self.usage.memory)
        return NodeSample(self.metadata.name, self.timestamp.timestamp(), cpu, memory, window=window)


class PodMetrics(ApiObject, frozen=True):
    metadata: _Metadata
    timestamp: AwareDatetime
    containers: tuple[_ContainerMetrics, ...] = ()

    def to_sample(self) -> PodSample:
        cpu = memory = 0.0 if self.containers else math.nan
        for container in self.containers:
            cpu += _parse_optional_usage(container.usage.cpu)
            memory += _parse_optional_usage(container.usage.memory)
        return PodSample(self.metadata.namespace, self.metadata.name, self.timestamp.timestamp(), cpu, memory)


class MetricsServerSource:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def fetch_node_samples(self) -> Iterable[NodeSample]:
        return [metrics.to_sample() async for metrics in self._list_metrics("nodes", NodeMetrics)]

    async def fetch_pod_samples(self) -> Iterable[PodSample]:
        return [metrics.to_sample() async for metrics in self._list_metrics("pods", PodMetrics)]

    async def _list_metrics[Metrics: (NodeMetrics, PodMetrics)](
        self, resource: str, api_type: type[Metrics]
    ) -> AsyncIterator[Metrics]:
        """List `resource` in one request, because metrics-server does not paginate."""
        decoder = msgspec.json.Decoder(api_type)
        try:
            async with self._client.open_response("GET", f"{_API_PATH}/{resource}") as response:
                body = await read_body(response, _MAX_RESPONSE_MIB)
            async for item in iterate_elements(body, "items", _PAGE_DECODER, lambda page: page.items or ()):
                # An invalid item is treated as missing, and a missing sample is never treated as zero usage.
                if metrics := try_decode(item, decoder):
                    yield metrics
        except StowageError as error:
            if isinstance(error, ApiError) and error.status == 404:
                raise StowageError(
                    "there is no metrics API; install metrics-server, or set load.source"
                ) from None
            raise StowageError(f"the metrics API: {error}") from None


def _parse_optional_usage(quantity: Quantity | None) -> float:
    return math.nan if quantity is None else parse_usage(quantity)
