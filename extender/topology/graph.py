"""A weighted, directed graph of typed, named vertices, modelled on Open MPI's carto."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import networkx as nx


class Vertex(NamedTuple):
    level: str
    name: str
    scope: tuple[str | None, ...] = ()  # the ancestor domains' names, so that r1 in two zones is two racks

    @property
    def path(self) -> str:
        return "/" + "/".join(filter(None, (*self.scope, self.name)))


_SUPER_SOURCE = Vertex("", "")


class Graph:
    def __init__(self) -> None:
        self._digraph: nx.DiGraph[Vertex] = nx.DiGraph()
        self._non_transit_vertices: set[Vertex] = set()

    def __contains__(self, vertex: Vertex) -> bool:
        return vertex in self._digraph

    def __iter__(self) -> Iterator[Vertex]:
        return iter(self._digraph)

    def add_vertex(self, vertex: Vertex) -> None:
        self._digraph.add_node(vertex)

    def add_edge(self, source: Vertex, target: Vertex, cost: float, *, one_way: bool = False) -> None:
        self._digraph.add_edge(source, target, weight=cost)
        if not one_way:
            self._digraph.add_edge(target, source, weight=cost)

    def forbid_transit(self, vertex: Vertex) -> None:
        """Let paths start or end at `vertex`, but not pass through it: a multihomed host does not route."""
        self._non_transit_vertices.add(vertex)

    def compute_distances(self, sources: Mapping[Vertex, float]) -> dict[Vertex, float]:
        """Return the shortest distance to each reachable vertex. `sources` gives each initial distance."""

        def get_weight(source: Vertex, _: Vertex, edge: Mapping[str, float]) -> float | None:
            return None if source in self._non_transit_vertices and source not in sources else edge["weight"]

        self._digraph.add_node(_SUPER_SOURCE)
        self._digraph.add_weighted_edges_from(
            (_SUPER_SOURCE, vertex, initial_distance) for vertex, initial_distance in sources.items()
        )
        try:
            distances = nx.single_source_dijkstra_path_length(self._digraph, _SUPER_SOURCE, weight=get_weight)
        finally:
            self._digraph.remove_node(_SUPER_SOURCE)
        return {vertex: distance for vertex, distance in distances.items() if vertex != _SUPER_SOURCE}

    def find_components(self) -> dict[Vertex, int]:
        """Return the ID of each vertex's weakly connected component."""
        components = nx.weakly_connected_components(self._digraph)
        return {**dict.fromkeys(vertices, component_id) for component_id, vertices in enumerate(components)}
