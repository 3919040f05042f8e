"""Estimates the load of a node that has no fresh sample from the learned usage of its pods."""

from collections.abc import Sequence

import numpy as np

from extender.cache.load.profiles import ProfileStore
from extender.cache.node_table import NodeTable
from extender.cache.pod_info import PodChange, PodInfo
from extender.cache.pod_store import PodStore
from extender.model.node import RESOURCES, SWAP
from extender.util.arrays import Floats, Mask, pad_array

# Bounds the work of one prediction after new pod samples. Later predictions refresh the remaining nodes.
_MAX_REFRESHED_PODS = 1000
_INVALID = 0


class UnsampledNodeEstimator:
    """Computes its sums on demand, because every pod sample changes a whole workload's estimate."""

    def __init__(self, nodes: NodeTable, pods: PodStore, profiles: ProfileStore) -> None:
        self._pods = pods
        self._profiles = profiles
        self._sums = np.zeros((len(RESOURCES), nodes.size))
        self._sum_versions = np.full(nodes.size, _INVALID)
        self._profile_version = _INVALID + 1
        nodes.on_resize.append(self._resize)

    def invalidate_node(self, node_index: int) -> None:
        self._sum_versions[node_index] = _INVALID

    def on_profiles_changed(self) -> None:
        self._profile_version += 1

    def estimate_usage(self, node_mask: Mask, changes: Sequence[PodChange]) -> Floats:
        """Return a load matrix that is valid for the nodes in `node_mask`. Callers must not modify it."""
        outdated = np.flatnonzero(node_mask & (self._sum_versions < self._profile_version))
        budget = _MAX_REFRESHED_PODS
        for node_index in outdated[self._sum_versions[outdated].argsort()].tolist():
            if budget <= 0 and self._sum_versions[node_index] != _INVALID:
                break
            infos = self._pods.get_on_node(node_index)
            usages = [self._estimate_pod(info) for info in infos if info.counts_toward_load]
            self._sums[:SWAP, node_index] = sum(cpu for cpu, _ in usages), sum(memory for _, memory in usages)
            self._sum_versions[node_index] = self._profile_version
            budget -= len(infos) + 1
        sums = self._sums.copy() if changes else self._sums
        for info, sign in changes:
            sums[:SWAP, info.node_index] += np.multiply(self._estimate_pod(info), sign)
        return sums

    def _estimate_pod(self, info: PodInfo) -> tuple[float, float]:
        """Return the workload's mean usage, or the pod's own last sample where that is higher."""
        cpu, memory = self._profiles.get_expected_usage(info.pod, info.profile)
        return (max(cpu, info.cpu), max(memory, info.memory)) if info.sampled_at else (cpu, memory)

    def _resize(self, size: int) -> None:
        self._sums, self._sum_versions = pad_array(self._sums, size), pad_array(self._sum_versions, size)
