"""Assigns a group's members to the nodes of its chosen units, and finds the current member's nodes."""

import numpy as np

from extender.scheduler.framework.accelerators import get_accelerator_resources
from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.gang_plan import GangPlan
from extender.scheduler.gang.capacity import GangCapacity
from extender.scheduler.gang.first_fit import select_fewest_domains
from extender.scheduler.gang.ranks import MemberRanks, order_slots
from extender.util.arrays import Ints, Mask, sum_by_key

# Members that are small enough for more of them to share a node go by load within their ranked domain.
_MAX_HOST_RANKED_MEMBERS_PER_NODE = 4


class MemberAssigner:
    def __init__(self, state: CycleState, capacity: GangCapacity, unit_depth: int) -> None:
        self._state = state
        self._capacity = capacity
        self._unit_depth = unit_depth
        self._topology = state.nodes.topology
        self._units = self._topology.get_domains(unit_depth)

    def order_nodes(self, node_mask: Mask, units: list[int]) -> Ints:
        """Return the nodes to fill: those of `units` in that order, then the others if signatures differ."""
        nodes, capacity = self._state.nodes, self._capacity
        unit_order = np.full(nodes.size + 1, len(units))
        unit_order[units] = np.arange(len(units))
        node_indexes = np.flatnonzero(node_mask)
        positions = unit_order[self._units[node_indexes]]
        if len(capacity.needed) == 1:
            node_indexes, positions = node_indexes[positions < len(units)], positions[positions < len(units)]
        # Sort keys, least significant first.
        keys = [nodes.name_rank[node_indexes]]
        if capacity.segments:
            keys.append(capacity.segments.domains[node_indexes])
        if capacity.ranks and len(node_indexes):
            keys.append(self._compute_best_fit_tiers(node_indexes, positions))
        return node_indexes[np.lexsort([*keys, positions])]

    def locate_member(self, plan: GangPlan) -> bool:
        """Set the current member's fields of `plan`. Return whether every segment has slots."""
        capacity, node_indexes = self._capacity, plan.node_indexes
        is_complete = self._assign_ranks(plan, capacity.ranks) if capacity.ranks else True
        usable = capacity.find_nodes_for_member(node_indexes, plan.member_counts)
        usable = usable[self._state.feasible.mask[usable]]
        if plan.ranked_node is None and not len(usable):
            return is_complete
        # One unit at a time, so that the plan stays valid whichever of its nodes is chosen.
        unit_mask = self._units == self._units[usable[0] if plan.ranked_node is None else plan.ranked_node]
        plan.preferred_mask = np.zeros_like(unit_mask)
        if plan.ranked_node is not None and self._is_unit_filled(plan, unit_mask):
            # The members will take every slot there, so no choice of node changes the final load.
            plan.preferred_mask[plan.ranked_node] = True
        elif plan.ranked_node is not None and len(capacity.needed) == 1:
            plan.preferred_mask = unit_mask & (capacity.node_fit_counts > 0)
        else:
            plan.preferred_mask[usable[unit_mask[usable]]] = True
        plan.distances = self._topology.get_distances(unit_mask)
        return is_complete

    def _assign_ranks(self, plan: GangPlan, ranks: MemberRanks) -> bool:
        state, capacity, tree = self._state, self._capacity, self._topology.tree
        counts = plan.member_counts[plan.signature]
        slot_counts = dict(
            zip(plan.node_indexes[counts > 0].tolist(), counts[counts > 0].tolist(), strict=True)
        )
        slots = order_slots(
            ranks, slot_counts, [self._topology.get_domains(d) for d in range(1, tree.host_depth)]
        )
        is_complete = True
        if capacity.segments:
            node_by_rank, plan.segment_mask = capacity.segments.assign_slots(slots)
            plan.ranked_node, is_complete = (
                node_by_rank.get(ranks.own),
                len(node_by_rank) == len(ranks.unplaced),
            )
        elif (position := ranks.unplaced.index(ranks.own)) < len(slots):
            plan.ranked_node = slots[position]
        if (node_index := plan.ranked_node) is not None:
            members_per_node = capacity.node_fit_counts[node_index] + capacity.placed[node_index]
            needs_accelerators = bool(state.compute_once(get_accelerator_resources))
            plan.is_host_ranked = needs_accelerators or members_per_node <= _MAX_HOST_RANKED_MEMBERS_PER_NODE
        return is_complete

    def _is_unit_filled(self, plan: GangPlan, unit_mask: Mask) -> bool:
        planned_count = plan.member_counts[plan.signature][unit_mask[plan.node_indexes]].sum()
        return bool(planned_count >= self._capacity.node_fit_counts[unit_mask].sum())

    def _compute_best_fit_tiers(self, node_indexes: Ints, positions: Ints) -> Ints:
        """Order the nodes of the partly used unit so that it fills the fewest domains of each level."""
        capacity, tree = self._capacity, self._topology.tree
        fit_counts = capacity.fit_counts[capacity.largest][node_indexes]
        cumulative = sum_by_key(positions, fit_counts).cumsum()
        remainder = capacity.needed[capacity.largest]
        last = min(int(np.searchsorted(cumulative, remainder)), len(cumulative) - 1)
        remainder -= int(cumulative[last - 1]) if last else 0
        is_undecided = positions == last
        tiers = is_undecided * (tree.host_depth + 1)
        segment_level = self._state.placement.segment_within
        for depth in range(
            self._unit_depth + 1, (tree.get_depth(segment_level) if segment_level else tree.host_depth) + 1
        ):
            domains = self._topology.get_domains(depth)[node_indexes]
            totals = sum_by_key(domains, fit_counts * is_undecided)
            if not (selected := select_fewest_domains(totals, remainder)):
                break
            tiers[is_undecided & np.isin(domains, selected[:-1])] = 0
            remainder -= int(totals[selected[:-1]].sum())
            is_undecided &= domains == selected[-1]
            tiers[is_undecided] -= 1
        return tiers
