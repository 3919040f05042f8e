"""Filters kube-scheduler's preemption candidates to those that are feasible without their victims."""

from collections.abc import Mapping

import numpy as np

from extender.cache.cluster_cache import ClusterCache
from extender.model.pod import Pod
from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.gang.rollout import count_anchor_members
from extender.scheduler.gang.victims import Victims
from extender.scheduler.gang_preemption import GangPreemption
from extender.scheduler.pipeline import run_required_filters
from extender.scheduler.reservations.manager import RESERVATION_TTL
from extender.util.arrays import Floats, Ints, Mask, sum_by_key


def remove_multi_node_candidates(
    cache: ClusterCache, candidates: Mapping[str, Victims]
) -> dict[str, Victims]:
    """Drop each candidate that has a victim on another node, as a native gang's victims can be.

    kube-scheduler rejects a result that names such a victim, and omitting it would evict part of a gang.
    """
    return {
        node_name: victims
        for node_name, victims in candidates.items()
        if all(info.pod.node in ("", node_name) for info in map(cache.pods.by_uid.get, victims.uids) if info)
    }


class PreemptionFilter:
    def __init__(self, cache: ClusterCache, gang_preemption: GangPreemption) -> None:
        self._cache = cache
        self._gang_preemption = gang_preemption

    def filter_candidates(
        self, state: CycleState, candidates: Mapping[str, Victims], filtered_mask: Mask
    ) -> dict[str, Victims]:
        """`state` must be in PREEMPTION mode, with the victims of `candidates`."""
        if not run_required_filters(state):
            return {}
        node_names = _rank_candidates(state, candidates)
        if not (node_names and state.placement.is_colocated):
            return {name: candidates[name] for name in node_names}
        group = self._cache.groups.get_group(state.pod)
        if state.placement.is_gang and not count_anchor_members(state, group).any():
            indexes = state.nodes.indexes
            by_index = {indexes[name]: candidates[name] for name in node_names if name in indexes}
            selected = self._gang_preemption.select_node(state, by_index, filtered_mask)
            return {state.nodes.get_name(selected[0]): selected[1]} if selected else {}
        # A group gets one candidate, so that Stowage knows where its capacity will be.
        group.preempted_at, group.preempted_node = state.now, node_names[0]
        return {node_names[0]: candidates[node_names[0]]}


def _rank_candidates(state: CycleState, candidates: Mapping[str, Victims]) -> list[str]:
    """Return the acceptable candidates: for a group all of them, cheapest first; else only the cheapest."""
    placement, nodes = state.placement, state.nodes
    feasible_mask = state.feasible.mask
    evicted_targets = _count_evicted_targets(state, candidates)
    if placement.within and evicted_targets.any():
        # Otherwise the pod would evict its last `near` target, follow the replacement, and evict that too.
        domains = nodes.topology.get_domains(nodes.topology.tree.get_depth(placement.within))
        domain_targets = sum_by_key(domains, state.targets.near_counts)[domains]
        feasible_mask = feasible_mask & ((evicted_targets == 0) | (domain_targets > evicted_targets))
    indexes = dict(zip(candidates, nodes.get_indexes(list(candidates)).tolist(), strict=True))
    names = [name for name, node_index in indexes.items() if feasible_mask[node_index]]
    if not (names and (placement.has_targets or placement.is_colocated)):
        return names
    # Locality only breaks ties between candidates of equal preemption cost.
    distances = _compute_distances(state)
    costs = {
        name: (
            *_compute_preemption_cost(state, candidates[name]),
            evicted_targets[indexes[name]],
            distances[indexes[name]],
        )
        for name in names
    }
    names.sort(key=costs.__getitem__)
    return names if placement.is_colocated else [name for name in names if costs[name] == costs[names[0]]]


def _compute_preemption_cost(state: CycleState, victims: Victims) -> tuple[int, int, int]:
    """Return budget violations, highest victim priority and victim count: kube-scheduler's own order."""
    priorities = [victim.priority for victim in _get_victim_pods(state, victims)]
    return victims.budget_violations, max(priorities, default=0), len(priorities)


def _compute_distances(state: CycleState) -> Floats:
    """Return the distance from the pod's group, else from its targets, else minus the domain's candidates."""
    nodes, placement, group = state.nodes, state.placement, state.view.get_group(state.pod)
    if placement.is_colocated:
        group_mask = group.placed.to_array(nodes.size) > 0
        if group.preempted_at + RESERVATION_TTL > state.now:
            group_mask |= nodes.build_mask([group.preempted_node])
        if (group_mask := group_mask & nodes.present).any():
            return nodes.topology.get_distances(group_mask).by_node
    if distances := state.targets.distances:
        return distances.by_node
    if not placement.is_colocated:
        return np.zeros(nodes.size)
    domains = nodes.topology.get_domains(nodes.topology.tree.get_depth(placement.pack or placement.within))
    return -sum_by_key(domains, state.feasible.mask)[domains]


def _count_evicted_targets(state: CycleState, candidates: Mapping[str, Victims]) -> Ints:
    """Return, per node, the victims that `near` selects."""
    counts = np.zeros(state.nodes.size, np.int64)
    if near := state.placement.near:
        namespace = state.placement.near_namespace or state.pod.namespace
        counts[state.nodes.get_indexes(list(candidates))] = [
            sum(
                pod.namespace == namespace and near.matches(pod.labels)
                for pod in _get_victim_pods(state, victims)
            )
            for victims in candidates.values()
        ]
    return counts


def _get_victim_pods(state: CycleState, victims: Victims) -> list[Pod]:
    return [info.pod for info in map(state.view.get_pod, victims.uids) if info]
