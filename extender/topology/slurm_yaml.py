"""A parser for Slurm's topology.yaml: a list of named topologies, of which one is the cluster's default."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from extender.topology.slurm import SlurmTopology, SlurmTopologyBuilder
from extender.util.errors import InputError, quote_value

type _HostList = str | list[str] | None


class _Switch(Struct, forbid_unknown_fields=True):
    switch: str
    children: _HostList = None
    nodes: _HostList = None


class _Block(Struct, forbid_unknown_fields=True):
    block: str
    nodes: _HostList = None


class _Tree(Struct):
    switches: list[_Switch] | None = None


class _Blocks(Struct):
    blocks: list[_Block] | None = None


class _Topology(Struct):
    """Unknown keys are ignored: Slurm's releases add options that don't affect the hierarchy."""

    topology: str
    cluster_default: bool | None = None
    tree: _Tree | None = None
    block: _Blocks | None = None
    flat: bool | dict[str, Any] | None = None


def parse_slurm_yaml(document: object) -> SlurmTopology:
    """Return the default topology of `document`, the result of `parse_single_document`."""
    if not isinstance(document, list) or not document:
        raise InputError("expected a list of topologies, each starting with `- topology: NAME`")
    try:
        topologies = msgspec.convert(document, list[_Topology], strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"invalid topology: {quote_value(error, 200)[1:-1]}") from None
    default = next((topology for topology in topologies if topology.cluster_default), None)
    if default is None and len(topologies) > 1:
        raise InputError(f"none of the {len(topologies)} topologies has `cluster_default: true`; mark one")
    topology = default or topologies[0]
    try:
        return _build_topology(topology)
    except InputError as error:
        raise InputError(f"topology {quote_value(topology.topology)}: {error}") from None


def _build_topology(topology: _Topology) -> SlurmTopology:
    switches = (topology.tree and topology.tree.switches) or []
    blocks = (topology.block and topology.block.blocks) or []
    is_flat = topology.flat not in (None, False)
    if bool(switches) + bool(blocks) + is_flat != 1:
        raise InputError(
            "expected exactly one of tree.switches, block.blocks and flat; ring and torus3d are not supported"
        )
    if is_flat:
        return SlurmTopology()
    builder = SlurmTopologyBuilder()
    entries: Sequence[_Switch | _Block] = switches or blocks
    for index, entry in enumerate(entries):
        try:
            if isinstance(entry, _Switch):
                builder.add_switch(entry.switch, _join_names(entry.nodes), _join_names(entry.children))
            else:
                builder.add_block(entry.block, _join_names(entry.nodes))
        except InputError as error:
            raise InputError(f"{'tree.switches' if switches else 'block.blocks'}[{index}]: {error}") from None
    return builder.build_topology()


def _join_names(names: _HostList) -> str:
    return ",".join(names) if isinstance(names, list) else names or ""
