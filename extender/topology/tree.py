"""Construction of the locality graph from the domain tree, Slurm's redundant uplinks and configured links."""

from collections.abc import Mapping, Sequence
from itertools import product

from extender.model.locations import LocationSelector, expand_range, parse_location
from extender.model.node import Node
from extender.model.settings import TopologySettings
from extender.topology.graph import Graph, Vertex
from extender.topology.hosts import HostIndex
from extender.topology.levels import find_levels
from extender.topology.slurm import SlurmTopology, describe_unmatched_hosts, get_switch_level_name
from extender.util.errors import InputError, quote_value

ROOT = Vertex("cluster", "")


class UnknownLevelError(InputError):
    """`summary` omits the cluster's level names, so it stays constant when the nodes change."""

    def __init__(self, level: str, level_names: Sequence[str]) -> None:
        self.summary = f"unknown level {quote_value(level)}"
        super().__init__(f"{self.summary}; this cluster has {', '.join(level_names)}")


class Tree:
    """The hierarchy of domains. Depth 0 is the cluster, and `host_depth` is the host.

    Most hosts have a single edge, to their parent domain. Those are omitted from `graph`, so that
    shortest-path searches visit only domains.
    """

    def __init__(
        self, nodes: Mapping[int, Node], settings: TopologySettings, slurm: SlurmTopology | None
    ) -> None:
        self.hosts = HostIndex(nodes)
        self.levels, self.warnings = find_levels(nodes, self.hosts, settings.levels, slurm)
        self.level_names = ["cluster", *(level.name for level in self.levels), "host"]
        self.host_depth = len(self.level_names) - 1
        self.graph = Graph()
        self.graph.add_vertex(ROOT)
        self.parent_of: dict[Vertex, Vertex] = {}
        # Node indexes by non-host vertex. A multihomed node is listed under each of its switches.
        self.nodes_by_domain: dict[Vertex, list[int]] = {ROOT: []}
        self.host_vertices: dict[int, Vertex] = {}
        # `warnings` also gets one message for each configured level or link that has no effect.
        self.warnings += [
            f"No node has the label {level.keys[0]}."
            if level.keys
            else f"The Slurm file assigns no node to a {level.name}."
            for level in self.levels
            if not level.values
        ]
        slurm_hosts = slurm.switches_by_host | slurm.block_by_host if slurm else {}
        self.unmatched_slurm_hosts = [host for host in slurm_hosts if not self.hosts.find(host)]
        if self.unmatched_slurm_hosts:
            self.warnings.append(describe_unmatched_hosts(self.unmatched_slurm_hosts))
        self._domains_by_name: dict[tuple[str, str], list[Vertex]] = {}  # keyed by (level name, domain name)
        self._depth_by_alias = self._build_level_aliases()

        links = [(parse_location(link.source), parse_location(link.target), link) for link in settings.links]
        self._cost_by_depth = [2.0 ** (self.host_depth - depth) for depth in range(self.host_depth + 1)]
        for source, target, link in links:
            # Raise the level's uplink cost, or the path through the parent would be shorter than the link.
            if self._has_nodes(source) and self._has_nodes(target):
                for depth in {self.get_depth(source.level), self.get_depth(target.level)} - {self.host_depth}:
                    self._cost_by_depth[depth] = max(self._cost_by_depth[depth], link.cost)
        self._add_nodes(nodes, slurm)
        if slurm:
            self._add_redundant_uplinks(slurm)
        for source, target, link in links:
            self._add_link(source, target, link.cost, link.one_way)

    def get_depth(self, level: str) -> int:
        """Return the depth of a level name or alias, in any letter case, or raise UnknownLevelError."""
        if level.lower() not in self._depth_by_alias:
            raise UnknownLevelError(level, self.level_names)
        return self._depth_by_alias[level.lower()]

    def find_vertices(self, location: LocationSelector) -> list[Vertex]:
        depth = self.get_depth(location.level)
        if depth == self.host_depth:
            return [self.host_vertices[node_index] for node_index in self.find_node_indexes(location)]
        level = self.level_names[depth]
        return [*self._domains_by_name.get((level, name), ()) for name in expand_range(location.name)]

    def find_node_indexes(self, location: LocationSelector) -> list[int]:
        if self.get_depth(location.level) == self.host_depth:
            return [*self.hosts.find(name) for name in expand_range(location.name)]
        return [*self.nodes_by_domain[vertex] for vertex in self.find_vertices(location)]

    def get_attachment_vertex(self, vertex: Vertex) -> tuple[Vertex, float]:
        """Return (`vertex`, 0) if `vertex` is in `graph`, or else its parent and its uplink cost."""
        if vertex in self.graph:
            return vertex, 0.0
        return self.parent_of[vertex], self._compute_uplink_cost(vertex, self.parent_of[vertex])

    def _has_nodes(self, location: LocationSelector) -> bool:
        """Return whether `location` matches a node. This does not depend on `_add_nodes` having run."""
        depth = self._depth_by_alias.get(location.level.lower())
        if depth == self.host_depth:
            return bool(self.find_node_indexes(location))
        return bool(
            depth and {*expand_range(location.name)}.intersection(self.levels[depth - 1].values.values())
        )

    def _build_level_aliases(self) -> dict[str, int]:
        depths = {"hostname": self.host_depth, "kubernetes.io/hostname": self.host_depth}
        for depth, level in enumerate(self.levels, start=1):
            depths |= {alias.lower(): depth for key in level.keys for alias in (key, key.rpartition("/")[2])}
        return depths | {name: depth for depth, name in enumerate(self.level_names)}

    def _compute_uplink_cost(self, child: Vertex, parent: Vertex) -> float:
        """Skipped levels are included, so that a missing label does not reduce a node's distances."""
        parent_depth, child_depth = self._depth_by_alias[parent.level], self._depth_by_alias[child.level]
        return sum(self._cost_by_depth[parent_depth + 1 : child_depth + 1])

    def _add_nodes(self, nodes: Mapping[int, Node], slurm: SlurmTopology | None) -> None:
        ancestors_by_scope: dict[tuple[str | None, ...], list[Vertex]] = {}
        for node_index, node in nodes.items():
            scope = tuple([level.values.get(node_index) for level in self.levels])
            if scope not in ancestors_by_scope:
                ancestors_by_scope[scope] = self._add_ancestors(scope, slurm)
            for domain in ancestors_by_scope[scope]:
                self.nodes_by_domain[domain].append(node_index)
            host = self.host_vertices[node_index] = Vertex("host", node.name, scope)
            self.parent_of[host] = ancestors_by_scope[scope][-1]

    def _add_ancestors(self, scope: tuple[str | None, ...], slurm: SlurmTopology | None) -> list[Vertex]:
        """Add the domains of `scope` that are missing, and return all of its domains, starting with ROOT."""
        ancestors = [ROOT]
        for index, (level, name) in enumerate(zip(self.levels, scope, strict=True)):
            if name is None:
                continue
            domain, parent = Vertex(level.name, name, scope[:index]), ancestors[-1]
            if domain not in self.graph:
                self.graph.add_vertex(domain)
                self.parent_of[domain] = parent
                self.nodes_by_domain[domain] = []
                self._domains_by_name.setdefault((level.name, name), []).append(domain)
                is_switch = not level.keys and level.name != "block"
                # The top switch of one of several fabrics has no uplink, so the fabrics stay disconnected.
                if not (slurm and is_switch and slurm.fabric_count > 1 and not slurm.parents_by_switch[name]):
                    self.graph.add_edge(domain, parent, self._compute_uplink_cost(domain, parent))
            ancestors.append(domain)
        return ancestors

    def _add_redundant_uplinks(self, slurm: SlurmTopology) -> None:
        """Add the edges from each host and switch to its parent switches other than the first."""

        def get_or_add_vertices(switch: str) -> list[Vertex]:
            key = get_switch_level_name(slurm.height_by_switch[switch]), switch
            if key not in self._domains_by_name:
                self._domains_by_name[key] = [Vertex(*key)]
                self.nodes_by_domain[Vertex(*key)] = []
                self.graph.add_vertex(Vertex(*key))
            return self._domains_by_name[key]

        def add_uplink(child: Vertex, switch: str, node_indexes: Sequence[int]) -> None:
            for parent in get_or_add_vertices(switch):
                if self.parent_of.get(child) != parent:
                    self.graph.add_edge(child, parent, self._compute_uplink_cost(child, parent))
                    merged_indexes = dict.fromkeys([*self.nodes_by_domain[parent], *node_indexes])
                    self.nodes_by_domain[parent] = list(merged_indexes)

        for host, switches in slurm.switches_by_host.items():
            for node_index, switch in product(self.hosts.find(host), switches[1:]):
                host_vertex = self.host_vertices[node_index]
                self._attach_vertex(host_vertex)
                self.graph.forbid_transit(host_vertex)
                add_uplink(host_vertex, switch, [node_index])
        # Leaves first, so that each switch's node list is complete before it is merged into its parents'.
        for switch in slurm.height_by_switch:
            parents = slurm.parents_by_switch[switch]
            for child in get_or_add_vertices(switch):
                for parent in parents[1:] if child in self.parent_of else parents:
                    add_uplink(child, parent, self.nodes_by_domain[child])

    def _attach_vertex(self, vertex: Vertex) -> None:
        """Add `vertex` and its uplink to `graph`, unless it is already there."""
        attachment_vertex, uplink_cost = self.get_attachment_vertex(vertex)
        if attachment_vertex != vertex:
            self.graph.add_edge(vertex, attachment_vertex, uplink_cost)

    def _add_link(
        self, source: LocationSelector, target: LocationSelector, cost: float, one_way: bool
    ) -> None:
        warning_prefix = f"The link from {source} to {target} has no effect"
        try:
            pairs = list(product(self.find_vertices(source), self.find_vertices(target)))
        except InputError as error:
            self.warnings.append(f"{warning_prefix}: {error}.")
            return
        if not pairs:
            self.warnings.append(f"{warning_prefix}: one endpoint matches no node.")
        for source_vertex, target_vertex in pairs:
            self._attach_vertex(source_vertex)
            self._attach_vertex(target_vertex)
            self.graph.add_edge(source_vertex, target_vertex, cost, one_way=one_way)
