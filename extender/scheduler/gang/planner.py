"""Chooses the domains of a colocated group.

A unit is a domain of the `pack` level, or of the `within` level without `pack`.

1. For a group with no placed member, go from the unit level to the widest allowed level, and take the first
   level at which some domain holds every member. Among those domains, prefer the nearest, those that stay
   below the load thresholds, those that the pod's soft terms favour, and then the tightest.
2. Inside that domain, choose the fewest units. For a group with placed members, start from their units and
   add the nearest others.
3. Assign the members to those units' nodes, first fit, and order those slots by the members' indexes.

Members with indexes keep the slots that their group has reserved, so that they can arrive in any order.
"""

from collections.abc import Iterator

import numpy as np

from extender.cache.load.thresholds import count_pods_below_threshold
from extender.cache.reservation_table import ReservationKind
from extender.model.owner import RolloutStrategy
from extender.model.pod import PodSignature
from extender.scheduler.framework.accelerators import find_accelerator_resources, find_free_accelerator_nodes
from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.failed_nodes import find_avoided_nodes
from extender.scheduler.framework.gang_plan import GangPlan
from extender.scheduler.framework.soft_terms import score_all_nodes
from extender.scheduler.gang.assignment import MemberAssigner
from extender.scheduler.gang.capacity import GangCapacity, get_size_key
from extender.scheduler.gang.first_fit import fill_within_domains, select_fewest_domains
from extender.util.arrays import Floats, Ints, Mask, sum_by_key

# Members of several signatures can fail to fit together in a domain that fits each signature alone.
_MAX_DOMAINS_TRIED = 16


class GangPlanner:
    def __init__(self, state: CycleState, capacity: GangCapacity) -> None:
        self._state = state
        self._capacity = capacity
        self._topology = topology = state.nodes.topology
        placement = state.placement
        self._unit_depth = topology.tree.get_depth(placement.pack or placement.within)
        if placement.segment_within:
            self._unit_depth = min(self._unit_depth, topology.tree.get_depth(placement.segment_within))
        self._assigner = MemberAssigner(state, capacity, self._unit_depth)
        self._widest_depth = topology.tree.get_depth(placement.within) if placement.is_gang else 0
        self._units = topology.get_domains(self._unit_depth)
        # Both are of the largest signature.
        self._fit_counts = capacity.fit_counts[capacity.largest]
        self._member_count = capacity.needed[capacity.largest]
        self._preferences = state.compute_once(score_all_nodes)
        self._accelerator_mask = _find_avoided_accelerator_nodes(state, capacity)

    def plan_group(self) -> GangPlan | None:
        """Return None for a gang that no domain can hold."""
        plan = self._find_plan()
        if plan and (volumes := self._capacity.volumes):
            domains = self._topology.get_domains(self._widest_depth)
            plan.volume_mask = volumes.find_nodes_for_pod(domains, self._get_volume_fit_counts())
        return plan

    def _get_volume_fit_counts(self) -> dict[PodSignature, Ints]:
        capacity = self._capacity
        return capacity.fit_counts | {capacity.signature: capacity.node_fit_counts}

    def _find_plan(self) -> GangPlan | None:
        if plan := self._reuse_reservation():
            return plan
        if self._capacity.placed_count:
            plan = self._extend_placed_group(self._capacity.placed)
            self._assigner.locate_member(plan)
            return plan
        widening_steps = 0
        for depth in range(self._unit_depth, self._widest_depth - 1, -1):
            domains = self._topology.get_domains(depth)
            if depth < self._unit_depth:
                # A level with the same domains as the one below it adds no widen-after delay.
                if domains.max() == self._topology.get_domains(depth + 1).max():
                    continue
                widening_steps += 1
            for domain in self._rank_domains(depth):
                plan = self._fill_domain(domains == domain, widening_steps, depth)
                if self._capacity.is_complete(plan.member_counts) and self._assigner.locate_member(plan):
                    return plan
        if self._state.placement.is_gang:
            return None
        plan = self._fill_domain(self._state.nodes.present, widening_steps, 0)
        self._assigner.locate_member(plan)
        return plan

    def describe_volume_conflict(self) -> str:
        """Return "" unless some allowed domain fits the gang by requests, and none has its volumes."""
        capacity, depth = self._capacity, self._widest_depth
        if capacity.volumes is None:
            return ""
        domains, fit_counts = self._topology.get_domains(depth), capacity.count_fits_ignoring_volumes()
        fits = sum_by_key(domains, fit_counts) >= self._member_count
        if not fits.any() or (fits & capacity.volumes.find_feasible_domains(domains, fit_counts)).any():
            return ""
        return capacity.volumes.describe(
            domains, fit_counts, lambda index: self._topology.get_domain_name(depth, index)
        )

    def compute_max_fit_count(self) -> int:
        """Return how many of the largest members fit in the best allowed domain."""
        return int(sum_by_key(self._topology.get_domains(self._widest_depth), self._fit_counts).max())

    def _reuse_reservation(self) -> GangPlan | None:
        state, capacity = self._state, self._capacity
        reservation = state.view.get_reservation(state.pod)
        if (
            not (capacity.ranks and reservation and len(capacity.needed) == 1)
            or reservation.kind is ReservationKind.WAITING
        ):
            return None
        node_indexes, slot_counts = reservation.node_indexes, reservation.amounts["pods"]
        if (
            slot_counts.sum() != self._member_count
            or (slot_counts > capacity.node_fit_counts[node_indexes]).any()
        ):
            return None
        required_mask, new_domain = None, ""
        if state.placement.is_gang:
            domains = self._topology.get_domains(self._widest_depth)
            required_mask = domains == domains[node_indexes[0]]
            is_inside = (
                required_mask[node_indexes].all()
                and capacity.placed[required_mask].sum() == capacity.placed_count
            )
            if not (is_inside and (required_mask & state.feasible.mask).any()):
                return None
        if not capacity.placed_count:
            depths = range(self._unit_depth, 0, -1)
            depth = next(
                (depth for depth in depths if not np.ptp(self._topology.get_domains(depth)[node_indexes])), 0
            )
            new_domain = self._topology.get_domain_name(depth, int(node_indexes[0]))
        plan = self._create_plan(
            node_indexes, {capacity.signature: slot_counts}, required_mask, 0, new_domain
        )
        return plan if self._assigner.locate_member(plan) else None

    def _rank_domains(self, depth: int) -> Iterator[int]:
        state, capacity = self._state, self._capacity
        feasible_mask = state.feasible.mask
        domains = self._topology.get_domains(depth)
        domain_fit_counts = sum_by_key(domains, self._fit_counts)
        fits = (domain_fit_counts >= self._member_count) & (sum_by_key(domains, feasible_mask) > 0)
        for signature, count in capacity.needed.items():
            if signature != capacity.largest:
                fits &= sum_by_key(domains, capacity.fit_counts[signature]) >= count
        if capacity.volumes and fits.any():
            fits &= capacity.volumes.find_feasible_domains(domains, self._get_volume_fit_counts())
        if not len(fitting := np.flatnonzero(fits)):
            return
        # Sort keys, least significant first.
        keys: list[Floats | Mask] = [
            -self._score_free_capacity(domains) if capacity.may_have_only_launchers else domain_fit_counts
        ]
        if state.pod.group and state.pod.group.rollout is RolloutStrategy.SURGE:
            # A rollout needs capacity for one more pod.
            keys.append(domain_fit_counts == self._member_count)
        if depth < self._unit_depth:
            keys.append(self._count_units_needed(domains))
        if self._accelerator_mask is not None:
            keys.append(sum_by_key(domains, self._fit_counts * ~self._accelerator_mask) < self._member_count)
        if self._preferences is not None:
            keys.append(-self._sum_best_preferences(domains, self._preferences))
        keys.append(sum_by_key(domains, self._count_healthy_fits()) < self._member_count)
        if distances := state.targets.distances:
            nearest = np.full(len(domain_fit_counts), np.inf)
            np.minimum.at(nearest, domains[feasible_mask], distances.by_node[feasible_mask])
            keys.append(nearest)
        yield from fitting[np.lexsort([key[fitting] for key in keys])][:_MAX_DOMAINS_TRIED].tolist()

    def _count_healthy_fits(self) -> Floats | Ints:
        """Return the fit counts without the nodes where members failed, and without overloading a node."""
        state, prediction = self._state, self._state.view.prediction
        fit_counts = self._fit_counts * ~find_avoided_nodes(state)
        if prediction.by_requests:
            return fit_counts
        return np.minimum(
            fit_counts, count_pods_below_threshold(state.nodes, prediction.predicted, state.expected_usage)
        )

    def _score_free_capacity(self, domains: Ints) -> Floats:
        """Weigh every resource equally, including those that only uncreated members may request."""
        view = self._state.view
        free = np.array(
            [sum_by_key(domains, np.maximum(view.get_free(name), 0)) for name in view.nodes.allocatable]
        )
        scores: Floats = (free / np.maximum(free.max(axis=1, keepdims=True), 1)).sum(axis=0)
        return scores

    def _count_units_needed(self, domains: Ints) -> Floats:
        """Return, for each of the wider `domains`, how many units the group would span there."""
        unit_fit_counts = sum_by_key(self._units, self._fit_counts)
        parents = np.zeros(len(unit_fit_counts), np.int64)
        parents[self._units] = domains
        return sum_by_key(
            parents, fill_within_domains(parents, unit_fit_counts, unit_fit_counts, self._member_count) > 0
        )

    def _sum_best_preferences(self, domains: Ints, preferences: Floats) -> Floats:
        """Return each domain's total preference score if the members took its most preferred nodes."""
        assigned = fill_within_domains(domains, self._fit_counts, preferences, self._member_count)
        return sum_by_key(domains, assigned * preferences)

    def _select_units(self, node_mask: Mask, member_count: int) -> list[int]:
        """Return the fewest units of the most preferred nodes in `node_mask` that hold the members."""
        fit_counts = self._fit_counts * node_mask
        if self._preferences is not None and fit_counts.sum() >= member_count:
            order = np.argsort(-self._preferences, kind="stable")
            lowest_needed = self._preferences[
                order[np.searchsorted(fit_counts[order].cumsum(), member_count)]
            ]
            fit_counts = fit_counts * (self._preferences >= lowest_needed)
        if self._accelerator_mask is not None and fit_counts[~self._accelerator_mask].sum() >= member_count:
            fit_counts = fit_counts * ~self._accelerator_mask
        return select_fewest_domains(sum_by_key(self._units, fit_counts), member_count)

    def _fill_domain(self, domain_mask: Mask, widening_steps: int, depth: int) -> GangPlan:
        units = self._select_units(domain_mask, self._member_count)
        first_node = int(np.argmax(domain_mask & (self._units == units[0]) if units else domain_mask))
        required_mask = None
        if self._state.placement.is_gang:
            domains = self._topology.get_domains(self._widest_depth)
            required_mask = domains == domains[first_node]
        domain_name = self._topology.get_domain_name(depth, first_node)
        return self._build_plan(domain_mask, units, required_mask, widening_steps, domain_name)

    def _extend_placed_group(self, placed: Ints) -> GangPlan:
        """Put late members and replacements in the units of the placed members, then as near as possible."""
        state, capacity = self._state, self._capacity
        node_mask, required_mask = state.nodes.present, None
        if state.placement.is_gang:
            domains = self._topology.get_domains(self._widest_depth)
            node_mask = required_mask = domains == sum_by_key(domains, placed).argmax()
            placed = placed * node_mask
        unit_fit_counts = sum_by_key(self._units, self._fit_counts * node_mask)
        occupancy = sum_by_key(self._units, placed)
        occupied = np.flatnonzero(occupancy)
        # Reserved units come first, so that the group keeps its plan while that is still feasible.
        reservation = state.view.get_reservation(state.pod)
        is_reserved = np.zeros(len(occupancy), np.bool_)
        is_reserved[self._units[reservation.node_indexes] if reservation else []] = True
        units = occupied[np.lexsort((-occupancy[occupied], ~is_reserved[occupied]))].tolist()
        occupied_mask = (occupancy > 0)[self._units]
        shortfall = self._member_count - int(unit_fit_counts[occupied].sum())
        if shortfall <= 0:
            node_mask = node_mask if len(capacity.needed) > 1 else node_mask & occupied_mask
            return self._build_plan(node_mask, units, required_mask, 0, "")
        largest_size = get_size_key(capacity.largest)
        if all(get_size_key(signature) < largest_size for signature in capacity.group.placed_signatures):
            # Only a launcher is placed. Colocating the workers matters more than staying in its unit.
            units, shortfall = [], self._member_count
        unit_fit_counts[units] = 0
        distances = self._topology.get_distances(occupied_mask)
        tiers = np.searchsorted(distances.tiers, distances.by_node)
        other_fit_counts = (unit_fit_counts > 0)[self._units] * self._fit_counts
        fits_within_tier = sum_by_key(tiers[node_mask], other_fit_counts[node_mask]).cumsum()
        widening_steps = min(int(np.searchsorted(fits_within_tier, shortfall)), len(fits_within_tier) - 1)
        if not units and unit_fit_counts.max() >= shortfall:
            widening_steps = int(tiers[(unit_fit_counts >= shortfall)[self._units]].min())
        node_mask = node_mask & (tiers <= widening_steps)
        units += self._select_units(node_mask & (unit_fit_counts > 0)[self._units], shortfall)
        return self._build_plan(node_mask, units, required_mask, widening_steps, "")

    def _build_plan(
        self,
        node_mask: Mask,
        units: list[int],
        required_mask: Mask | None,
        widening_steps: int,
        new_domain: str,
    ) -> GangPlan:
        node_indexes = self._assigner.order_nodes(node_mask, units)
        member_counts = self._capacity.assign_members(node_indexes)
        return self._create_plan(node_indexes, member_counts, required_mask, widening_steps, new_domain)

    def _create_plan(
        self,
        node_indexes: Ints,
        member_counts: dict[PodSignature, Ints],
        required_mask: Mask | None,
        widening_steps: int,
        new_domain: str,
    ) -> GangPlan:
        capacity = self._capacity
        return GangPlan(
            node_indexes,
            member_counts,
            capacity.amounts,
            capacity.signature,
            capacity.uncreated_count,
            required_mask,
            widening_steps,
            new_domain,
        )


def _find_avoided_accelerator_nodes(state: CycleState, capacity: GangCapacity) -> Mask | None:
    """Return None if any member, created or not, may need an accelerator."""
    if (
        has_free := state.compute_once(find_free_accelerator_nodes)
    ) is None or capacity.may_have_only_launchers:
        return None
    return (
        None
        if any(find_accelerator_resources(state.view, signature) for signature in capacity.needed)
        else has_free
    )
