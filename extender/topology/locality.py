"""Vectorized queries on the topology tree: domain membership, locations and distances, by node index."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from extender.model.locations import LocationSelector
from extender.model.node import Node
from extender.model.settings import TopologySettings
from extender.topology.graph import Vertex
from extender.topology.slurm import SlurmTopology
from extender.topology.tree import ROOT, Tree
from extender.util.arrays import Floats, Ints, Mask

NO_DOMAIN = 0  # the domain ID of a node index that has no node
_CACHE_SIZE = 256  # entries in each LRU cache

type _ResolvedLocations = tuple[Mask, list[LocationSelector]]


class Distances:
    def __init__(self, by_node: Floats, present: Mask) -> None:
        self.by_node = by_node  # infinite for an unreachable node
        self._present = present

    @cached_property
    def tiers(self) -> Floats:
        """The distinct distances of the present nodes, in ascending order."""
        return np.unique(self.by_node[self._present])


class _Attachments(NamedTuple):
    """For each of a sequence of vertices, the ID of its attachment vertex and the cost of its uplink."""

    vertex_ids: Ints
    uplink_costs: Floats


class Topology:
    """An immutable snapshot of one set of nodes. A node change replaces it, which also discards its caches.

    The returned arrays are cached. Callers must not modify them.
    """

    def __init__(
        self, nodes: Mapping[int, Node], size: int, settings: TopologySettings, slurm: SlurmTopology | None
    ) -> None:
        # Sorted by name, so that domain IDs, which break ties, are the same after a restart.
        self.tree = tree = Tree(dict(sorted(nodes.items(), key=lambda item: item[1].name)), settings, slurm)
        self._size = size
        self._present = self._build_mask(list(nodes))
        self._graph_vertices = list(tree.graph)
        self._vertex_ids = {vertex: vertex_id for vertex_id, vertex in enumerate(self._graph_vertices)}
        components = tree.graph.find_components()
        self._component_by_vertex_id = [components[vertex] for vertex in self._graph_vertices]
        # A node index that has no node has an infinite uplink cost, and so is unreachable.
        self._node_attachments = _Attachments(np.zeros(size, np.int64), np.full(size, math.inf))
        node_indexes = list(tree.host_vertices)
        host_attachments = self._find_attachments(list(tree.host_vertices.values()))
        self._node_attachments.vertex_ids[node_indexes] = host_attachments.vertex_ids
        self._node_attachments.uplink_costs[node_indexes] = host_attachments.uplink_costs

        self._domains_by_depth: dict[int, tuple[Ints, list[Vertex]]] = {}
        self._nodes_by_domain: dict[Vertex, Ints] = {}
        # Separate caches, so that a long list of locations evicts no distances. They are not accessed through
        # cachedmethod, whose reference cycle would keep a replaced Topology alive until a garbage collection.
        self._node_distance_cache = LRUCache[bytes, Distances](_CACHE_SIZE)
        self._graph_distance_cache = LRUCache[bytes, Floats](_CACHE_SIZE)
        self._location_cache = LRUCache[LocationSelector, Ints](_CACHE_SIZE)
        self._location_list_cache = LRUCache[tuple[LocationSelector, ...], _ResolvedLocations](_CACHE_SIZE)

    def get_domains(self, depth: int) -> Ints:
        """Return the domain ID at `depth` for each node index."""
        return self._get_domain_table(depth)[0]

    def get_domain_name(self, depth: int, node_index: int) -> str:
        domain_ids, vertices = self._get_domain_table(depth)
        vertex = vertices[domain_ids[node_index]]
        return "the cluster" if vertex == ROOT else f"{vertex.level} {vertex.path}"

    def get_path(self, node_index: int) -> str:
        return self.tree.host_vertices[node_index].path

    def find_location_nodes(self, location: LocationSelector) -> Ints:
        """Return the indexes of the nodes that `location` matches, in ascending order."""
        if (node_indexes := self._location_cache.get(location)) is None:
            self._mark_location(location, mask := self._build_mask([]))
            node_indexes = self._location_cache[location] = np.flatnonzero(mask)
        return node_indexes

    def resolve_locations(self, locations: tuple[LocationSelector, ...]) -> _ResolvedLocations:
        """Return the mask of the nodes that `locations` match, and the locations that match no node."""
        if (resolved := self._location_list_cache.get(locations)) is None:
            mask = self._build_mask([])
            unmatched = [location for location in locations if not self._mark_location(location, mask)]
            resolved = self._location_list_cache[locations] = mask, unmatched
        return resolved

    def expand_to_domains(self, nodes: Mask, depth: int) -> Mask:
        """Return the mask of the nodes that share a domain at `depth` with any of `nodes`."""
        domain_ids = self.get_domains(depth)
        is_selected = np.zeros(self._size + 1, np.bool_)
        is_selected[domain_ids[nodes]] = True
        is_selected[NO_DOMAIN] = False
        return is_selected[domain_ids]

    def get_distances(self, sources: Mask) -> Distances:
        """Return each node's distance from the nearest node in `sources`."""
        source_indexes = np.flatnonzero(sources)
        cache_key = source_indexes.tobytes()
        if (distances := self._node_distance_cache.get(cache_key)) is None:
            nodes = self._node_attachments
            source_nodes = _Attachments(nodes.vertex_ids[source_indexes], nodes.uplink_costs[source_indexes])
            # Rounded, so that equal sums of fractional link costs are in the same tier.
            by_node = self._compute_distances(source_nodes, nodes, source_indexes, decimals=6)
            distances = self._node_distance_cache[cache_key] = Distances(by_node, self._present)
        return distances

    def get_vertex_distances(self, sources: Sequence[Vertex], targets: Sequence[Vertex]) -> list[float]:
        """Return the distance of each of `targets` from the nearest of `sources`; inf if unreachable."""
        source_set = set(sources)
        is_source = np.array([target in source_set for target in targets], np.bool_)
        distances: list[float] = self._compute_distances(
            self._find_attachments(sources), self._find_attachments(targets), is_source
        ).tolist()
        return distances

    def _compute_distances(
        self,
        sources: _Attachments,
        targets: _Attachments,
        source_positions: Ints | Mask,
        decimals: int | None = None,
    ) -> Floats:
        """Return, per target, the minimum over `sources` of source uplink + graph path + target uplink.

        `source_positions` selects the targets that are themselves sources, whose distance is 0.
        `decimals` rounds the distance to each target's attachment vertex.
        """
        initial_distances = np.full(len(self._graph_vertices), math.inf)
        np.minimum.at(initial_distances, sources.vertex_ids, sources.uplink_costs)
        graph_distances = self._get_graph_distances(initial_distances)
        if decimals is not None:
            graph_distances = graph_distances.round(decimals)
        distances = graph_distances[targets.vertex_ids] + targets.uplink_costs
        distances[source_positions] = 0
        return distances

    def _get_graph_distances(self, initial_distances: Floats) -> Floats:
        """Return the shortest distance by vertex ID. `initial_distances` is finite only for the sources."""
        cache_key = initial_distances.tobytes()
        if (distances := self._graph_distance_cache.get(cache_key)) is None:
            sources = {
                self._graph_vertices[vertex_id]: float(initial_distances[vertex_id])
                for vertex_id in np.flatnonzero(initial_distances < math.inf)
            }
            by_vertex = self.tree.graph.compute_distances(sources)
            distances = np.array([by_vertex.get(vertex, math.inf) for vertex in self._graph_vertices])
            self._graph_distance_cache[cache_key] = distances
        return distances

    def _find_attachments(self, vertices: Sequence[Vertex]) -> _Attachments:
        attachments = list(map(self.tree.get_attachment_vertex, vertices))
        return _Attachments(
            np.array([self._vertex_ids[vertex] for vertex, _ in attachments], np.int64),
            np.array([uplink_cost for _, uplink_cost in attachments], np.float64),
        )

    def _get_domain_table(self, depth: int) -> tuple[Ints, list[Vertex]]:
        """Return the domain ID at `depth` by node index, and the vertex by domain ID."""
        if depth not in self._domains_by_depth:
            # A domain that spans disconnected components has one ID per component.
            domain_ids: dict[tuple[Vertex, int], int] = {(ROOT, -1): NO_DOMAIN}
            by_node = np.zeros(self._size, np.int64)
            vertex_ids = self._node_attachments.vertex_ids.tolist()
            for node_index, host in self.tree.host_vertices.items():
                key = self._find_domain(host, depth), self._component_by_vertex_id[vertex_ids[node_index]]
                by_node[node_index] = domain_ids.setdefault(key, len(domain_ids))
            self._domains_by_depth[depth] = by_node, [vertex for vertex, _ in domain_ids]
        return self._domains_by_depth[depth]

    def _find_domain(self, host: Vertex, depth: int) -> Vertex:
        """Return the domain of `host` at `depth` or, if it lacks that label, at the next narrower level."""
        if depth == 0:
            return ROOT
        for index in range(depth - 1, len(host.scope)):
            if value := host.scope[index]:
                return Vertex(self.tree.levels[index].name, value, host.scope[:index])
        return host

    def _mark_location(self, location: LocationSelector, mask: Mask) -> bool:
        """Set the nodes of `location` in `mask`, and return whether it has any."""
        tree = self.tree
        if tree.get_depth(location.level) == tree.host_depth:
            mask[node_indexes := tree.find_node_indexes(location)] = True
            return bool(node_indexes)
        domains = [domain for domain in tree.find_vertices(location) if tree.nodes_by_domain[domain]]
        for domain in domains:
            # Cached as an array, because one list of locations can repeat a large domain many times.
            if domain not in self._nodes_by_domain:
                self._nodes_by_domain[domain] = np.array(tree.nodes_by_domain[domain])
            mask[self._nodes_by_domain[domain]] = True
        return bool(domains)

    def _build_mask(self, node_indexes: Sequence[int]) -> Mask:
        mask = np.zeros(self._size, np.bool_)
        mask[node_indexes] = True
        return mask
