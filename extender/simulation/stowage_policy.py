"""Adapts Stowage's production cache and scheduling pipeline to the Policy interface."""

import numpy as np
from msgspec.structs import replace

from extender.cache.cluster_cache import ClusterCache
from extender.cache.view import ClusterView
from extender.model.settings import Settings
from extender.model.usage_samples import NodeSample, PodSample
from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.pipeline import run_pipeline
from extender.simulation.policy import ClusterSample
from extender.simulation.scenario import Inventory
from extender.util.arrays import Mask

# Added to every virtual time, because the cache treats a timestamp of 0 as unset.
_EPOCH = 1e9


class StowagePolicy:
    def __init__(self, inventory: Inventory, settings: Settings) -> None:
        self._pods = inventory.pods
        self._node_names = [node.name for node in inventory.nodes]
        self._inventory_indexes = {name: index for index, name in enumerate(self._node_names)}
        self._cache = ClusterCache(settings)
        for node in inventory.nodes:
            self._cache.put_node(node)
        # By inventory index: the node's index in the cache's node table.
        self._cache_indexes = self._cache.nodes.get_indexes(self._node_names)

    def select_node(self, pod_index: int, candidate_mask: Mask, now: float) -> int | None:
        cache, now = self._cache, _EPOCH + now
        cache.expire(now)
        cache_mask = np.zeros(cache.nodes.size, np.bool_)
        cache_mask[self._cache_indexes] = candidate_mask
        ranking = run_pipeline(CycleState(ClusterView(cache, now), self._pods[pod_index], cache_mask))
        return self._inventory_indexes[cache.nodes.get_name(ranking.node_indexes[0])] if ranking else None

    def bind_pod(self, pod_index: int, node_index: int, now: float) -> None:
        now += _EPOCH
        pod = replace(self._pods[pod_index], node=self._node_names[node_index], pending=None, bound_at=now)
        self._cache.put_pod(pod, now)

    def remove_pod(self, pod_index: int, node_index: int, now: float) -> None:
        self._cache.remove_pod(self._pods[pod_index].uid, _EPOCH + now)

    def record_sample(self, sample: ClusterSample, now: float) -> None:
        if self._cache.settings.load.source == "none":
            return
        sampled_at, now, pods = _EPOCH + sample.time, _EPOCH + now, self._pods
        node_samples = [
            NodeSample(name, sampled_at, cpu, memory)
            for name, cpu, memory in zip(self._node_names, *sample.node_usage.tolist(), strict=True)
        ]
        self._cache.record_node_samples(node_samples, now)
        pod_samples = [
            PodSample(pods[index].namespace, pods[index].name, sampled_at, cpu, memory)
            for index, cpu, memory in zip(
                sample.pod_indexes.tolist(), *sample.pod_usage.tolist(), strict=True
            )
        ]
        self._cache.record_pod_samples(pod_samples, now)
