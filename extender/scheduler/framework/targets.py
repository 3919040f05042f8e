"""Resolves `prefer` and `near` to nodes."""

from dataclasses import dataclass

import numpy as np

from extender.cache.view import ClusterView
from extender.model.locations import LocationSelector
from extender.model.owner import RolloutStrategy
from extender.model.placement_spec import PlacementSpec
from extender.model.pod import Pod
from extender.topology.locality import Distances
from extender.util.arrays import Ints, Mask


@dataclass(slots=True)
class Targets:
    near_counts: Ints  # per node, the pods that `near` selects
    distances: Distances | None  # from the target nodes; None if there are none
    unfilled_locations: list[Ints]  # the node indexes of each `prefer` location whose count is not reached

    @property
    def near_mask(self) -> Mask:
        return self.near_counts > 0


def find_targets(view: ClusterView, pod: Pod, placement: PlacementSpec, candidate_mask: Mask) -> Targets:
    nodes = view.nodes
    near_counts: Ints = np.zeros(nodes.size, np.int32)
    if not placement.has_targets:
        return Targets(near_counts, None, [])
    topology = nodes.topology
    if placement.near:
        matches = view.count_matching(placement.near_namespace or pod.namespace, placement.near)
        near_counts = matches.to_array(nodes.size) * nodes.present
    target_mask = near_counts > 0
    if placement.near_level:
        target_mask = topology.expand_to_domains(target_mask, topology.tree.get_depth(placement.near_level))
    counted = [location for location in placement.prefer if location.count]
    uncounted = (
        tuple(location for location in placement.prefer if not location.count)
        if counted
        else placement.prefer
    )
    target_mask = target_mask | topology.resolve_locations(uncounted)[0]
    unfilled = _find_unfilled_locations(view, pod, counted, candidate_mask) if counted else []
    for node_indexes in unfilled:
        target_mask[node_indexes] = True
    return Targets(near_counts, topology.get_distances(target_mask) if target_mask.any() else None, unfilled)


def _find_unfilled_locations(
    view: ClusterView, pod: Pod, locations: list[LocationSelector], candidate_mask: Mask
) -> list[Ints]:
    placed = view.get_group(pod).placed
    if pod.owner and pod.group and pod.group.rollout is RolloutStrategy.SURGE:
        # The old revision still fills the counts when the new revision's first pod is scheduled.
        placed = view.count_replicas(pod.owner)
    member_counts = placed.to_array(view.nodes.size)
    unfilled = [
        node_indexes
        for location in locations
        if member_counts[node_indexes := view.nodes.topology.find_location_nodes(location)].sum()
        < location.count
    ]
    if placed.total < sum(location.count for location in locations):
        return unfilled
    # Enough members were placed in or near these locations. A later member still takes freed capacity there.
    return [node_indexes for node_indexes in unfilled if candidate_mask[node_indexes].any()]
