"""Discovery of a cluster's topology levels, widest first, and of each node's domain at each level."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from extender.model.node import Node
from extender.model.settings import LevelSettings
from extender.topology.hosts import HostIndex
from extender.topology.nesting import Level, nest_families
from extender.topology.slurm import SlurmTopology, get_switch_level_name

REGION_KEYS = ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region")
ZONE_KEYS = ("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone")

_UNKNOWN_VALUES = (None, "", "no-imds-data")


class _LabelFamily(NamedTuple):
    levels: Sequence[tuple[str, ...]]  # widest first; each level's label keys, in order of precedence
    # A secondary family changes neither the names nor the domains of the others' levels. Add every new family
    # as secondary, so that existing annotations keep their meaning in clusters that have its labels.
    is_secondary: bool = False


def _build_keys(prefix: str, *suffixes: str) -> list[tuple[str, ...]]:
    return [(prefix + suffix,) for suffix in suffixes]


_TIERS = "9876543210"
_COREWEAVE_KEYS = (
    *(
        (f"backend.coreweave.cloud/{suffix}", f"ib.coreweave.cloud/{suffix}")
        for suffix in ("fabric", "superpod", "leafgroup")
    ),
    ("node.coreweave.cloud/rack",),
    ("ds.coreweave.com/nvlink.domain",),
)
# Of two levels that have the same domains, the one listed first goes outside.
_LABEL_FAMILIES = (
    _LabelFamily(_build_keys("topology.k8s.aws/network-node-layer-", "1", "2", "3", "4")),
    _LabelFamily(_build_keys("cloud.google.com/gce-topology-", "block", "subblock", "host")),
    _LabelFamily(
        _build_keys("oci.oraclecloud.com/rdma.", "hpc_island_id", "network_block_id", "local_block_id")
    ),
    _LabelFamily(
        _build_keys(
            "network.topology.nvidia.com/", "core", "datacenter", "spine", "leaf", "block", "accelerator"
        )
    ),
    _LabelFamily(_build_keys("fabric.topograph.run/tier-", *_TIERS)),
    _LabelFamily(
        _build_keys("topology.rook.io/", "datacenter", "room", "pod", "pdu", "row", "rack", "chassis")
    ),
    _LabelFamily(_COREWEAVE_KEYS, is_secondary=True),
    _LabelFamily(
        _build_keys("topology.nebius.com/", "gpu-cluster-id", *(f"tier-{tier}" for tier in _TIERS)),
        is_secondary=True,
    ),
    _LabelFamily([("topology.kubernetes.io/rack",)]),
    _LabelFamily([("topology.k8s.aws/ultraserver-id",)], is_secondary=True),
    _LabelFamily(_build_keys("accelerator.topograph.run/", "domain", "sub-domain"), is_secondary=True),
    _LabelFamily([("nvidia.com/gpu.clique",)]),
)


def find_levels(
    nodes: Mapping[int, Node],
    hosts: HostIndex,
    configured_levels: Sequence[LevelSettings] | None,
    slurm: SlurmTopology | None,
) -> tuple[list[Level], list[str]]:
    """Return the levels, and warnings about their order."""
    label_keys = {*node.labels for node in nodes.values()}

    def build_level(*keys: str, name: str = "", is_secondary: bool = False) -> Level:
        values = {
            node_index: node.labels[key]
            for key in reversed(keys)
            if key in label_keys
            for node_index, node in nodes.items()
            if node.labels.get(key) not in _UNKNOWN_VALUES
        }
        return Level(name or keys[0].rpartition("/")[2], keys, values, is_secondary=is_secondary)

    if configured_levels is None:
        top_levels = [level for level in (build_level(*REGION_KEYS), build_level(*ZONE_KEYS)) if level.values]
        candidates = (
            [build_level(*keys, is_secondary=family.is_secondary) for keys in family.levels]
            for family in _LABEL_FAMILIES
        )
        families = [[level for level in family if level.values] for family in candidates]
    else:
        top_levels = []
        families = [[build_level(level.label, name=level.level_name) for level in configured_levels]]
    if slurm:
        families += _build_slurm_families(slurm, hosts)
    families = [
        [replace(level, tie_order=index) for level in family] for index, family in enumerate(families)
    ]
    nested_levels, warnings = nest_families(top_levels, families)
    return _disambiguate_names([*top_levels, *nested_levels]), warnings


def _disambiguate_names(levels: Sequence[Level]) -> list[Level]:
    """Rename levels whose names collide to their full label keys.

    A Slurm level keeps its name; otherwise a primary level does, and then the one with the most nodes.
    """
    by_precedence = sorted(
        levels, key=lambda level: (not level.keys, not level.is_secondary, len(level.values))
    )
    by_name = {level.name: level for level in by_precedence}
    return [level if by_name[level.name] is level else replace(level, name=level.keys[0]) for level in levels]


def _build_slurm_families(slurm: SlurmTopology, hosts: HostIndex) -> list[list[Level]]:
    values_by_height: dict[int, dict[int, str]] = {
        height: {} for height in sorted({*slurm.height_by_switch.values()}, reverse=True)
    }
    for host, switches in slurm.switches_by_host.items():
        node_indexes = hosts.find(host)
        # The first switch listed determines a node's domains. Its other switches only add routes.
        while node_indexes and switches:
            values_by_height[slurm.height_by_switch[switches[0]]] |= dict.fromkeys(node_indexes, switches[0])
            switches = slurm.parents_by_switch[switches[0]]
    blocks = {
        node_index: block for host, block in slurm.block_by_host.items() for node_index in hosts.find(host)
    }
    return [
        [Level(get_switch_level_name(height), (), values) for height, values in values_by_height.items()],
        [Level("block", (), blocks)] if slurm.block_by_host else [],
    ]
