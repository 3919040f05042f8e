"""Usage from Prometheus: the results of several queries, joined by the node or pod of each series."""

import logging
import math
from collections.abc import AsyncIterator, Callable, Iterable

from pydantic.alias_generators import to_camel

from extender.cache.node_table import NodeTable
from extender.kube.batches import iterate_batches
from extender.model.settings import PrometheusSettings
from extender.model.usage_samples import NodeSample, PodSample
from extender.topology.hosts import HostIndex
from extender.usage_sources.base import format_names
from extender.usage_sources.promql import Labels, PrometheusClient
from extender.usage_sources.queries import resolve_queries
from extender.util.errors import StowageError, quote_value

log = logging.getLogger("stowage")

# Well above Kubernetes' limits, to allow for machines outside the cluster and recently terminated pods.
_MAX_NODE_SERIES = 50_000
_MAX_POD_SERIES = 400_000
# The shortest common scrape interval. With a longer one, slightly less of a terminated pod is subtracted.
_CPU_WINDOW_SECONDS = 15.0

type QueryResult = dict[str, float]  # by node name, or by namespace/pod


class NodeMatcher:
    """Matches series to nodes, using a copy of the node table from the time of construction."""

    def __init__(self, nodes: NodeTable) -> None:
        self.index_snapshot = nodes.index_snapshot
        self.unmatched_series: set[str] = set()
        self._nodes_by_index = nodes.by_index.copy()
        self._host_index = HostIndex(self._nodes_by_index)

    def find_node_name(self, labels: Labels) -> str:
        """Return "" and add the series to `unmatched_series` unless exactly one node matches `labels`."""
        for host in filter(None, (labels.node, _strip_port(labels.instance))):
            if len(node_indexes := self._host_index.find(host)) == 1:
                return self._nodes_by_index[node_indexes[0]].name
        self.unmatched_series.add(quote_value(labels.instance or labels.node or "no instance or node label"))
        return ""


class PrometheusSource:
    def __init__(self, settings: PrometheusSettings, nodes: NodeTable) -> None:
        self._client = PrometheusClient(settings)
        self._queries = resolve_queries(settings.queries)._asdict()
        self._is_default_memory_query = not settings.queries.node_memory
        self._nodes = nodes
        self._matcher = NodeMatcher(nodes)
        self._logged_unmatched_series: set[str] = set()

    async def fetch_node_samples(self) -> Iterable[NodeSample]:
        if self._matcher.index_snapshot is not self._nodes.index_snapshot:
            self._matcher = NodeMatcher(self._nodes)
        self._matcher.unmatched_series = set()
        results = await self._run_queries(
            ("node_time", "node_cpu", "node_memory", "node_swap"),
            self._matcher.find_node_name,
            _MAX_NODE_SERIES,
        )
        self._log_unmatched_series(self._matcher.unmatched_series)
        swap = results.pop("node_swap")
        if self._nodes.indexes:
            _require_series(results, "node of this cluster", "node-exporter")
        samples = []
        async for name, (timestamp, cpu, memory) in _join_results(results):
            if self._is_default_memory_query and (hugepage_bytes := self._get_hugepage_bytes(name)):
                # Negative if the pools have shrunk since the kubelet started. `max` preserves NaN here.
                memory = max(memory - hugepage_bytes, 0.0)
            samples.append(
                NodeSample(name, timestamp, cpu, memory, swap.get(name, math.nan), _CPU_WINDOW_SECONDS)
            )
        return samples

    async def fetch_pod_samples(self) -> Iterable[PodSample]:
        results = await self._run_queries(
            ("pod_time", "pod_cpu", "pod_memory"), _get_pod_key, _MAX_POD_SERIES
        )
        _require_series(results, "pod", "the kubelets' /metrics/cadvisor")
        return [
            PodSample(key.partition("/")[0], key.partition("/")[2], *usage)
            async for key, usage in _join_results(results)
        ]

    def _get_hugepage_bytes(self, node_name: str) -> int:
        """Return the size of the node's hugepage pools, which the kubelet subtracts from allocatable memory.

        MemTotal - MemAvailable includes them, used or not. node-exporter can't supply their size:
        HugePages_Total covers only the default page size, and version 1.9 dropped Hugetlb.
        """
        if (node_index := self._nodes.indexes.get(node_name)) is None:
            return 0
        allocatable = self._nodes.by_index[node_index].allocatable
        return sum(amount for resource, amount in allocatable.items() if resource.startswith("hugepages-"))

    async def _run_queries(
        self, query_names: Iterable[str], get_key: Callable[[Labels], str], max_series: int
    ) -> dict[str, QueryResult]:
        """Return the results by query name.

        The timestamp query must be first, so that a scrape between two queries makes no value appear newer.
        """
        results: dict[str, QueryResult] = {}
        async with await self._client.open_session() as session:
            for name in query_names:
                values = results[name] = {}
                series = self._client.run_query(session, to_camel(name), self._queries[name], max_series)
                async for labels, value in series:
                    # If several series have the same key, the maximum is used.
                    if (key := get_key(labels)) and (
                        value > (previous := values.get(key, math.nan)) or math.isnan(previous)
                    ):
                        values[key] = value
        return results

    def _log_unmatched_series(self, unmatched_series: set[str]) -> None:
        if unmatched_series == self._logged_unmatched_series:
            return
        self._logged_unmatched_series = unmatched_series
        if unmatched_series:
            log.warning(
                "these Prometheus series match no single node, and are ignored: %s; "
                "if they belong to this cluster, add a `node` label with the node's name",
                format_names(unmatched_series, 20),
            )
        else:
            log.info("every Prometheus series matches a node again")


def _require_series(results: dict[str, QueryResult], subject: str, exporter: str) -> None:
    for name, values in results.items():
        if not values:
            raise StowageError(
                f"Prometheus has no series for any {subject} in load.prometheus.queries.{to_camel(name)}; "
                f"configure it to scrape {exporter}, or replace the queries"
            )


async def _join_results(
    results: dict[str, QueryResult],
) -> AsyncIterator[tuple[str, tuple[float, float, float]]]:
    """Yield (key, (timestamp, CPU, memory)) for the keys that are in all three results.

    A rate is still returned for minutes after its exporter stops, so a CPU value alone is not a sample.
    """
    timestamps, cpu, memory = results.values()
    async for keys in iterate_batches(timestamps, 1000):
        for key in keys:
            if timestamps[key] > 0 and key in cpu and key in memory:
                yield key, (timestamps[key], cpu[key], memory[key])


def _get_pod_key(labels: Labels) -> str:
    return f"{labels.namespace}/{labels.pod}" if labels.namespace and labels.pod else ""


def _strip_port(instance: str) -> str:
    if instance.startswith("["):
        return instance[1:].partition("]")[0]
    return instance.partition(":")[0] if instance.count(":") == 1 else instance
