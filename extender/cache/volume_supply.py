"""The nodes from which volumes are accessible, and the available volumes counted by node."""

from collections import Counter
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from extender.cache.node_table import NodeTable
from extender.model.volumes import NODE_NAME_FIELD, VolumeAffinity
from extender.util.arrays import Ints

UNLIMITED = 2**31


class AffinityResolver:
    """Valid until a node is added, removed or relabelled."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._node_indexes = WeakKeyDictionary[VolumeAffinity, Ints]()
        self._nodes_by_label: dict[str, dict[str | None, list[int]]] = {}

    def find_nodes(self, affinity: VolumeAffinity) -> Ints:
        """Return the sorted indexes of the matching nodes. Callers must not modify them."""
        if (node_indexes := self._node_indexes.get(affinity)) is None:
            node_indexes = self._node_indexes[affinity] = self._match_nodes(affinity)
        return node_indexes

    def _match_nodes(self, affinity: VolumeAffinity) -> Ints:
        match affinity.clauses:
            # Each node's local volumes have their own affinity, so a mask for each would take quadratic time.
            case ((selector,),) if label := selector.get_required_label():
                node_indexes = self._get_nodes_by_value(label[0]).get(label[1], [])
                if len(selector.requirements) == 1:
                    return np.array(node_indexes, np.int64)
        mask = self._nodes.present.copy()
        for clause in affinity.clauses:
            clause_mask = np.zeros_like(mask)
            for selector in clause:
                clause_mask |= self._nodes.labels.match_selector(selector)
            mask &= clause_mask
        return np.flatnonzero(mask)

    def _get_nodes_by_value(self, key: str) -> dict[str | None, list[int]]:
        if key not in self._nodes_by_label:
            nodes_by_value = self._nodes_by_label[key] = {}
            for node_index, node in sorted(self._nodes.by_index.items()):
                value = node.name if key == NODE_NAME_FIELD else node.labels.get(key)
                nodes_by_value.setdefault(value, []).append(node_index)
        return self._nodes_by_label[key]


@dataclass(slots=True)
class VolumeSupply:
    """A number of interchangeable volumes. A provisioner counts as UNLIMITED volumes."""

    resolver: AffinityResolver
    local_counts: Ints  # by node index: the volumes that only this node can access
    multi_node_counts: Counter[VolumeAffinity] = field(default_factory=Counter)

    def add(self, affinity: VolumeAffinity, delta: int) -> None:
        node_indexes = self.resolver.find_nodes(affinity)
        if len(node_indexes) == 1:
            self.local_counts[node_indexes[0]] += delta
        elif len(node_indexes):
            self.multi_node_counts[affinity] += delta
            if not self.multi_node_counts[affinity]:
                del self.multi_node_counts[affinity]

    def take(self, node_index: int, count: int) -> None:
        """Remove up to `count` of the volumes that the node can access."""
        local_count = min(count, int(self.local_counts[node_index]))
        self.local_counts[node_index] -= local_count
        count -= local_count
        for affinity, available_count in list(self.multi_node_counts.items()):
            if count and node_index in self.resolver.find_nodes(affinity):
                self.add(affinity, -min(count, available_count))
                count -= min(count, available_count)

    def count_by_node(self) -> Ints:
        """Return how many volumes each node can access."""
        counts = self.local_counts.copy()
        for affinity, count in self.multi_node_counts.items():
            counts[self.resolver.find_nodes(affinity)] += count
        return counts

    def copy(self) -> VolumeSupply:
        return VolumeSupply(self.resolver, self.local_counts.copy(), self.multi_node_counts.copy())
