"""Every kind that Stowage watches, and reads from a snapshot. The chart's ClusterRole lists the same."""

from typing import Any

from extender.cache.cluster_cache import ClusterCache
from extender.kube.budget_handlers import build_budget_handlers
from extender.kube.device_handlers import build_device_handlers
from extender.kube.event_handlers import EventHandler, build_event_handlers
from extender.kube.volume_handlers import build_volume_handlers


def build_all_handlers(cache: ClusterCache) -> list[EventHandler[Any]]:
    return [
        *build_event_handlers(cache),
        *build_budget_handlers(cache),
        *build_volume_handlers(cache),
        *build_device_handlers(cache),
    ]
