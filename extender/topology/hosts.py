"""Node lookup by node name, hostname label, DNS name or IP address."""

from collections.abc import Mapping
from ipaddress import ip_address

from extender.model.node import Node
from extender.model.scheduling_terms import HOSTNAME_LABEL


class HostIndex:
    def __init__(self, nodes: Mapping[int, Node]) -> None:
        by_hostname: dict[str, list[int]] = {}
        by_address: dict[str, list[int]] = {}
        by_short_name: dict[str, list[int]] = {}
        self._nodes_without_fqdn: set[int] = set()
        for node_index, node in nodes.items():
            hostname = node.labels.get(HOSTNAME_LABEL, node.name).lower()
            by_hostname.setdefault(hostname, []).append(node_index)
            for address in {_normalize_name(entry.address) for entry in node.addresses}:
                by_address.setdefault(address, []).append(node_index)
            names = {node.name, hostname, *(entry.address.lower() for entry in node.addresses)}
            short_names = set(filter(None, map(_get_short_name, names)))
            for short_name in short_names:
                by_short_name.setdefault(short_name, []).append(node_index)
            if not short_names:
                self._nodes_without_fqdn.add(node_index)
        by_node_name = {node.name: [node_index] for node_index, node in nodes.items()}
        # Later operands take precedence, so that no alias shadows a node name.
        self._indexes_by_name = by_short_name | by_address | by_hostname | by_node_name

    def find(self, name: str) -> list[int]:
        """Return the indexes of the nodes that `name` identifies; usually at most one."""
        name = _normalize_name(name)
        if name in self._indexes_by_name:
            return self._indexes_by_name[name]
        # Most on-premises nodes don't report their DNS domain.
        candidates = self._indexes_by_name.get(_get_short_name(name), ())
        return [node_index for node_index in candidates if node_index in self._nodes_without_fqdn]


def _normalize_name(name: str) -> str:
    if ":" in name:
        try:
            return str(ip_address(name))
        except ValueError:
            pass
    return name.lower().removesuffix(".")


def _get_short_name(name: str) -> str:
    """Return the first DNS label of `name`, or "" if `name` is unqualified or an IPv4 address."""
    first_label, dot, _ = name.partition(".")
    return first_label if dot and not name[-1].isdigit() else ""
