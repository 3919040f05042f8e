"""Selection of the usage source by the setting load.source."""

from extender.cache.cluster_cache import ClusterCache
from extender.kube.client import Client
from extender.usage_sources.base import UsageSource
from extender.usage_sources.kubelet import KubeletSource
from extender.usage_sources.metrics_server import MetricsServerSource
from extender.usage_sources.prometheus import PrometheusSource


def create_usage_source(client: Client, cache: ClusterCache) -> UsageSource | None:
    """Return None if load.source is `none`."""
    settings = cache.settings.load
    if settings.source == "metrics-server":
        return MetricsServerSource(client)
    if settings.source == "kubelet":
        return KubeletSource(client, cache)
    if settings.source == "prometheus":
        return PrometheusSource(settings.prometheus, cache.nodes)
    return None
