"""The topology tree report and the distance report."""

import math

from extender.model.locations import parse_location
from extender.reports.schema import Distance, DistanceReport, Domain, LevelInfo, TopologyReport
from extender.topology.graph import Vertex
from extender.topology.locality import Topology
from extender.topology.tree import ROOT, Tree
from extender.util.errors import InputError, quote_value


def build_topology_report(tree: Tree) -> TopologyReport:
    domains = {ROOT: Domain(ROOT.level, ROOT.name, [], [])}
    for vertex, parent in tree.parent_of.items():  # parents precede their children
        if vertex.level == "host":
            domains[parent].nodes.append(vertex.name)
        else:
            domains[vertex] = Domain(vertex.level, vertex.name, [], [])
            domains[parent].children.append(domains[vertex])
    for domain in domains.values():
        domain.children.sort(key=lambda child: child.name)
    levels = [LevelInfo(level.name, list(level.keys), len(level.values)) for level in tree.levels]
    return TopologyReport(levels, domains[ROOT], tree.warnings)


def build_distance_report(
    topology: Topology, source: str, target: str | None, level: str | None
) -> DistanceReport:
    """Measure from `source` to `target`, or else to every domain of `level` (default: the source's level)."""
    tree = topology.tree
    sources = _resolve_location(tree, source)
    if target is not None:
        targets = _resolve_location(tree, target)
    else:
        level_name = tree.level_names[tree.get_depth(level or sources[0].level)]
        vertices = (*tree.nodes_by_domain, *tree.host_vertices.values())
        targets = [vertex for vertex in vertices if vertex.level == level_name]
    distances = topology.get_vertex_distances(sources, targets)
    results = sorted(
        (distance, vertex.path, vertex.level) for distance, vertex in zip(distances, targets, strict=True)
    )
    return DistanceReport(
        source,
        [
            Distance(target_level, path, None if distance == math.inf else distance)
            for distance, path, target_level in results
        ],
    )


def _resolve_location(tree: Tree, location: str) -> list[Vertex]:
    if not (vertices := tree.find_vertices(parse_location(location))):
        raise InputError(
            f"no node matches the location {quote_value(location)}; `stowage topology` lists the locations"
        )
    return vertices
