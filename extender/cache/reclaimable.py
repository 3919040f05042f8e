"""Per node, the capacity that frees up when the pods that run to completion have ended."""

from collections import Counter

import numpy as np

from extender.cache.events import CacheEvents
from extender.cache.node_table import NodeTable
from extender.cache.pod_info import PodInfo
from extender.cache.pod_store import PodStore
from extender.util.arrays import Ints, Mask, pad_array


class ReclaimableCapacity:
    """Only waiting gangs need it, so a node's sums are computed on demand and kept until its pods change."""

    def __init__(self, nodes: NodeTable, pods: PodStore, events: CacheEvents) -> None:
        self._nodes = nodes
        self._pods = pods
        self.priority_counts: Counter[int] = Counter()  # of the pods that have a node
        self.workload_counts = np.zeros(nodes.size, np.int64)  # of the pods that will end
        self._permanent: dict[str, Ints] = {}  # by resource, the requests of the other pods
        self._current_indexes: set[int] = set()
        events.requests_changed.append(self._on_requests_changed)
        nodes.on_resize.append(self._resize)

    def refresh(self, node_mask: Mask) -> None:
        """Make `workload_counts` and `get_permanent_requests` valid for these nodes."""
        for node_index in {*np.flatnonzero(node_mask).tolist()} - self._current_indexes:
            amounts: Counter[str] = Counter()
            workloads = set()
            for info in self._pods.get_on_node(node_index):
                pod = info.pod
                if pod.is_permanent:
                    amounts.update(dict(pod.requests.amounts))
                elif not pod.terminating:
                    workloads.add(pod.group or pod.uid)
            for resource in amounts.keys() & self._nodes.allocatable.keys() - self._permanent.keys():
                self._permanent[resource] = np.zeros(self._nodes.size, np.int64)
            for resource, permanent in self._permanent.items():
                permanent[node_index] = amounts[resource]
            self.workload_counts[node_index] = len(workloads)
            self._current_indexes.add(node_index)

    def get_permanent_requests(self, resource: str) -> Ints | int:
        return self._permanent.get(resource, 0)

    def _on_requests_changed(self, info: PodInfo, sign: int) -> None:
        self._current_indexes.discard(info.node_index)
        priority = info.pod.priority
        self.priority_counts[priority] += sign
        if not self.priority_counts[priority]:
            del self.priority_counts[priority]

    def _resize(self, size: int) -> None:
        self.workload_counts = pad_array(self.workload_counts, size)
        self._permanent = {
            resource: pad_array(amounts, size) for resource, amounts in self._permanent.items()
        }
