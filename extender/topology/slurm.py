"""Slurm's switches and blocks, and a parser for topology.conf in its tree and block formats."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import networkx as nx

from extender.model.locations import count_range, expand_range
from extender.model.selectors import split_outside_brackets
from extender.util.errors import InputError, quote_value

MAX_NAMES = 200_000
MAX_HEIGHT = 16
_MAX_REPORTED_HOSTS = 5

# The keys that may follow each statement's first key.
_KEYS_BY_STATEMENT = frozendict(
    switchname=("nodes", "switches", "linkspeed"), blockname=("nodes",), blocksizes=()
)
_KEY = re.compile(r"(?<![^\s])([A-Za-z]++)\s*+=")
_YAML_START = re.compile(r"---|%YAML|- +topology:")
_INCLUDE = re.compile(r"include(?:\s++(.*+))?", re.IGNORECASE)


@dataclass
class SlurmTopology:
    """Each list is in file order."""

    switches_by_host: dict[str, list[str]] = field(default_factory=dict)
    parents_by_switch: dict[str, list[str]] = field(default_factory=dict)
    height_by_switch: dict[str, int] = field(default_factory=dict)  # 1 for a leaf switch
    block_by_host: dict[str, str] = field(default_factory=dict)
    fabric_count: int = 0  # the number of connected components of switches


def get_switch_level_name(height: int) -> str:
    return "switch" if height == 1 else f"switch-{height}"


def describe_unmatched_hosts(hosts: Sequence[str]) -> str:
    subject = "1 host" if len(hosts) == 1 else f"{len(hosts)} hosts"
    omitted_count = len(hosts) - _MAX_REPORTED_HOSTS
    return (
        f"No node matches {subject} in the Slurm file: {', '.join(hosts[:_MAX_REPORTED_HOSTS])}"
        f"{f' and {omitted_count} more' if omitted_count > 0 else ''}. "
        "A host must be a node's name, hostname label, DNS name or IP address."
    )


def parse_slurm(text: str) -> SlurmTopology:
    """Parse a topology.conf that has no Include line."""
    add_conf_statements(builder := SlurmTopologyBuilder(), text)
    return builder.build_topology()


def add_conf_statements(
    builder: SlurmTopologyBuilder, text: str, include_file: Callable[[str], None] | None = None
) -> None:
    """Add the statements of one file to `builder`. `include_file` gets the path on each Include line."""
    statement = ""
    for line_number, line in enumerate([*text.splitlines(), ""], start=1):
        line = line.partition("#")[0].strip()
        statement += line.removesuffix("\\")
        if statement and not line.endswith("\\"):
            try:
                if include_file and (match := _INCLUDE.fullmatch(statement)):
                    if not (path := (match[1] or "").strip().strip('"')):
                        raise InputError("Include has no path; expected a line such as Include leaves.conf")
                    include_file(path)
                else:
                    _add_statement(builder, _parse_fields(statement))
            except InputError as error:
                raise InputError(f"line {line_number}: {error}") from None
            statement = ""


def _add_statement(builder: SlurmTopologyBuilder, fields: dict[str, str]) -> None:
    if "switchname" in fields:
        builder.add_switch(fields["switchname"], fields.get("nodes", ""), fields.get("switches", ""))
    elif "blockname" in fields:
        builder.add_block(fields["blockname"], fields.get("nodes", ""))


def _parse_fields(statement: str) -> dict[str, str]:
    leading_text, *parts = _KEY.split(statement)
    keys = [key.lower() for key in parts[::2]]
    if leading_text or keys[0] not in _KEYS_BY_STATEMENT:
        raise InputError(
            f"{quote_value(statement)} must start with SwitchName=, BlockName=, BlockSizes= or Include"
            + ("; to read it as YAML, name the file *.yaml" if _YAML_START.match(statement) else "")
        )
    for key in keys[1:]:
        if key not in _KEYS_BY_STATEMENT[keys[0]] or keys.count(key) > 1:
            raise InputError(f"key {quote_value(key)} is unknown or repeated after {parts[0]}=; remove it")
    return {key: value.strip().strip('"') for key, value in zip(keys, parts[1::2], strict=True)}


class SlurmTopologyBuilder:
    """`hosts` and `children` are host lists, such as `gpu[01-04],db-1`."""

    def __init__(self) -> None:
        self._topology = SlurmTopology()
        self._switch_graph: nx.DiGraph[str] = nx.DiGraph()  # edges point from child to parent
        self._definitions: set[tuple[str, str]] = set()
        self._name_count = 0

    def add_switch(self, name: str, hosts: str, children: str) -> None:
        self._define_name("switch", name)
        self._switch_graph.add_node(name)
        for host in self._expand_names(hosts):
            self._topology.switches_by_host.setdefault(host, []).append(name)
        for child in self._expand_names(children):
            self._switch_graph.add_edge(child, name)

    def add_block(self, name: str, hosts: str) -> None:
        self._define_name("block", name)
        for host in self._expand_names(hosts):
            if self._topology.block_by_host.setdefault(host, name) != name:
                raise InputError(f"host {host} is in two blocks; remove it from one")

    def _define_name(self, kind: str, name: str) -> None:
        if not re.fullmatch(r"\S{1,253}", name):
            raise InputError(f"{kind} name {quote_value(name)} must be 1 to 253 characters, with no spaces")
        if (kind, name) in self._definitions:
            raise InputError(f"{kind} {quote_value(name)} is defined twice; remove or rename one")
        self._definitions.add((kind, name))
        self._name_count += 1

    def _expand_names(self, text: str) -> list[str]:
        patterns = split_outside_brackets(text, "[]")
        self._name_count += len(patterns) if len(patterns) > MAX_NAMES else sum(map(count_range, patterns))
        if self._name_count > MAX_NAMES:
            raise InputError(f"the file lists more than {MAX_NAMES} names; keep only this cluster's")
        return list(dict.fromkeys([*expand_range(pattern) for pattern in patterns]))

    def build_topology(self) -> SlurmTopology:
        topology, graph = self._topology, self._switch_graph
        if not self._definitions:
            raise InputError("the file defines no switch and no block")
        for switch in graph:
            if ("switch", switch) not in self._definitions:
                parent = quote_value(next(graph.successors(switch)))
                raise InputError(f"switch {switch} is a child of {parent} but is not defined; define it")
        if not nx.is_directed_acyclic_graph(graph):
            raise InputError(f"switch {nx.find_cycle(graph)[0][0]} is its own ancestor; remove the cycle")
        for height, switches in enumerate(nx.topological_generations(graph), start=1):
            if height > MAX_HEIGHT:
                raise InputError(f"the switch hierarchy has more than {MAX_HEIGHT} levels")
            topology.height_by_switch |= dict.fromkeys(switches, height)
        topology.parents_by_switch = {switch: list(graph.successors(switch)) for switch in graph}
        topology.fabric_count = nx.number_weakly_connected_components(graph)
        return topology
