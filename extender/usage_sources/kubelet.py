"""Usage from each kubelet's summary API, at the node's own address. It needs only `get` on nodes/stats."""

import asyncio
import logging
import ssl
import time
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import aiohttp
from yarl import URL

from extender.cache.cluster_cache import ClusterCache
from extender.kube.client import Client
from extender.kube.tls import create_tls_context
from extender.model.node import Node
from extender.model.usage_samples import NodeSample, PodSample
from extender.usage_sources.base import format_names
from extender.usage_sources.http_client import (
    CertificateError,
    HttpStatusError,
    TransportError,
    fetch_body,
    open_session,
)
from extender.usage_sources.kubelet_summary import PodStats, parse_summary
from extender.util.errors import StowageError

log = logging.getLogger("stowage")

_REQUEST_TIMEOUT = 5.0
_POLL_TIMEOUT = 30.0  # the nodes that were not scraped by then are scraped first in the next poll
# Requests that start together do their TLS handshakes in one long iteration of the event loop.
_REQUEST_INTERVAL_SECONDS = 0.004
_MAX_RESPONSE_MIB = 4  # a few KiB per pod
_ADDRESS_TYPES = ("InternalIP", "ExternalIP", "InternalDNS", "ExternalDNS", "Hostname")  # by preference
_UNREACHABLE_TAINT = "node.kubernetes.io/unreachable"
_CERTIFICATE_HINT = (
    "kubelet certificates are self-signed unless serverTLSBootstrap is enabled; enable it and approve the "
    "signing requests, or set load.kubelet.caFile, or set load.kubelet.insecureSkipVerify to true"
)
# nodes/proxy would honour impersonation, but it also allows running commands in any container.
_IMPERSONATION_ERROR_MESSAGE = (
    "load.source is kubelet, but the kubeconfig's user sets `as`, which kubelets ignore: requests would run "
    "as the base user; use a context without impersonation, or another load.source"
)
_HINTS_BY_STATUS = frozendict(
    {
        401: "enable the kubelet's authentication.webhook, so that it accepts service account tokens",
        403: "grant Stowage `get` on nodes/stats",
    }
)


class KubeletSource:
    def __init__(
        self,
        client: Client,
        cache: ClusterCache,
        request_timeout: float = _REQUEST_TIMEOUT,
        poll_timeout: float = _POLL_TIMEOUT,
    ) -> None:
        self._client = client
        self._cache = cache
        self._settings = cache.settings.load.kubelet
        self._request_timeout = request_timeout
        self._poll_timeout = poll_timeout
        self._scrape_times_by_node: dict[str, float] = {}
        self._errors_by_node: dict[str, str] = {}
        self._pod_samples_by_node: dict[str, list[PodSample]] = {}
        self._logged_errors: set[str] = set()

    async def fetch_node_samples(self) -> Iterable[NodeSample]:
        headers = await self._client.get_auth_headers()
        if self._client.credentials.impersonation_headers:
            raise StowageError(_IMPERSONATION_ERROR_MESSAGE)
        tls = await asyncio.to_thread(self._create_tls_context, self._client.credentials.configuration)
        # A node that is down never accepts the connection, so it times out sooner than a busy one.
        timeout = aiohttp.ClientTimeout(total=self._request_timeout, sock_connect=self._request_timeout / 2)
        samples: list[NodeSample] = []
        async with open_session(tls, dict(headers), timeout) as session:
            nodes, start_lock = self._iterate_nodes(samples), asyncio.Lock()
            async with asyncio.TaskGroup() as workers:
                for _ in range(self._settings.concurrency):
                    workers.create_task(self._run_worker(session, nodes, start_lock, samples))
        self._forget_deleted_nodes()
        self._report_errors(has_samples=bool(samples))
        return samples

    async def fetch_pod_samples(self) -> Iterable[PodSample]:
        """Return the pod samples that `fetch_node_samples` collected from the same responses."""
        samples_by_node, self._pod_samples_by_node = self._pod_samples_by_node, {}
        return chain.from_iterable(samples_by_node.values())

    def _iterate_nodes(self, samples: list[NodeSample]) -> Iterator[Node]:
        """Yield the healthy nodes, then the unhealthy ones in rotation while `samples` keeps growing."""
        nodes = sorted(
            self._cache.nodes.by_index.values(), key=lambda node: self._scrape_times_by_node.get(node.name, 0)
        )
        unhealthy_names = {node.name for node in nodes if self._is_unhealthy(node)}
        started_at = last_progress_at = time.monotonic()
        sample_count = 0
        for node in sorted(nodes, key=lambda node: node.name in unhealthy_names):
            now = time.monotonic()
            if len(samples) > sample_count or node.name not in unhealthy_names:
                sample_count, last_progress_at = len(samples), now
            if now > min(started_at + self._poll_timeout, last_progress_at + self._request_timeout / 4):
                return
            self._scrape_times_by_node[node.name] = now
            yield node

    def _is_unhealthy(self, node: Node) -> bool:
        return node.name in self._errors_by_node or any(
            taint.key == _UNREACHABLE_TAINT for taint in node.taints
        )

    async def _run_worker(
        self,
        session: aiohttp.ClientSession,
        nodes: Iterator[Node],
        start_lock: asyncio.Lock,
        samples: list[NodeSample],
    ) -> None:
        while True:
            async with start_lock:
                if (node := next(nodes, None)) is None:
                    return
                await asyncio.sleep(_REQUEST_INTERVAL_SECONDS)
            try:
                body = await fetch_body(session, _build_summary_url(node), _MAX_RESPONSE_MIB)
                now = self._client.clock()
                sample, pod_stats = parse_summary(body, node.name, now)
            except StowageError as error:
                self._errors_by_node[node.name] = _describe_error(error)
            else:
                self._errors_by_node.pop(node.name, None)
                samples.append(sample)
                self._pod_samples_by_node[node.name] = [
                    stats.to_sample(now) for stats in pod_stats if self._is_bound_to_node(stats, node)
                ]

    def _is_bound_to_node(self, stats: PodStats, node: Node) -> bool:
        reference = stats.pod_ref
        pod_info = self._cache.pods.find(reference.namespace, reference.name)
        if pod_info is None or pod_info.pod.node != node.name:
            return False
        # A static pod is identified by a hash without dashes, not by the UID of its mirror pod.
        return reference.uid == pod_info.pod.uid or "-" not in reference.uid

    def _create_tls_context(self, configuration: Any) -> ssl.SSLContext:
        """Called for each poll, because the certificate files are rotated."""
        settings = self._settings
        ca_file = settings.ca_file or configuration.ssl_ca_cert
        return create_tls_context(
            ca_file, "load.kubelet.caFile", configuration, verify=not settings.insecure_skip_verify
        )

    def _forget_deleted_nodes(self) -> None:
        for by_node in (self._scrape_times_by_node, self._errors_by_node, self._pod_samples_by_node):
            for name in by_node.keys() - self._cache.nodes.indexes.keys():
                del by_node[name]

    def _report_errors(self, *, has_samples: bool) -> None:
        """Raise StowageError if every scrape failed. Otherwise log each distinct error once."""
        nodes_by_error: dict[str, list[str]] = {}
        for name, error in self._errors_by_node.items():
            nodes_by_error.setdefault(error, []).append(name)
        if nodes_by_error and not has_samples:
            raise StowageError("no kubelet returned a sample: " + ". Or ".join(sorted(nodes_by_error)))
        for error in sorted(nodes_by_error.keys() - self._logged_errors):
            log.warning("no sample from the kubelet of %s: %s", format_names(nodes_by_error[error], 5), error)
            self._logged_errors.add(error)
        if self._logged_errors and not nodes_by_error:
            log.info("every kubelet returns samples again")
            self._logged_errors.clear()


def _build_summary_url(node: Node) -> URL:
    hosts = (
        address.address
        for address_type in _ADDRESS_TYPES
        for address in node.addresses
        if address.type == address_type
    )
    try:
        origin = URL.build(scheme="https", host=next(hosts), port=node.kubelet_port)
    except StopIteration, ValueError:
        raise StowageError("the node has no usable address; check its status.addresses") from None
    return origin.with_path("/stats/summary").with_query(only_cpu_and_memory="true")


def _describe_error(error: StowageError) -> str:
    """Return the message of `error`, followed by a hint for fixing it."""
    if isinstance(error, CertificateError):
        return f"{error}; {_CERTIFICATE_HINT}"
    if isinstance(error, HttpStatusError):
        return f"{error}; " + _HINTS_BY_STATUS.get(error.status, "see the kubelet's log")
    if isinstance(error, TransportError):
        return f"{error}; check that the node is up, and that Stowage may connect to its kubelet's port"
    return str(error)
