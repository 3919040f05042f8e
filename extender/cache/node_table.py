"""The node table: each node has an index, and each numeric attribute is an array over those indexes."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import repeat

import numpy as np
from msgspec.structs import replace

from extender.cache.image_index import ImageIndex
from extender.cache.node_labels import NodeLabels
from extender.model.accelerators import is_accelerator
from extender.model.node import RESOURCES, Node
from extender.model.packed_names import PackedLookup, PackedNames
from extender.model.requests import Requests
from extender.model.settings import Settings
from extender.topology.locality import Topology
from extender.topology.slurm import SlurmTopology
from extender.util.arrays import Floats, Ints, Mask, pad_array

# The index of every candidate node that the watch has not delivered yet.
UNKNOWN_NODE = 0
# spec.nodeName can be any name. Past this many nonexistent nodes, their pods share OVERFLOW_NODE.
MAX_ABSENT_NODES = 256
OVERFLOW_NODE = "(nonexistent nodes)"
_INITIAL_SIZE = 16
# So that floating-point error does not put a load of exactly the threshold above it.
_THRESHOLD_TOLERANCE = 1 + 1e-6
_DERIVED_FROM_ATTRIBUTES = ("labels", "inverse_capacity", "load_limits", "relative_cpu_speed", "accelerators")
_DERIVED_FROM_TOPOLOGY = ("topology", "index_snapshot", "name_rank", "_packed_lookup")


class NodeTable:
    """A node that is known only from the pods bound to it also has an index, but is not `present`."""

    def __init__(self, settings: Settings, slurm: SlurmTopology | None) -> None:
        self.settings = settings
        self._slurm = slurm
        self.on_resize: list[Callable[[int], None]] = []
        self.size = _INITIAL_SIZE
        self.by_index: dict[int, Node] = {}
        self.indexes: dict[str, int] = {}  # of present nodes, by name
        self.present = np.zeros(self.size, np.bool_)
        self.capacity = np.zeros((len(RESOURCES), self.size))  # allocatable cores and bytes
        self.load_scale = np.zeros((len(RESOURCES), self.size))
        self.cpu_speed = np.zeros(self.size)
        self.cpu_type_weight = np.zeros(self.size)
        self.allocatable: dict[str, Ints] = {}  # only the resources that some node advertises
        self.requested: dict[str, Ints] = {}
        self.images = ImageIndex()
        self._names = [""]
        self._all_indexes: dict[str, int] = {}
        self._free_indexes: list[int] = []
        self._acquired_indexes: set[int] = set()
        self._node_count_by_resource: Counter[str] = Counter()

    def get_name(self, node_index: int) -> str:
        return self._names[node_index]

    def put(self, node: Node) -> list[str]:
        """Return the resources that no node advertised before. The caller must count their requests."""
        node_index = self.indexes[node.name] = self._get_or_create_index(node.name)
        previous = self.by_index.get(node_index)
        self.by_index[node_index] = node
        self.images.update(node_index, previous.images if previous else (), node.images)
        if previous and replace(previous, images=node.images) == node:
            # Images change with every rollout, and nothing that is derived from the nodes depends on them.
            return []
        new_resources = [name for name in node.allocatable if name not in self.allocatable]
        for name in new_resources:
            self.allocatable[name] = np.zeros(self.size, np.int64)
            self.requested[name] = np.zeros(self.size, np.int64)
        self._node_count_by_resource.update(node.allocatable.keys())
        if previous:
            self._release_resources(previous)
        for name, amounts in self.allocatable.items():
            amounts[node_index] = node.allocatable.get(name, 0)
        weights = self.settings.priority.cpu_types
        self.present[node_index] = True
        self.capacity[:, node_index] = (
            node.allocatable.get("cpu", 0) / 1000,
            node.allocatable.get("memory", 0),
            node.swap,
        )
        self.load_scale[:, node_index] = node.load_scale
        self.cpu_speed[node_index] = node.cpu_speed_mhz
        self.cpu_type_weight[node_index] = next(
            (weights[name] for name in node.cpu_types if name in weights), 0
        )
        self._invalidate(
            topology=previous is None
            or (previous.labels, previous.addresses) != (node.labels, node.addresses)
        )
        return new_resources

    def remove(self, name: str) -> None:
        node_index = self.indexes.pop(name)
        node = self.by_index.pop(node_index)
        self._release_resources(node)
        self.images.update(node_index, node.images, ())
        for array in (self.present, self.capacity, self.load_scale, self.cpu_speed, self.cpu_type_weight):
            array[..., node_index] = 0
        for amounts in self.allocatable.values():
            amounts[node_index] = 0
        self._free_index_if_unused(node_index)
        self._invalidate(topology=True)

    def can_acquire_index(self, name: str) -> bool:
        return name in self._all_indexes or len(self._all_indexes) - len(self.indexes) < MAX_ABSENT_NODES

    def acquire_index(self, name: str) -> int:
        """Return the node's index, which stays valid until `release_index` even if the node is removed."""
        node_index = self._get_or_create_index(name)
        self._acquired_indexes.add(node_index)
        return node_index

    def release_index(self, node_index: int) -> None:
        self._acquired_indexes.remove(node_index)
        self._free_index_if_unused(node_index)

    def find_any_index(self, name: str) -> int:
        """Return the index of a node, present or not, or UNKNOWN_NODE."""
        return self._all_indexes.get(name, UNKNOWN_NODE)

    def update_requested(self, node_index: int, requests: Requests, sign: int) -> None:
        for name, amount in requests.amounts:
            if name in self.requested:
                self.requested[name][node_index] += sign * amount

    def get_free(self, resource: str) -> Ints:
        """Return allocatable minus requested, as a new array."""
        if resource not in self.allocatable:
            return np.zeros(self.size, np.int64)
        return self.allocatable[resource] - self.requested[resource]

    def build_mask(self, names: Sequence[str]) -> Mask:
        mask = np.zeros(self.size, np.bool_)
        mask[self.get_indexes(names)] = True
        return mask

    def get_indexes(self, names: Sequence[str]) -> Ints:
        """Return each name's index, or UNKNOWN_NODE for a node that is not present."""
        if isinstance(names, PackedNames):
            return self._packed_lookup.get_indexes(names)
        return np.fromiter(
            map(self.indexes.get, names, repeat(UNKNOWN_NODE), strict=False), np.int64, len(names)
        )

    @cached_property
    def labels(self) -> NodeLabels:
        return NodeLabels(self.by_index, self.present)

    @cached_property
    def inverse_capacity(self) -> Floats:
        """1 / capacity, or 0 where the capacity is 0."""
        return np.divide(1, self.capacity, out=np.zeros_like(self.capacity), where=self.capacity > 0)

    @cached_property
    def load_limits(self) -> Floats:
        """`load.thresholds` in cores and bytes, with the shape of `capacity`."""
        thresholds = self.settings.load.thresholds
        return (
            self.capacity * [[thresholds.cpu], [thresholds.memory], [thresholds.swap]] * _THRESHOLD_TOLERANCE
        )

    @cached_property
    def relative_cpu_speed(self) -> Floats:
        """CPU speed as a fraction of the fastest node's."""
        relative_speed: Floats = self.cpu_speed / max(self.cpu_speed.max(), 1)
        return relative_speed

    @cached_property
    def accelerators(self) -> frozenset[str]:
        """The names of the scarce extended resources."""
        return frozenset(
            resource
            for resource, amounts in self.allocatable.items()
            if amounts.any() and is_accelerator(resource, np.count_nonzero(amounts) / len(self.indexes))
        )

    @cached_property
    def topology(self) -> Topology:
        return Topology(self.by_index, self.size, self.settings.topology, self._slurm)

    @cached_property
    def index_snapshot(self) -> dict[str, int]:
        """A copy of `indexes` that later changes do not affect."""
        return self.indexes.copy()

    @cached_property
    def name_rank(self) -> Ints:
        """Each node's position in name order: a tie-breaker that does not depend on event order."""
        rank = np.full(self.size, self.size)
        rank[[self.indexes[name] for name in sorted(self.indexes)]] = np.arange(len(self.indexes))
        return rank

    @cached_property
    def _packed_lookup(self) -> PackedLookup:
        return PackedLookup(self.indexes, UNKNOWN_NODE)

    def _release_resources(self, node: Node) -> None:
        for name in node.allocatable:
            self._node_count_by_resource[name] -= 1
            if not self._node_count_by_resource[name]:
                del self._node_count_by_resource[name], self.allocatable[name], self.requested[name]

    def _invalidate(self, *, topology: bool) -> None:
        for name in _DERIVED_FROM_ATTRIBUTES + (_DERIVED_FROM_TOPOLOGY if topology else ()):
            self.__dict__.pop(name, None)

    def _get_or_create_index(self, name: str) -> int:
        if name not in self._all_indexes:
            if not self._free_indexes:
                self._free_indexes.append(len(self._names))
                self._names.append("")
            node_index = self._all_indexes[name] = self._free_indexes.pop()
            self._names[node_index] = name
            if node_index == self.size:
                self._grow()
        return self._all_indexes[name]

    def _free_index_if_unused(self, node_index: int) -> None:
        if node_index not in self._acquired_indexes and node_index not in self.by_index:
            del self._all_indexes[self._names[node_index]]
            self._free_indexes.append(node_index)

    def _grow(self) -> None:
        # By a small factor, because every scheduling cycle also computes over the unused indexes.
        self.size = size = self.size + max(_INITIAL_SIZE, self.size // 16)
        self.present = pad_array(self.present, size)
        self.capacity = pad_array(self.capacity, size)
        self.load_scale = pad_array(self.load_scale, size)
        self.cpu_speed = pad_array(self.cpu_speed, size)
        self.cpu_type_weight = pad_array(self.cpu_type_weight, size)
        self.allocatable = {name: pad_array(amounts, size) for name, amounts in self.allocatable.items()}
        self.requested = {name: pad_array(amounts, size) for name, amounts in self.requested.items()}
        self._invalidate(topology=True)
        for listener in self.on_resize:
            listener(size)
