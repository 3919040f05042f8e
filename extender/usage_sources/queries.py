"""The default PromQL queries. They read node-exporter and cAdvisor series, and need no recording rules."""

from typing import NamedTuple

from extender.model.settings import PrometheusQueries


class Queries(NamedTuple):
    """Each field is named after the setting that overrides it."""

    node_time: str
    node_cpu: str
    node_memory: str
    node_swap: str
    pod_time: str
    pod_cpu: str
    pod_memory: str


# Excludes the pod's sandbox, and the pod-level cgroup, which would count the containers twice.
_CONTAINER_SELECTOR = '{pod!="", container!="", container!="POD"}'
_CONTAINER_CPU = f"container_cpu_usage_seconds_total{_CONTAINER_SELECTOR}"
_CONTAINER_MEMORY = f"container_memory_working_set_bytes{_CONTAINER_SELECTOR}"
# A running container is sampled at least every 30 seconds.
_MAX_CONTAINER_LAG_SECONDS = 40


def _build_pod_timestamp_query(series: str) -> str:
    return f"max by (namespace, pod) (timestamp({series}))"


def _build_pod_sum_query(values: str, series: str) -> str:
    """Sum `values` over each pod's running containers.

    cAdvisor sets explicit timestamps, so Prometheus returns a terminated container's series for five minutes.
    """
    is_running = (
        f"timestamp({series}) > on (namespace, pod) group_left () "
        f"({_build_pod_timestamp_query(series)} - {_MAX_CONTAINER_LAG_SECONDS})"
    )
    return f"sum by (namespace, pod) (max by (namespace, pod, container) ({values} and ({is_running})))"


# Each `max by` deduplicates targets that two jobs scrape. `irate` uses the last two samples, so it
# reflects a change after one scrape, and its long range covers any common scrape interval.
DEFAULT_QUERIES = Queries(
    node_time="max by (instance, node) (timestamp(node_memory_MemAvailable_bytes))",
    node_cpu=(
        "sum by (instance, node) (max by (instance, node, cpu, mode) "
        '(irate(node_cpu_seconds_total{mode!~"idle|iowait|steal"}[5m])))'
    ),
    # Includes hugepages, which PrometheusSource subtracts.
    node_memory="max by (instance, node) (node_memory_MemTotal_bytes - node_memory_MemAvailable_bytes)",
    node_swap="max by (instance, node) (node_memory_SwapTotal_bytes - node_memory_SwapFree_bytes)",
    pod_time=_build_pod_timestamp_query(_CONTAINER_MEMORY),
    pod_cpu=_build_pod_sum_query(f"irate({_CONTAINER_CPU}[5m])", _CONTAINER_CPU),
    pod_memory=_build_pod_sum_query(_CONTAINER_MEMORY, _CONTAINER_MEMORY),
)


def resolve_queries(settings: PrometheusQueries) -> Queries:
    """Apply the overrides in `settings` to DEFAULT_QUERIES.

    A sample has the timestamp of its memory series, so a memory override also changes the default time query.
    """
    overrides = {name: query for name, query in settings.model_dump().items() if query}
    for kind in ("node", "pod"):
        if memory_query := overrides.get(f"{kind}_memory"):
            # The newline ends any trailing comment in the query.
            overrides.setdefault(f"{kind}_time", f"timestamp({memory_query}\n)")
    return DEFAULT_QUERIES._replace(**overrides)
